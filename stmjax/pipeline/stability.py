"""Refit topics on subsamples or under new seeds, and compare them with the first fit's."""

from typing import NamedTuple

import numpy as np

from stmjax.pipeline import quality
from stmjax.pipeline.topics import fit_topics
from stmjax.runtime.progress import progress
from stmjax.runtime.streaming import Matrix, select

_SUBSAMPLE_SHARE = 0.8


class Stability(NamedTuple):
    """Each topic beside its match in each refit, as arrays of shape (n_refits, n_topics)."""

    similarity: np.ndarray
    words_kept: np.ndarray
    """The share of the topic's likeliest words that are among its match's."""


def measure_stability(
    counts: Matrix,
    topics: np.ndarray,
    *,
    n_refits: int,
    resample: bool,
    n_words: int,
    method: str,
    anchors: str,
    tol: float | None,
    max_iter: int | None,
    seed: int,
    verbose: bool | None,
) -> Stability:
    """Refit as many topics as `topics` has, and match each refit's to them one to one."""
    rng, rows = np.random.default_rng(seed), np.flatnonzero(np.diff(counts.indptr))
    size = int(np.ceil(len(rows) * _SUBSAMPLE_SHARE)) if resample else len(rows)
    own, similarities, kept = quality.rank_words(topics, topics, n_words), [], []
    with progress("Refitting", n_refits, verbose) as advance:
        for refit_seed in rng.integers(2**31, size=n_refits).tolist():
            drawn = rng.choice(rows, size, replace=False)
            others = fit_topics(
                select(counts, np.isin(np.arange(counts.shape[0]), drawn)),
                len(topics),
                method=method,
                anchors=anchors,
                seed=refit_seed,
                tol=tol,
                max_iter=max_iter,
                verbose=False,
            ).topics
            matches, similarity = quality.match_topics(topics, others)
            theirs = quality.rank_words(others, others, n_words)[matches]
            similarities.append(similarity)
            kept.append((own[:, :, None] == theirs[:, None]).any(2).mean(1))
            advance()
    return Stability(np.array(similarities), np.array(kept))
