"""Rows that are copies of one another, and so are one piece of evidence."""

from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from stmjax.kernels.regression.repeats import log_match_chance
from stmjax.runtime.compiling import quick_jit
from stmjax.runtime.streaming import Matrix, blocks

_CHANCE_MATCHES = 0.01  # expected among all pairs of rows; with fewer, a match is a copy

_log_match_chance = quick_jit(log_match_chance, static_argnames="n_documents")


def _first_alike(*columns: np.ndarray) -> np.ndarray:
    """For each row, the first row that agrees with it in all the columns."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        codes = pd.factorize(codes * len(codes) + pd.factorize(column, use_na_sentinel=False)[0])[0]
    return np.unique(codes, return_index=True)[1][codes]


def _match_chances(counts: Matrix, wanted: np.ndarray) -> np.ndarray:
    """For the `wanted` rows, the chance that another document has the same counts."""
    frequencies, chances = counts.sum(0) / counts.sum(0).sum(), np.ones(len(wanted))
    for rows, block in blocks(counts):
        if (own := np.flatnonzero(wanted[rows])).size:
            entries = block[own].tocoo()
            # Entries of count zero add nothing, and powers of two share compilations.
            padding = 0, (1 << max(entries.nnz.bit_length(), 12)) - entries.nnz
            with jax.enable_x64():
                logs = _log_match_chance(
                    np.pad(entries.data.astype(float), padding),
                    np.pad(frequencies[entries.col], padding, constant_values=1),
                    np.pad(entries.row, padding),
                    n_documents=entries.nnz + padding[1],
                )
            chances[rows.start + own] = np.exp(np.asarray(logs)[: len(own)])
    return chances


def find_originals(counts: Matrix, responses: np.ndarray) -> list[np.ndarray | None]:
    """For each column of `responses`, the first row that each row is a copy of; None if none is.

    A copy has the same counts and response, and chance would not have made it so.
    """
    rows = np.arange(counts.shape[0])
    # Whole multipliers keep the sums exact, whatever the order of a row's entries.
    multipliers = np.random.default_rng(0).integers(2**36, size=(counts.shape[1], 2))
    same_words = _first_alike(*(counts @ multipliers.astype(float)).T)
    if (same_words == rows).all():
        return [None] * responses.shape[1]

    matches = [np.where(np.isnan(y), rows, _first_alike(same_words, y)) for y in responses.T]
    wanted = np.zeros(len(rows), bool)
    for first in matches:
        wanted[same_words[first != rows]] = True
    chances = _match_chances(counts, wanted)[same_words]

    found: list[np.ndarray | None] = []
    for y, first in zip(responses.T, matches, strict=True):
        sizes = np.unique(y[(first == rows) & ~np.isnan(y)], return_counts=True)[1]
        pairs = 1 + (sizes * (sizes - 1) / 2).sum()  # that share a response, the match among them
        originals = np.where(pairs * chances < _CHANCE_MATCHES, first, rows)
        found.append(None if (originals == rows).all() else originals)
    return found


def merge_groups(groupings: Sequence[np.ndarray]) -> np.ndarray:
    """Number from zero the smallest groups that keep every given group whole."""
    rows = np.arange(len(groupings[0]))
    links = np.tile(rows, len(groupings)), np.concatenate([*map(_first_alike, groupings)])
    graph = sparse.coo_array((np.ones(len(links[0])), links), shape=(len(rows), len(rows)))
    return connected_components(graph, directed=False)[1].astype(int)
