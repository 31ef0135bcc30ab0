"""The one way to batch on the host: cut rows into slices, run them on every core, join or add."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from scipy import sparse

from stmjax.runtime import parallel
from stmjax.runtime.devices import spread_map
from stmjax.runtime.packing import SEGMENT_LENGTH, count_segments, on_cpu, pack_rows
from stmjax.runtime.streaming import Matrix

_SMALL_BATCH = 8, 32  # documents and segments


def cut_batches(
    n_rows: int, size: int, work: np.ndarray | None = None, capacity: int = 0
) -> list[slice]:
    """Slices of at most `size` rows; at least one, even of no rows.

    `work` is cumulative, from zero. A slice then holds at most `capacity` of it, or a single row.
    """
    bounds = [0]
    while (start := bounds[-1]) < n_rows:
        stop = min(start + size, n_rows)
        if work is not None:
            stop = min(stop, int(np.searchsorted(work, work[start] + capacity, side="right")) - 1)
        bounds.append(max(start + 1, stop))
    return [slice(*rows) for rows in pairwise(bounds)] or [slice(0, 0)]


def map_batches(function: Callable[[Any], Any], batches: Sequence[Any]) -> Any:
    """Run the batches on every core and device, and join the rows of their results."""
    results = [function(batches[0])] if len(batches) == 1 else spread_map(function, batches)
    return jax.tree.map(lambda *parts: np.concatenate(parts), *results)


def sum_batches(
    function: Callable[[Any], Sequence[np.ndarray]], batches: Sequence[Any]
) -> list[np.ndarray]:
    """Add up the arrays that `function` returns, in order and in float64, holding few at a time."""
    totals: list[np.ndarray] = []
    with parallel.workers() as run:
        for some in cut_batches(len(batches), 2 * parallel.cpu_count()):
            for parts in run(function, batches[some]):
                totals = totals or [np.zeros(part.shape) for part in parts]
                for total, part in zip(totals, parts, strict=True):
                    total += part
    return totals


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


def map_documents(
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

    @cache
    def all_words(_device: Any) -> Array:
        return jax.device_put(np.ascontiguousarray(topics.T, float))

    def run(rows: slice) -> Any:
        start, stop = rows.start, rows.stop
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
        return map_batches(run, cut_batches(counts.shape[0], n_rows, ends, capacity))
