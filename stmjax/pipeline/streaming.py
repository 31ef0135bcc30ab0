"""Counts that stay on disk, behind the few operations that the pipeline asks of a sparse matrix."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from scipy import sparse

from stmjax.io.memory import require_memory


class StreamedCounts:
    """A count matrix whose blocks of documents are read when needed.

    It holds a few numbers a document and a word, from one pass over the blocks.
    """

    def __init__(self, read_block: Callable[[int], sparse.csr_array], n_blocks: int) -> None:
        self.read_block, self.n_blocks = read_block, n_blocks
        self._recent_block = lru_cache(2)(read_block)  # neighbouring slices share a block
        sizes, lengths, word_totals = [], [], 0
        for block in map(read_block, range(n_blocks)):
            sizes.append(np.diff(block.indptr))
            lengths.append(block.sum(1))
            word_totals = word_totals + block.sum(0)
        self._sums = np.asarray(word_totals), np.concatenate(lengths)
        self.starts = np.append(0, np.cumsum([len(rows) for rows in sizes]))
        self.indptr = np.append(0, np.cumsum(np.concatenate(sizes), dtype=np.int64))
        self.shape, self.nnz = (int(self.starts[-1]), len(self._sums[0])), int(self.indptr[-1])

    def sum(self, axis: int) -> np.ndarray:
        """Words' totals for axis 0, documents' lengths for axis 1."""
        return self._sums[axis]

    def __getitem__(self, rows: slice) -> sparse.csr_array:
        start, stop, _ = rows.indices(self.shape[0])
        numbers = np.flatnonzero((self.starts[1:] > start) & (self.starts[:-1] < stop))
        parts = [
            self._recent_block(int(number))[max(start - first, 0) : stop - first]
            for number, first in zip(numbers, self.starts[numbers], strict=True)
        ]
        return sparse.vstack(parts, format="csr") if parts else sparse.csr_array((0, self.shape[1]))


Matrix = sparse.csr_array | StreamedCounts


def map_blocks(
    function: Callable[[sparse.csr_array, slice], sparse.csr_array], counts: Matrix
) -> Matrix:
    """Apply `function(block, its rows)`: at once in memory, and on each reading from disk."""
    if not isinstance(counts, StreamedCounts):
        return function(counts, slice(0, counts.shape[0]))

    def read_block(number: int) -> sparse.csr_array:
        return function(counts.read_block(number), slice(*counts.starts[number : number + 2]))

    return StreamedCounts(read_block, counts.n_blocks)


def select(counts: Matrix, rows: np.ndarray, words: np.ndarray | None = None) -> Matrix:
    """The documents and words that these masks keep."""
    if words is not None and not words.all():
        return map_blocks(lambda block, own: block[rows[own]][:, words], counts)
    return counts if rows.all() else map_blocks(lambda block, own: block[rows[own]], counts)


def in_memory(counts: Matrix, purpose: str) -> sparse.csr_array:
    """The whole matrix, for a step that cannot stream."""
    if not isinstance(counts, StreamedCounts):
        return counts
    require_memory(24 * counts.nnz, purpose)
    return counts[:]
