"""Proportions and covariates of any documents under fixed topics: what prediction rests on."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from scipy import sparse

from stmjax.kernels.corpus import Segments
from stmjax.kernels.topics.covariates import (
    corrected_covariates,
    drop_uncertain_topics,
    log_covariates,
)
from stmjax.kernels.topics.negative_binomial import (
    DispersedTopics,
    Dispersion,
    SplitCounts,
    disperse_topics,
)
from stmjax.kernels.topics.proportions import (
    climb_proportions,
    fit_dispersed_proportions,
    fit_proportions,
    proportion_covariance,
)
from stmjax.runtime.compiling import one_core_jit, quick_jit
from stmjax.runtime.devices import fingerprint, spread_map
from stmjax.runtime.packing import SEGMENT_LENGTH, count_segments, on_cpu, pack_rows
from stmjax.runtime.streaming import Matrix, map_blocks

SMOOTHING = 1.0
"""Tokens added to the average topic's expected count in the proportions that predict."""

_TOL = 1e-9
_SMALL_BATCH = 8, 32  # documents and segments

_recent: ContextVar[dict[str, Any] | None] = ContextVar("proportions", default=None)
_climb = one_core_jit(climb_proportions)
_disperse = one_core_jit(disperse_topics)


@quick_jit
def _solve(counts: Segments, words: Array, smoothing: Array) -> Array:
    return fit_proportions(counts, words.T, smoothing=smoothing, tol=_TOL)[0]


def _proportions(counts: Segments, words: Array, smoothing: float | np.ndarray) -> Array:
    """The first stage nearly always suffices, and then the second need not even be compiled."""
    if np.all(smoothing):
        (proportions, _), info = _climb(counts, words, smoothing, _TOL)
        if info.converged:
            return proportions
    return _solve(counts, words, smoothing)


@partial(quick_jit, static_argnames="drop")
def _corrected(counts: Segments, words: Array, proportions: Array, drop: bool) -> list[Array]:
    variances = jnp.diagonal(proportion_covariance(counts, words.T, proportions), axis1=1, axis2=2)
    if drop:
        proportions = drop_uncertain_topics(proportions, variances)
    return [proportions, corrected_covariates(proportions, variances)]


def _batch_shape(n_documents: int, n_segments: int, n_topics: int) -> tuple[int, int]:
    if n_documents <= 4 * _SMALL_BATCH[0] and n_segments <= 8 * _SMALL_BATCH[1]:
        return _SMALL_BATCH
    # Each document and segment of a batch may hold a few topics x topics matrices.
    n_rows = 256 if on_cpu() else min(1 << (2**26 // n_topics**2).bit_length() - 1, 16_384)
    return n_rows, 4 * n_rows


def _own_words(
    block: sparse.csr_array, topics: np.ndarray, size: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Give each entry a column of its own, so that the work does not grow with the vocabulary."""
    words = np.zeros((size, len(topics)))
    words[: block.nnz] = topics.T[block.indices]
    arrays = block.data, np.arange(block.nnz), block.indptr
    return sparse.csr_array(arrays, shape=(block.shape[0], size)), words


def map_batches(
    function: Callable[..., Any],
    counts: Matrix,
    topics: np.ndarray,
    *by_row: np.ndarray,
    dense: np.ndarray | None = None,
) -> Any:
    """Apply `function(batch, topics.T, *rows)` in float64, and join the rows of its results.

    Batches come in two shapes, so that any number of documents causes few compilations. Only a
    document too long for either needs a shape of its own, a power of two. The counts of the
    `dense` words, if given, are a last argument.
    """
    ends = np.concatenate([[0], np.cumsum(count_segments(np.diff(counts.indptr)))])
    n_rows, capacity = shape = _batch_shape(counts.shape[0], ends[-1], len(topics))
    bounds = [0]
    while (start := bounds[-1]) < counts.shape[0]:
        fitting = int(np.searchsorted(ends, ends[start] + capacity, side="right")) - 1
        bounds.append(max(start + 1, min(fitting, start + n_rows)))

    @cache
    def all_words(_device: Any) -> Array:
        return jax.device_put(np.ascontiguousarray(topics.T, float))

    def run(rows: tuple[int, int]) -> Any:
        start, stop = rows
        n_segments = max(capacity, 1 << int(ends[stop] - ends[start] - 1).bit_length())
        block, size = counts[start:stop], n_segments * SEGMENT_LENGTH
        extra = [x[start:stop] for x in by_row]
        if dense is not None:
            extra.append(block[:, dense].toarray() if len(dense) else np.zeros((stop - start, 0)))
        words: Any
        if shape == _SMALL_BATCH or size < counts.shape[1]:
            block, words = _own_words(block, topics, size)
        else:
            words = all_words(jax.default_device.value)
        batch = pack_rows(block, n_rows=n_rows, n_segments=n_segments, tile=capacity, dtype=float)
        extra = [np.pad(x, ((0, n_rows - stop + start), (0, 0))) for x in extra]
        return jax.tree.map(lambda x: np.asarray(x)[: stop - start], function(batch, words, *extra))

    with jax.enable_x64():
        batches = list(pairwise(bounds)) or [(0, 0)]
        results = [run(batches[0])] if len(batches) == 1 else spread_map(run, batches)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def estimate_proportions(
    counts: Matrix, topics: np.ndarray, smoothing: float | np.ndarray = 0.0
) -> np.ndarray:
    """`kernels.fit_proportions` on every core, in bounded memory."""
    return map_batches(partial(_proportions, smoothing=smoothing), counts, topics)


@one_core_jit
def _fit_dispersed(
    batch: Segments, rare: Array, lengths: Array, common: Array, *, rest: Any, smoothing: Array
) -> tuple[Array, Array]:
    counts, topics = SplitCounts(batch, common.T, lengths), DispersedTopics(rare, *rest)
    return fit_dispersed_proportions(counts, topics, smoothing, tol=_TOL)[0]


def _estimate_dispersed(
    counts: Matrix,
    lengths: np.ndarray,
    topics: np.ndarray,
    dispersion: Dispersion,
    smoothing: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The proportions under the sampler's likelihood, and each document's effective length."""
    with jax.enable_x64():
        rare, *rest = jax.device_get(_disperse(topics.T, dispersion))
    fit = partial(_fit_dispersed, rest=rest, smoothing=smoothing)
    return map_batches(fit, counts, rare.T, lengths, dense=np.asarray(dispersion.common))


def correct_proportions(counts: Matrix, topics: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """The paper's bias-adjusted logarithm of proportions that were estimated from `counts`."""
    return map_batches(partial(_corrected, drop=False), counts, topics, proportions)[1]


@contextmanager
def reusing_proportions() -> Iterator[None]:
    """Let the block's predictions, tables and plots of the same documents share one solution."""
    token = _recent.set({} if _recent.get() is None else _recent.get())
    try:
        yield
    finally:
        _recent.reset(token)


def infer_both(
    counts: Matrix,
    topics: np.ndarray,
    prevalence: np.ndarray,
    *,
    method: str,
    offset: float,
    dispersion: Dispersion | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Deterministic proportions, the same in any batch, and the covariates that go with them.

    Empty documents get the prevalence. Offset zero means the paper's covariate. Without a
    dispersion the counts are multinomial.
    """
    if (recent := _recent.get()) is None:
        return _infer(counts, topics, prevalence, method, offset, dispersion)
    sketch = counts @ np.random.default_rng(0).random(counts.shape[1])
    key = fingerprint(sketch, topics, prevalence, method, float(offset), *(dispersion or ()))
    if key not in recent:
        for older in list(recent)[:-1]:  # a model has at most two offsets
            del recent[older]
        recent[key] = _infer(counts, topics, prevalence, method, offset, dispersion)
    return recent[key][0].copy(), recent[key][1].copy()


def _infer(
    counts: Matrix,
    topics: np.ndarray,
    prevalence: np.ndarray,
    method: str,
    offset: float,
    dispersion: Dispersion | None,
) -> tuple[np.ndarray, np.ndarray]:
    known = counts.sum(0) > 0
    known[known] = topics[:, known].any(0)
    lengths = (counts @ known.astype(float))[:, None]
    empty = lengths == 0
    # A short document leans towards the corpus's mix of topics, not towards an even one.
    smoothing = SMOOTHING * np.maximum(len(topics) * np.asarray(prevalence, float), 0.05)
    if offset > 0:
        proportions = (
            estimate_proportions(counts, topics, 0.0 if method == "paper" else smoothing)
            if dispersion is None
            else _estimate_dispersed(counts, lengths, topics, dispersion, smoothing)[0]
        )
        covariates = log_covariates(proportions, offset)
    elif dispersion is None:
        # Smoothed proportions have no zeros, which would reverse the paper's covariate.
        def correct(batch: Segments, words: Array) -> list[Array]:
            return _corrected(batch, words, _proportions(batch, words, 0.0), drop=method != "paper")

        proportions, covariates = map_batches(correct, counts, topics)
    else:
        # So little smoothing leaves an absent topic far below the two standard errors that drop it.
        rough, tokens = _estimate_dispersed(counts, lengths, topics, dispersion, smoothing / 50)
        worth = tokens / np.where(empty, 1, lengths)
        effective = map_blocks(lambda block, rows: block.multiply(worth[rows]).tocsr(), counts)
        correct_rough = partial(_corrected, drop=True)
        proportions, covariates = map_batches(correct_rough, effective, topics, rough)
    baseline = log_covariates(np.asarray(prevalence), offset)
    return np.where(empty, prevalence, proportions), np.where(empty, baseline, covariates)


def draw_covariates(draws: np.ndarray, offset: float) -> np.ndarray:
    """The covariates of posterior draws of the proportions."""
    return np.asarray(log_covariates(draws, draws.dtype.type(offset)))
