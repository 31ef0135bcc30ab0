"""From SciPy's sparse matrices to the arrays that the kernels read."""

from typing import Any

import jax
import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from stmjax.kernels.corpus import Corpus, Segments

SEGMENT_LENGTH = 32


def on_cpu() -> bool:
    """Whether new arrays go to a CPU."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def tile_size() -> int:
    """Segments in a tile: what a CPU's cache holds, or enough to keep an accelerator busy."""
    return 64 if on_cpu() else 32_768


def round_up(size: int, steps: int = 16) -> int:
    """Round up to one of `steps` sizes per doubling, so that similar inputs share a compilation."""
    unit = max(1, (1 << max(size - 1, 0).bit_length()) // (2 * steps))
    return max(1, -(-size // unit) * unit)


def count_segments(row_lengths: np.ndarray, length: int = SEGMENT_LENGTH) -> np.ndarray:
    """How many segments rows with these numbers of non-zeros need."""
    return -(-row_lengths.astype(np.int64) // length)


def choose_length(row_lengths: np.ndarray) -> int:
    """The segment length that best trades padding against the fixed cost of a segment."""
    overhead = 6  # in entries
    return min((8, 16, 32), key=lambda n: count_segments(row_lengths, n).sum() * (n + overhead))


def pack_rows(
    matrix: sparse.csr_array,
    *,
    n_rows: int,
    n_segments: int,
    length: int = SEGMENT_LENGTH,
    tile: int | None = None,
    dtype: DTypeLike = np.float32,
) -> Segments:
    """Cut rows into segments on the host, padded to `n_rows` rows and at least `n_segments`.

    A tile holds at most `tile` segments.
    """
    tile = min(tile_size(), tile or n_segments, n_segments)
    n_segments = -(-n_segments // tile) * tile
    row_lengths = np.diff(matrix.indptr)
    per_row = count_segments(row_lengths, length)
    owners = np.repeat(np.arange(len(per_row), dtype=np.int32), per_row)

    fill = np.zeros(n_segments, np.int8)
    fill[: len(owners)] = length
    occupied = per_row > 0
    fill[np.cumsum(per_row)[occupied] - 1] = (row_lengths[occupied] - 1) % length + 1
    used = np.arange(length, dtype=np.int8) < fill[:, None]

    rows = np.full(n_segments, n_rows - 1, np.int32)
    columns, counts = np.zeros(used.shape, np.int32), np.zeros(used.shape, dtype)
    rows[: len(owners)], columns[used], counts[used] = owners, matrix.indices, matrix.data
    return Segments(
        rows.reshape(-1, tile),  # type: ignore[arg-type]
        columns.reshape(-1, tile, length),  # type: ignore[arg-type]
        counts.reshape(-1, tile, length),  # type: ignore[arg-type]
        (n_rows, matrix.shape[1]),
    )


def pack_corpus(counts: Any, *, dtype: DTypeLike = np.float32) -> Corpus:
    """Pack a count matrix for the kernels, in memory that follows its non-zeros.

    Parameters
    ----------
    counts : sparse matrix or array of shape (n_documents, n_words)
    dtype : float32 or float64
        The latter needs `jax.enable_x64()`.

    Examples
    --------
    >>> pack_corpus(np.array([[2, 0, 1], [0, 4, 0]])).T.shape
    (3, 2)
    """
    matrix = sparse.csr_array(counts)
    matrix.check_format()  # JAX would clip an index that is out of range, in silence
    return pack_both_ways(matrix, dtype=dtype)


def pack_both_ways(matrix: sparse.csr_array, **options: Any) -> Corpus:
    """Pack by document and by word, on the device, with the options of `pack_rows`."""
    sides = []
    for side in (matrix, matrix.T.tocsr()):
        row_lengths = np.diff(side.indptr)
        length = choose_length(row_lengths)
        n_segments = round_up(int(count_segments(row_lengths, length).sum()))
        sides.append(
            pack_rows(side, n_rows=side.shape[0], n_segments=n_segments, length=length, **options)
        )
    return jax.device_put(Corpus(*sides))
