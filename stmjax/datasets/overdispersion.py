"""Simulated counts that vary more than sampling explains."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from stmjax.datasets.simulation import SimulatedCorpus

MECHANISMS = ("dirichlet", "by_word", "lognormal", "copies")
_ENTRIES = 4_000_000  # probabilities held at a time
_COPIES = 4


def add_overdispersion(
    corpus: SimulatedCorpus,
    mechanism: str = "dirichlet",
    strength: float = 500.0,
    *,
    random_state: int | np.random.Generator | None = None,
) -> SimulatedCorpus:
    """Draw a corpus's counts again, so that words repeat. Topics and proportions stay the same.

    Parameters
    ----------
    corpus : SimulatedCorpus
    mechanism : {"dirichlet", "by_word", "lognormal", "copies"}
        - `"dirichlet"`: a document's word probabilities are Dirichlet about their mean, with the
          concentration `strength`. Film reviews have about 500; less means more repeats.
        - `"by_word"`: the same, but each word's concentration is `strength` times a lognormal draw
          of deviation 1.2.
        - `"lognormal"`: each probability is multiplied by lognormal noise of deviation `strength`.
        - `"copies"`: with probability `strength`, a token comes five times.
    strength : float
    random_state : int or Generator, optional

    Examples
    --------
    >>> from stmjax.datasets import make_corpus
    >>> corpus = make_corpus(n_documents=50, n_words=300, n_topics=4, random_state=0)
    >>> add_overdispersion(corpus, "dirichlet", 50, random_state=0).counts.nnz < corpus.counts.nnz
    True
    """
    if mechanism not in MECHANISMS:
        raise ValueError(f"mechanism must be one of {MECHANISMS}, not {mechanism!r}.")
    if not 0 < strength < (1 if mechanism == "copies" else np.inf):
        raise ValueError(f"strength must be positive, and below one for copies; got {strength!r}.")
    rng, n_words = np.random.default_rng(random_state), corpus.topics.shape[1]
    concentrations = strength * rng.lognormal(0, 1.2 if mechanism == "by_word" else 0, n_words)

    def draw(means: np.ndarray, lengths: np.ndarray) -> np.ndarray:
        if mechanism == "copies":
            fresh = rng.multinomial(np.ceil(lengths / (1 + _COPIES * strength)).astype(int), means)
            return fresh + _COPIES * rng.binomial(fresh, strength)
        if mechanism == "lognormal":
            weights = means * rng.lognormal(0, strength, means.shape)
        else:
            weights = rng.gamma(concentrations * means) / concentrations + 1e-300 * means
        return rng.multinomial(lengths, weights / weights.sum(1, keepdims=True))

    lengths, size = corpus.counts.sum(1), max(_ENTRIES // n_words, 1)
    parts = (slice(start, start + size) for start in range(0, len(lengths), size))
    blocks = [
        sparse.csr_array(draw(corpus.proportions[rows] @ corpus.topics, lengths[rows]))
        for rows in parts
    ]
    return replace(corpus, counts=sparse.vstack(blocks, format="csr"))
