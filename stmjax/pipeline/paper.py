"""Steps 1 to 4 of the paper's Algorithm 1, in its order."""

import numpy as np
from scipy import sparse

from stmjax.pipeline.anchors import embed, find_groups
from stmjax.pipeline.covariates import correct_proportions, estimate_proportions


def _fit_by_word(counts: sparse.csr_array, exposures: np.ndarray) -> np.ndarray:
    """`kernels.fit_topics_by_word`, in batches of words."""
    shares = estimate_proportions(counts.T.tocsr(), (exposures / exposures.sum(0)).T)
    topics = shares.T * counts.sum(0)
    return topics / topics.sum(1, keepdims=True)


def fit_as_published(
    counts: sparse.csr_array, n_topics: int, search: str, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the re-estimated topics, the proportions and their corrected logarithms.

    Half of the tokens give the topics, and the other half the proportions.
    """
    whole = np.floor(counts.data)
    first = counts.astype(float)
    first.data = np.random.default_rng(seed).binomial(whole.astype(np.int64), 0.5).astype(float)
    first.data += (counts.data - whole) / 2
    first.eliminate_zeros()
    second = counts - first

    groups = find_groups(embed(first, n_topics), search)
    topics = _fit_by_word(first, np.column_stack([first[:, words].sum(1) for words in groups]))
    proportions = estimate_proportions(second, topics)
    topics = _fit_by_word(counts, proportions * counts.sum(1)[:, None] + 1e-12)
    return topics, proportions, correct_proportions(second, topics, proportions)
