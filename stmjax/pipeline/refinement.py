"""Joint refinement of topics and proportions over shards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from stmjax.kernels.topics import (
    Evidence,
    Factor,
    Refinement,
    refine_documents,
    refine_words,
    start_refinement,
)
from stmjax.pipeline.checkpoint import Checkpoint
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.devices import add_up, from_leader
from stmjax.pipeline.progress import progress
from stmjax.pipeline.shards import Shards
from stmjax.pipeline.streaming import Matrix

_refine_documents = quick_jit(refine_documents)


@quick_jit
def _refine_words(shared: Refinement, evidence: list[Evidence]) -> Refinement:
    return refine_words(shared, add_up(evidence))


class Refined(NamedTuple):
    """The outcome of joint refinement."""

    topics: np.ndarray
    proportions: np.ndarray
    history: np.ndarray
    converged: bool


def _smoothing(counts: Matrix, n_topics: int) -> tuple[float, float]:
    """A tenth of a token, but no more than a fiftieth of the mean expected count.

    It costs almost no likelihood, and makes the topics predict better on new documents.
    """
    bound = counts.sum(1).sum() / n_topics / 50
    return min(0.1, bound / counts.shape[0]), min(0.1, bound / counts.shape[1])


def _begin(shards: Shards, start: Callable[[], np.ndarray], blank: Refinement, even: Factor) -> Any:
    """Find the starting topics while the sweep compiles."""

    def find_start() -> np.ndarray:
        topics = start()
        _refine_words(blank, [Evidence(blank.words.value, *[blank.gain] * 3)] * len(shards))
        return topics

    tasks = find_start, lambda: shards.call(_refine_documents, 0, even, blank)
    topics = shards.run(lambda task: task(), tasks)[0]
    return start_refinement(from_leader(lambda: topics), _smoothing(shards.counts, len(topics)))


def refine(
    shards: Shards,
    start: Callable[[], np.ndarray],
    n_topics: int,
    *,
    tol: float,
    max_iter: int,
    verbose: bool | None,
    checkpoint: Checkpoint | None = None,
) -> Refined:
    """Refine the topics that `start` returns, from equal proportions."""
    checkpoint = checkpoint or Checkpoint()
    shares: Any = np.full((shards.n_rows, n_topics), 1 / n_topics, np.float32)
    ones: Any = np.ones((n_topics, shards.counts.shape[1]), np.float32)
    even, shared = Factor(shares, shares), start_refinement(ones)

    def snapshot() -> tuple[Factor, Refinement, np.ndarray]:
        return shards.join(documents), shared, np.array(history)

    with progress("Fitting topics", None, verbose) as advance:
        if saved := checkpoint.restore("refinement", (even, shared, 0)):
            documents, shared, history = shards.split(saved[0], 1), saved[1], list(saved[2])
        else:
            documents, shared, history = (
                [even] * len(shards),
                _begin(shards, start, shared, even),
                [],
            )
        while len(history) < max_iter and float(shared.gain) > tol:
            documents, evidence = shards.sweep(_refine_documents, [documents], shared)
            shared = _refine_words(shared, evidence)
            history.append(float(shared.log_likelihood))
            checkpoint.offer("refinement", snapshot)
            advance()
        checkpoint.offer("refinement", snapshot, now=True)
    return Refined(
        np.asarray(jax.device_get(shared.words.value), float).T,
        shards.join([factor.value for factor in documents]),
        np.array(history),
        float(shared.gain) <= tol,
    )
