"""A few documents that refinement does not hear at first, to see whether it is overfitting.

With few tokens to a topic, the joint likelihood rewards ever sharper topics, and more documents do
not cure that. The topics then predict unheard documents worse from sweep to sweep.
"""

import numpy as np

from stmjax.pipeline.covariates import SMOOTHING, estimate_proportions
from stmjax.pipeline.streaming import Matrix

FEWEST_DOCUMENTS = 10_000
"""In a smaller corpus noise outweighs that bias, and every document is needed."""

_SIZE = 2000
_HIDDEN = 0.2  # the share of a document's tokens that the others must predict


class Probe:
    """Evenly spaced documents, with their tokens split at random into shown and hidden."""

    def __init__(self, counts: Matrix) -> None:
        n_documents = counts.shape[0]
        self.rows = np.linspace(0, n_documents - 1, min(_SIZE, n_documents // 10)).astype(int)
        whole = counts[self.rows].astype(float)
        hidden = whole.copy()
        hidden.data[:] = np.random.default_rng(0).binomial(whole.data.astype(np.int64), _HIDDEN)
        self.shown, self.hidden = whole - hidden, hidden.tocoo()

    def score(self, topics: np.ndarray) -> float:
        """The hidden tokens' mean log-likelihood, given the shown ones."""
        proportions = estimate_proportions(self.shown, topics, SMOOTHING)
        probabilities = np.vecdot(proportions[self.hidden.row], topics.T[self.hidden.col])
        return float(self.hidden.data @ np.log(probabilities) / max(self.hidden.data.sum(), 1))
