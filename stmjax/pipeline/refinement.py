"""Joint refinement of topics and proportions over shards."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from stmjax.kernels.corpus import Counts
from stmjax.kernels.topics.em import (
    Evidence,
    Factor,
    Refinement,
    refine_documents,
    refine_words,
    start_refinement,
)
from stmjax.pipeline.probe import FEWEST_DOCUMENTS, Probe
from stmjax.runtime.checkpoint import Checkpoint
from stmjax.runtime.compiling import quick_jit
from stmjax.runtime.devices import add_up, from_leader
from stmjax.runtime.progress import progress
from stmjax.runtime.shards import Shards, shard_jit
from stmjax.runtime.streaming import Matrix

_LAST_PROBED = 12  # sweeps
_PROBED_EARLY = 50_000  # documents; with fewer, the score can dip at first and then recover
_CLEAR_FALL = 1e-3  # in the probe's log-likelihood a token
_SPARSE_SMOOTHING = -0.3


@shard_jit
def _refine_documents(
    counts: Counts, documents: Factor, heard: Any, shared: Refinement
) -> tuple[Factor, Evidence]:
    return refine_documents(counts, documents, shared, heard)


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

    heard = np.ones((shards.n_rows, 1), np.float32)
    tasks = find_start, lambda: shards.call(_refine_documents, 0, even, heard, blank)
    topics = shards.run(lambda task: task(), tasks)[0]
    return start_refinement(from_leader(lambda: topics), _smoothing(shards.counts, len(topics)))


class _Watch:
    """Keeps a probe from the first sweeps, and turns the smoothing round if its score falls."""

    def __init__(self, shards: Shards) -> None:
        heard = np.ones((shards.counts.shape[0], 1), np.float32)
        self.everyone = self.others = shards.split(heard)
        self.score, self.probe = -np.inf, None
        self.sweeps = range(3 if len(heard) >= _PROBED_EARLY else 9, _LAST_PROBED + 1, 3)
        if len(heard) >= FEWEST_DOCUMENTS:
            self.probe = Probe(shards.counts)
            heard[self.probe.rows] = 0
            self.others = shards.split(heard)

    def heard(self, n_sweeps: int, ending: bool) -> list[Any]:
        """Each shard's documents that count in the next sweep. The last sweeps hear them all."""
        return self.everyone if ending or n_sweeps >= _LAST_PROBED else self.others

    def check(self, shared: Refinement, n_sweeps: int) -> Refinement:
        """The state to go on from, after so many sweeps."""
        if self.probe is None or n_sweeps not in self.sweeps or shared.smoothing[0] < 0:
            return shared
        before, self.score = self.score, self.probe.score(np.asarray(shared.words.value, float).T)
        if self.score > before - _CLEAR_FALL:
            return shared
        smoothing: Any = np.array([_SPARSE_SMOOTHING, shared.smoothing[1]], np.float32)
        return shared._replace(smoothing=smoothing)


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

    watch = _Watch(shards)

    def snapshot() -> tuple[Factor, Refinement, np.ndarray, float]:
        return shards.join(documents), shared, np.array(history), watch.score

    with progress("Fitting topics", None, verbose) as advance:
        if saved := checkpoint.restore("refinement", (even, shared, 0, 0)):
            documents, shared, history = shards.split(saved[0], 1), saved[1], list(saved[2])
            watch.score = float(saved[3])
        else:
            documents, shared, history = (
                [even] * len(shards),
                _begin(shards, start, shared, even),
                [],
            )
        while len(history) < max_iter and float(shared.gain) > tol:
            ending = len(history) >= max_iter - 3 or float(shared.gain) < 3 * tol
            by_shard = documents, watch.heard(len(history), ending)
            documents, evidence = shards.sweep(_refine_documents, by_shard, shared)
            shared = _refine_words(shared, evidence)
            history.append(float(shared.log_likelihood))
            shared = watch.check(shared, len(history))
            checkpoint.offer("refinement", snapshot)
            advance()
        checkpoint.offer("refinement", snapshot, now=True)
    return Refined(
        np.asarray(jax.device_get(shared.words.value), float).T,
        shards.join([factor.value for factor in documents]),
        np.array(history),
        float(shared.gain) <= tol,
    )
