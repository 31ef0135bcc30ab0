"""The documents' attributes, in as few rows as leave every word's likelihood unchanged."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from stmjax.runtime.packing import round_up

_NODES = 6
_EDGES = 0.5 * 0.8 ** np.arange(40)  # as fractions of the range, from either end


def padded_size(n_rows: int) -> int:
    """One of a few sizes, so that folds and similar data share their compilations."""
    return max(8, round_up(n_rows, 1 if n_rows <= 256 else 8))


def pad_rows(array: np.ndarray, fill: float = 0) -> np.ndarray:
    """Lengthen the first axis to `padded_size`."""
    widths = [(0, padded_size(len(array)) - len(array))] + [(0, 0)] * (array.ndim - 1)
    return np.pad(array, widths, constant_values=fill)


def log_shares(weights: np.ndarray) -> np.ndarray:
    """The log of each weight's share of the total, padded with rows that have none."""
    with np.errstate(divide="ignore"):
        return pad_rows(np.log(weights / weights.sum()), -np.inf)


def quadrature(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A few hundred nodes and weights that give the same `sum(weights * exp(slope * values))`.

    Each bin of values is replaced by its own Gauss rule. Bins narrow towards both ends, where a
    steep slope puts all the weight, so one rule serves every slope.
    """
    low, width = values.min(), np.ptp(values)
    edges = low + width * np.unique(np.r_[0, _EDGES, 1 - _EDGES, 1])
    bins = np.searchsorted(edges[1:-1], values)
    n_bins, middles, halves = len(edges) - 1, (edges[1:] + edges[:-1]) / 2, np.diff(edges) / 2
    masses = np.bincount(bins, weights, n_bins)
    local = (values - middles[bins]) / halves[bins]

    # The Lanczos recurrence, in every bin at once; its matrix's eigenvalues are the nodes.
    jacobi = np.zeros((n_bins, _NODES + 1, _NODES + 1))
    before, vector = np.zeros_like(local), np.sqrt(weights / masses[bins])
    for k in range(_NODES):
        jacobi[:, k, k] = np.bincount(bins, local * vector**2, n_bins)
        rest = (local - jacobi[bins, k, k]) * vector - jacobi[bins, k, k - 1] * before
        norms = np.sqrt(np.bincount(bins, rest**2, n_bins))
        jacobi[:, k + 1, k] = np.where(norms > 1e-8, norms, 0)  # else the bin has run out of values
        before, vector = vector, rest / np.where(norms > 1e-8, norms, np.inf)[bins]
    nodes, vectors = np.linalg.eigh(jacobi[:, :_NODES, :_NODES])
    nodes = np.clip(middles[:, None] + halves[:, None] * nodes, low, low + width)
    return nodes.ravel(), (masses[:, None] * vectors[:, 0] ** 2).ravel()


@dataclass(frozen=True)
class Design:
    """Standardised attributes, with equal rows stored once, and each document's exposure."""

    rows: np.ndarray  # (n_distinct, n_columns)
    row_of: np.ndarray  # (n_documents,)
    sizes: np.ndarray  # (n_documents,) the exponential of the shift
    centre: np.ndarray  # (n_columns,)
    spread: np.ndarray  # (n_columns,)

    @classmethod
    def of(cls, attributes: np.ndarray, sizes: np.ndarray) -> "Design":
        """Standardise and collapse. A constant column becomes zero, and so has no loadings."""
        varies = np.ptp(attributes, axis=0) > 0
        centre = np.where(varies, attributes.mean(axis=0), attributes[0])
        spread = np.where(varies, attributes.std(axis=0), 1)
        rows, row_of = np.unique((attributes - centre) / spread, axis=0, return_inverse=True)
        return cls(rows, row_of.ravel(), sizes, centre, spread)

    def restrict(self, columns: np.ndarray) -> "Design":
        """The design of some columns, in which more rows may be equal."""
        rows, row_of = np.unique(self.rows[:, columns], axis=0, return_inverse=True)
        row_of = row_of.ravel()[self.row_of]
        return Design(rows, row_of, self.sizes, self.centre[columns], self.spread[columns])

    def shifted(self, row_factors: np.ndarray) -> "Design":
        """The same design with each row's exposure multiplied."""
        return replace(self, sizes=self.sizes * row_factors[self.row_of])

    @cached_property
    def by_document(self) -> np.ndarray:
        """One row a document, with a last column of ones."""
        return np.column_stack([self.rows[self.row_of], np.ones(len(self.row_of))])

    @cached_property
    def shares(self) -> np.ndarray:
        """Each document's share of the exposure."""
        return self.sizes / self.sizes.sum()

    @cached_property
    def collapsed(self) -> tuple[np.ndarray, np.ndarray]:
        """Padded rows and their log shares, for sums over documents of `share * f(row)`."""
        return self._collapse(self.shares)

    @cached_property
    def collapsed_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for sums of `share**2 * f(row)`, normalised likewise."""
        return self._collapse(self.shares**2)

    def _collapse(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        rows, weights = self.rows, np.bincount(self.row_of, weights)
        if rows.shape[1] == 1 and len(rows) > 2 * _NODES * len(_EDGES):
            nodes, weights = quadrature(rows[:, 0], weights)
            rows = nodes[:, None]
        return pad_rows(rows), log_shares(weights)
