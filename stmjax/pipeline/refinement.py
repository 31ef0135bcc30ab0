"""Run EM over shards, with its smoothing, its held-out documents and its checkpoints."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from stmjax.kernels.topics.em import EM, ShardSums, refine_documents, refine_words, run_em, start_em
from stmjax.pipeline.probe import FEWEST_DOCUMENTS, Probe
from stmjax.runtime.checkpoint import Checkpoint
from stmjax.runtime.devices import from_leader
from stmjax.runtime.progress import progress
from stmjax.runtime.shards import Shards
from stmjax.runtime.streaming import Matrix

_LAST_PROBED = 12  # sweeps
_PROBED_EARLY = 50_000  # documents; with fewer, the score can dip at first and then recover
_CLEAR_FALL = 1e-3  # in the probe's log-likelihood a token
_SPARSE_SMOOTHING = -0.3


class Refined(NamedTuple):
    """The outcome of joint refinement."""

    topics: np.ndarray
    proportions: np.ndarray
    history: np.ndarray
    converged: bool
    sparsity_prior: bool
    """Held-out documents showed overfitting, so a sparsity prior replaced the smoothing."""


def _smoothing(counts: Matrix, n_topics: int) -> tuple[float, float]:
    """A tenth of a token, but no more than a fiftieth of the mean expected count.

    It costs almost no likelihood, and makes the topics predict better on new documents.
    """
    bound = counts.sum(1).sum() / n_topics / 50
    return min(0.1, bound / counts.shape[0]), min(0.1, bound / counts.shape[1])


def _begin(shards: Shards, start: Callable[[], np.ndarray], blank: EM) -> EM:
    """Find the starting topics while the sweep compiles."""

    def find_start() -> np.ndarray:
        topics = start()
        sums = ShardSums(blank.shared.words.value, *[blank.shared.gain] * 3)
        shards.update(refine_words, blank.shared, [sums] * len(shards))
        return topics

    tasks = find_start, lambda: shards.call(refine_documents, 0, *blank[:3])
    topics = shards.run(lambda task: task(), tasks)[0]
    state = start_em(from_leader(lambda: topics), 0, _smoothing(shards.counts, len(topics)))
    documents: Any = [blank.documents] * len(shards)
    return state._replace(documents=documents)


class _Validation:
    """Holds documents out of the first sweeps. A falling score brings in a sparsity prior."""

    def __init__(self, shards: Shards, tol: float, max_iter: int) -> None:
        is_training = np.ones((shards.counts.shape[0], 1), np.float32)
        self.everyone = self.others = shards.split(is_training)
        self.score, self.probe, self.tol, self.max_iter = -np.inf, None, tol, max_iter
        self.sweeps = range(3 if len(is_training) >= _PROBED_EARLY else 9, _LAST_PROBED + 1, 3)
        if len(is_training) >= FEWEST_DOCUMENTS:
            self.probe = Probe(shards.counts)
            is_training[self.probe.rows] = 0
            self.others = shards.split(is_training)

    def hold_out(self, state: EM) -> EM:
        """Choose the next sweep's training documents. The last sweeps use them all."""
        ending = state.n_sweeps >= self.max_iter - 3 or float(state.shared.gain) < 3 * self.tol
        chosen: Any = self.everyone if ending or state.n_sweeps >= _LAST_PROBED else self.others
        return state._replace(is_training=chosen)

    def check(self, state: EM) -> EM:
        """The state to go on from."""
        shared = state.shared
        if self.probe is None or state.n_sweeps not in self.sweeps or shared.smoothing[0] < 0:
            return state
        before, self.score = self.score, self.probe.score(np.asarray(shared.words.value, float).T)
        if self.score > before - _CLEAR_FALL:
            return state
        smoothing: Any = np.array([_SPARSE_SMOOTHING, shared.smoothing[1]], np.float32)
        return state._replace(shared=shared._replace(smoothing=smoothing))


def refine(
    shards: Shards,
    start: Callable[[], np.ndarray],
    n_topics: int,
    *,
    tol: float,
    max_iter: int,
    verbose: bool | None,
    checkpoint: Checkpoint,
) -> Refined:
    """Refine the topics that `start` returns, from equal proportions."""
    ones: Any = np.ones((n_topics, shards.counts.shape[1]), np.float32)
    blank, validation = start_em(ones, shards.n_rows), _Validation(shards, tol, max_iter)
    history: list[float] = []

    def save(state: EM, now: bool = False) -> None:
        def snapshot() -> tuple[Any, ...]:
            return shards.join(state.documents), state.shared, np.array(history), validation.score

        checkpoint.offer("refinement", snapshot, now=now)

    def after_sweep(state: EM) -> EM:
        history.append(float(state.shared.log_likelihood))
        state = validation.check(state)
        save(state)
        advance()
        return validation.hold_out(state)

    with progress("Fitting topics", None, verbose) as advance:
        if saved := checkpoint.restore("refinement", (blank.documents, blank.shared, 0, 0)):
            history, validation.score = list(saved[2]), float(saved[3])
            state = EM._make([shards.split(saved[0], 1), None, saved[1], len(history)])
        else:
            state = _begin(shards, start, blank)
        state = validation.hold_out(state)
        state, info = run_em(state, shards, tol=tol, max_iter=max_iter, after_sweep=after_sweep)
        save(state, now=True)
    shared = jax.device_get(state.shared)
    return Refined(
        np.asarray(shared.words.value, float).T,
        shards.join(state.documents).value,
        np.array(history),
        bool(info.converged),
        bool(shared.smoothing[0] < 0),
    )
