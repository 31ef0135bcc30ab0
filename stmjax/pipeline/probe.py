"""A few documents that are held out of EM at first, to see whether it is overfitting.

With few tokens to a topic, the joint likelihood rewards ever sharper topics, and more documents do
not cure that. The topics then predict held-out documents worse from sweep to sweep.
"""

import numpy as np

from stmjax.pipeline.covariates import SMOOTHING, estimate_proportions
from stmjax.pipeline.quality import token_likelihood
from stmjax.pipeline.thinning import split_tokens
from stmjax.runtime.streaming import Matrix

FEWEST_DOCUMENTS = 10_000
"""In a smaller corpus noise outweighs that bias, and every document is needed."""

_NON_ZEROS = 300_000
_SHOWN = 0.8  # the share of a document's tokens that must predict the rest


class Probe:
    """Evenly spaced documents, with their tokens split at random into shown and hidden."""

    def __init__(self, counts: Matrix) -> None:
        n_documents = counts.shape[0]
        size = min(_NON_ZEROS * n_documents // counts.nnz + 1, n_documents // 10)
        self.rows = np.linspace(0, n_documents - 1, size).astype(int)
        self.shown, hidden = split_tokens(counts[self.rows], _SHOWN, np.random.default_rng(0))
        self.hidden = hidden.tocoo()

    def score(self, topics: np.ndarray) -> float:
        """The hidden tokens' mean log-likelihood, given the shown ones."""
        proportions = estimate_proportions(self.shown, topics, SMOOTHING)
        return token_likelihood(self.hidden, proportions, topics)
