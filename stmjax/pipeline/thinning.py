"""Shorten very long documents for the sampler."""

import numpy as np
from scipy import sparse

from stmjax.pipeline.streaming import Matrix, map_blocks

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
