"""Proportions and covariates of any documents under fixed topics: what prediction rests on."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from stmjax.kernels.corpus import Segments
from stmjax.kernels.correction import corrected_covariates, drop_uncertain_topics, log_covariates
from stmjax.kernels.proportions import fit_proportions, proportion_covariance
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.devices import spread_map
from stmjax.pipeline.packing import count_segments, on_cpu, pack_rows
from stmjax.pipeline.streaming import Matrix, select

SMOOTHING = 0.5
"""Tokens added to each topic's expected count in the proportions that predict."""


@quick_jit
def _proportions(counts: Segments, topics: Array, smoothing: Array) -> Array:
    return fit_proportions(counts, topics, smoothing=smoothing)[0]


@partial(quick_jit, static_argnames="drop")
def _corrected(counts: Segments, topics: Array, proportions: Array, drop: bool) -> list[Array]:
    variances = jnp.diagonal(proportion_covariance(counts, topics, proportions), axis1=1, axis2=2)
    if drop:
        proportions = drop_uncertain_topics(proportions, variances)
    return [proportions, corrected_covariates(proportions, variances)]


def map_batches(
    function: Callable[..., Any], counts: Matrix, topics: np.ndarray, *by_row: np.ndarray
) -> Any:
    """Apply `function(batch, topics, *rows)` in float64, and join the rows of its results.

    Batches come in two shapes, so that any number of documents causes few compilations. Only a
    document too long for either needs a shape of its own, a power of two.
    """
    ends = np.concatenate([[0], np.cumsum(count_segments(np.diff(counts.indptr)))])
    n_rows, capacity = 8, 64
    if counts.shape[0] > 4 * n_rows or ends[-1] > 4 * capacity:
        # Each document of a batch holds a few topics x topics matrices.
        n_rows = 256 if on_cpu() else 1 << (2**26 // len(topics) ** 2).bit_length() - 1
        n_rows = min(n_rows, 16_384)
        capacity = 4 * n_rows
    bounds = [0]
    while (start := bounds[-1]) < counts.shape[0]:
        fitting = int(np.searchsorted(ends, ends[start] + capacity, side="right")) - 1
        bounds.append(max(start + 1, min(fitting, start + n_rows)))

    def run(rows: tuple[int, int]) -> Any:
        start, stop = rows
        n_segments = max(capacity, 1 << int(ends[stop] - ends[start] - 1).bit_length())
        batch = pack_rows(counts[start:stop], n_rows=n_rows, n_segments=n_segments, dtype=float)
        extra = [np.pad(x[start:stop], ((0, n_rows - stop + start), (0, 0))) for x in by_row]
        result = function(batch, on_device, *extra)
        return jax.tree.map(lambda x: np.asarray(x)[: stop - start], result)

    with jax.enable_x64():
        on_device = jax.device_put(np.asarray(topics, float))
        batches = list(pairwise(bounds)) or [(0, 0)]
        results = [run(batches[0])] if len(batches) == 1 else spread_map(run, batches)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def estimate_proportions(counts: Matrix, topics: np.ndarray, smoothing: float = 0.0) -> np.ndarray:
    """`kernels.fit_proportions` on every core, in bounded memory."""
    return map_batches(lambda *given: _proportions(*given, smoothing), counts, topics)


def correct_proportions(counts: Matrix, topics: np.ndarray, proportions: np.ndarray) -> np.ndarray:
    """The paper's bias-adjusted logarithm of proportions that were estimated from `counts`."""
    return map_batches(partial(_corrected, drop=False), counts, topics, proportions)[1]


def infer_both(
    counts: Matrix,
    topics: np.ndarray,
    prevalence: np.ndarray,
    *,
    method: str,
    offset: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Proportions and covariates from one pass."""
    if offset > 0:
        proportions = estimate_proportions(counts, topics, 0.0 if method == "paper" else SMOOTHING)
        covariates = log_covariates(proportions, offset)
    else:
        # Smoothed proportions have no zeros, which would reverse the paper's covariate.
        def correct(*given: Any) -> list[Array]:
            return _corrected(*given, _proportions(*given, 0.0), drop=method != "paper")

        proportions, covariates = map_batches(correct, counts, topics)
    known = select(counts, np.ones(counts.shape[0], bool), topics.any(0))
    empty = np.diff(known.indptr)[:, None] == 0
    baseline = log_covariates(np.asarray(prevalence), offset)
    return np.where(empty, prevalence, proportions), np.where(empty, baseline, covariates)


def infer_proportions(
    counts: Matrix,
    topics: np.ndarray,
    prevalence: np.ndarray,
    *,
    method: str,
    offset: float,
) -> np.ndarray:
    """Deterministic proportions, the same in any batch. Empty documents get the prevalence."""
    return infer_both(counts, topics, prevalence, method=method, offset=offset)[0]


def infer_covariates(
    counts: Matrix,
    topics: np.ndarray,
    prevalence: np.ndarray,
    *,
    method: str,
    offset: float,
) -> np.ndarray:
    """The covariates that go with `infer_proportions`. Offset zero means the paper's."""
    return infer_both(counts, topics, prevalence, method=method, offset=offset)[1]


def draw_covariates(draws: np.ndarray, offset: float) -> np.ndarray:
    """The covariates of posterior draws of the proportions."""
    return np.asarray(log_covariates(draws, draws.dtype.type(offset)))  # type: ignore[arg-type]
