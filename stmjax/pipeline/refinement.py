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
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.progress import progress
from stmjax.pipeline.shards import Shards, add_up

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


def refine(
    shards: Shards,
    start: Callable[[], np.ndarray],
    n_topics: int,
    *,
    tol: float,
    max_iter: int,
    verbose: bool | None,
    smoothing: float = 0.0,
) -> Refined:
    """Refine the topics that `start` returns. It runs while the sweep compiles."""
    even: Any = np.full((shards.n_rows, n_topics), 1 / n_topics, np.float32)
    blank: Any = np.ones((n_topics, shards.counts.shape[1]), np.float32)
    shared = start_refinement(blank)

    def compile_sweep() -> None:
        _refine_documents(shards.packed[0], Factor(even, even), shared, smoothing)

    def begin() -> Any:
        topics = start()
        nothing = Evidence(shared.words.value, shared.gain, shared.gain)
        _refine_words(shared, [nothing] * len(shards.packed))
        return topics

    history = []
    with progress("Fitting topics", None, verbose) as advance:
        shards.pack()
        shared = jax.device_put(
            start_refinement(shards.run(lambda f: f(), [compile_sweep, begin])[1])
        )
        documents = [Factor(even, even)] * len(shards.packed)
        for _ in range(max_iter):
            documents, evidence = shards.sweep(_refine_documents, [documents], shared, smoothing)
            shared = _refine_words(shared, evidence)
            history.append(float(shared.log_likelihood))
            advance()
            if float(shared.gain) <= tol:
                break
    return Refined(
        np.asarray(shared.words.value, float).T,
        shards.join([factor.value for factor in documents]),
        np.array(history),
        float(shared.gain) <= tol,
    )
