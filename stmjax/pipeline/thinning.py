"""Shorten very long documents for the sampler."""

import numpy as np
from scipy import sparse

from stmjax.runtime.streaming import Matrix, map_blocks

MAX_TOKENS = 5000
"""Enough to fix a document's proportions to about a hundredth."""


def thin_long_documents(counts: Matrix) -> Matrix:
    """Keep a random sample of each long document's tokens, which follows the same model.

    A longer document's posterior is so narrow that it would pin the topics in place.
    """
    lengths = counts.sum(1)

    def thin(block: sparse.csr_array, rows: slice) -> sparse.csr_array:
        block = block.astype(float)
        for row in np.flatnonzero(lengths[rows] > MAX_TOKENS):
            values = block.data[block.indptr[row] : block.indptr[row + 1]]
            share, whole = MAX_TOKENS / lengths[rows][row], np.floor(values)
            kept = np.random.default_rng(rows.start + row).binomial(whole.astype(np.int64), share)
            values[:] = kept + (values - whole) * share
        block.eliminate_zeros()
        return block

    return counts if lengths.max() <= MAX_TOKENS else map_blocks(thin, counts)


def split_tokens(
    counts: sparse.csr_array, share: float, rng: np.random.Generator
) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Deal `share` of the tokens to one matrix and the rest to another. A fraction goes whole."""
    first, whole = counts.copy(), np.floor(counts.data)
    first.data = rng.binomial(whole.astype(np.int64), share).astype(float)
    first.data += (counts.data - whole) * (rng.random(counts.nnz) < share)
    first.eliminate_zeros()
    return first, counts - first
