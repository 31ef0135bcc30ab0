"""Documents cut into shards of one shape, which the cores take side by side."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any

import jax
import numpy as np
from scipy import sparse

from stmjax.kernels.corpus import Corpus, Counts
from stmjax.pipeline.packing import choose_length, count_segments, on_cpu, pack_rows, round_up
from stmjax.pipeline.parallel import Mapper

_DENSE_FROM = 0.2  # the share of non-zeros at which matrix products beat gathering


def cut_documents(counts: sparse.csr_array) -> np.ndarray:
    """Boundaries of shards with about equal work.

    The data alone decides them, so that results do not depend on the number of cores.
    """
    work = counts.indptr + 8 * np.arange(len(counts.indptr), dtype=np.int64)
    n_shards = 1
    if not on_cpu():
        n_shards = int(-(-work[-1] // 2**27))
    elif work[-1] > 30_000:
        n_shards = min(16, 2 * int(-(-work[-1] // 500_000)))
    return np.unique(np.searchsorted(work, np.linspace(0, work[-1], n_shards + 1)))


class Shards:
    """A count matrix, packed for sweeps. Every shard is padded with empty rows to `n_rows`."""

    def __init__(self, counts: sparse.csr_array, run: Mapper) -> None:
        self.run = run
        self.bounds = cut_documents(counts)
        self.n_rows = round_up(int(np.diff(self.bounds).max()))
        self.counts = counts
        self.packed: list[Counts] = []

    def pack(self) -> None:
        """Put the shards on the device."""
        blocks = [self.counts[start:stop] for start, stop in pairwise(self.bounds)]
        for block in blocks:
            block.resize(self.n_rows, block.shape[1])
        if self.counts.nnz > _DENSE_FROM * np.prod(self.counts.shape, dtype=float):
            self.packed = [jax.device_put(block.astype(np.float32).toarray()) for block in blocks]
            return
        sides = self._pack_side(blocks), self._pack_side(self.run(lambda b: b.T.tocsr(), blocks))
        self.packed = list(map(Corpus, *sides))

    def _pack_side(self, blocks: list[sparse.csr_array]) -> list[Any]:
        row_lengths = [np.diff(block.indptr) for block in blocks]
        length = choose_length(np.concatenate(row_lengths))
        n_segments = round_up(max(int(count_segments(rows, length).sum()) for rows in row_lengths))
        shape = {"n_rows": blocks[0].shape[0], "n_segments": n_segments, "length": length}
        return self.run(lambda block: pack_rows(block, **shape), blocks)

    def sweep(
        self, step: Callable[..., tuple[Any, Any]], by_shard: Sequence[list[Any]], *shared: Any
    ) -> tuple[list[Any], list[Any]]:
        """Call `step(counts, *its own, *shared)` on each shard; return new states and evidence."""
        results = self.run(lambda *own: step(*own, *shared), self.packed, *by_shard)
        return [state for state, _ in results], [evidence for _, evidence in results]

    def split(self, rows: np.ndarray, fill: float = 0) -> list[np.ndarray]:
        """Cut an array with one row a document into padded shards."""
        blocks = [rows[start:stop] for start, stop in pairwise(self.bounds)]
        rest = [(0, 0)] * (rows.ndim - 1)
        return [
            np.pad(block, [(0, self.n_rows - len(block)), *rest], constant_values=fill)
            for block in blocks
        ]

    def join(self, blocks: Sequence[Any]) -> np.ndarray:
        """The inverse of `split`."""
        sizes = np.diff(self.bounds)
        return np.concatenate([np.asarray(b)[:size] for b, size in zip(blocks, sizes, strict=True)])


def add_up(evidence: Sequence[Any]) -> Any:
    """Add the shards' pytrees in a fixed order."""
    return jax.tree.map(lambda *parts: sum(parts[1:], parts[0]), *evidence)
