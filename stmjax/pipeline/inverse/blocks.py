"""Blocks of words: the unit of work, of memory and of parallelism.

A block hides which likelihood its words have, so that paths and tests are written once.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import jax
import numpy as np
from scipy import sparse

from stmjax.kernels.inverse.dispersion import expected_information, fit_dispersion, score_variances
from stmjax.kernels.inverse.loadings import Loadings, fit_loadings
from stmjax.kernels.inverse.words import OverdispersedWords, PoissonWords, Words
from stmjax.pipeline.inverse.design import Design, log_shares, pad_rows
from stmjax.runtime.batches import cut_batches, map_batches
from stmjax.runtime.compiling import host_jit, quick_jit
from stmjax.runtime.packing import on_cpu, round_up
from stmjax.runtime.streaming import transpose

Result = TypeVar("Result")

# One for each round. Loadings and dispersion are orthogonal, so alternating settles them at once.
_DISPERSION_TOLERANCES = 0.5, 0.05, 1e-3


def _tile_elements() -> int:
    """Rows times words in a tile: what a CPU's cache holds, or enough to occupy an accelerator."""
    return 1 << (14 if on_cpu() else 24)


@dataclass(frozen=True)
class WordProblem:
    """The regressions of all the words that occur, on the documents that hold any word."""

    by_word: sparse.csr_array  # (n_words, n_documents)
    totals: np.ndarray  # (n_words,)
    means: np.ndarray  # (n_words, n_columns)
    design: Design
    free: np.ndarray  # (n_columns,) bool
    tol: float
    max_iter: int
    n_levels: int = 0  # of counts in a word, at most; zero for Poisson counts

    @classmethod
    def of(
        cls,
        counts: sparse.csr_array,
        attributes: np.ndarray,
        free: np.ndarray,
        *,
        overdispersed: bool,
        tol: float,
        max_iter: int,
    ) -> "WordProblem":
        """Read the counts, once."""
        design = Design.of(attributes, counts.sum(axis=1))
        by_word = transpose(counts)
        sums = by_word @ design.by_document
        totals = sums[:, -1]
        means = sums[:, :-1] / np.where(totals > 0, totals, 1)[:, None]
        n_levels = 0
        if overdispersed:
            most = min(len(np.unique(by_word.data)), np.diff(by_word.indptr).max())
            n_levels = max(16, round_up(int(most), 1))
        return cls(by_word, totals, means, design, free, tol, max_iter, n_levels)

    def restrict(self, columns: np.ndarray) -> "WordProblem":
        """The regressions on the columns of a mask."""
        if columns.all():
            return self
        design = self.design.restrict(columns)
        return replace(self, design=design, means=self.means[:, columns], free=self.free[columns])

    def map_blocks(
        self,
        function: Callable[["Block"], Result],
        *,
        dispersion: np.ndarray | None = None,
        dense: bool = False,
        advance: Callable[[int], None] = lambda n: None,
    ) -> Result:
        """Apply `function` to each block, and join its arrays, whose first axis is the words.

        Words that never occur are in no block, and get zeros. `dense` says that the function will
        spread a block's counts over all documents.
        """
        # A block iterates until its slowest word is done, so words of like frequency go together.
        # The commonest take longest, so they start first, and the last block's padding is cheap.
        order = np.argsort(-self.totals, kind="stable")[: np.count_nonzero(self.totals)]
        size = self._block_size(dense or self.n_levels > 0)

        def run(words: np.ndarray) -> Any:
            padded = np.resize(words, size)
            if self.n_levels:
                known = None if dispersion is None else dispersion[padded]
                result = function(OverdispersedBlock(self, padded, known))
            else:
                result = function(Block(self, padded))
            advance(len(words))
            return result

        def restore(joined: np.ndarray) -> np.ndarray:
            whole = np.zeros((len(self.totals), *joined.shape[1:]), joined.dtype)
            whole[order] = joined[: len(order)]
            return whole

        blocks = [order[words] for words in cut_batches(len(order), size)]
        return jax.tree.map(restore, map_batches(run, blocks))

    def _block_size(self, dense: bool) -> int:
        n_documents, n_columns = len(self.design.sizes), len(self.free)
        size = min(max(_tile_elements() // (2 * n_columns**2), 16), _tile_elements() // 32)
        if dense:
            size = min(size, max(1, (1 << (21 if on_cpu() else 26)) // n_documents))
        return min(1 << (size.bit_length() - 1), max(16, round_up(len(self.totals), 1)))


class Block:
    """Some words' Poisson regressions. Coefficients are on the standardised scale."""

    loss: Words

    def __init__(self, problem: WordProblem, words: np.ndarray) -> None:
        self.problem, self.words, self.design = problem, words, problem.design
        self.totals = self.scale = problem.totals[words]
        self.dispersion = np.zeros(len(words))
        self.tile = max(32, _tile_elements() // len(words))
        self.loss = self._make_loss()

    def _make_loss(self) -> Words:
        arrays: Any = (*self.design.collapsed, self.problem.means[self.words])
        return PoissonWords(*arrays, tile=self.tile)  # type: ignore[misc]

    def widen(self, columns: np.ndarray, fill: Any = 0) -> np.ndarray:
        """Extend values for the attributes to the loss's columns, which may end in an intercept."""
        extra = self.loss.shape[1] - columns.shape[-1]
        return np.pad(columns, [(0, 0)] * (columns.ndim - 1) + [(0, extra)], constant_values=fill)

    def run(self, kernel: Callable[..., Any], loss: Words, *args: Any, **kwargs: Any) -> Any:
        """Call a kernel, compiled, and bring its result to the host."""
        long_running = loss.attributes.size * len(self.problem.totals) > 5e6
        # The quicker compiler's exponential takes three times as long, which large fits notice.
        jit = host_jit if long_running else quick_jit
        return jax.device_get(jit(kernel)(loss, *args, **kwargs))

    def solve(
        self, penalty: np.ndarray, start: np.ndarray, tol: float = 0.0
    ) -> tuple[Loadings, Any]:
        """Fits at these penalties, to the problem's tolerance or a looser one, with their info."""
        limits = {"tol": max(self.problem.tol, float(tol)), "max_iter": self.problem.max_iter}
        return self.run(fit_loadings, self.loss, penalty, start, **limits)

    def intercept(self, coef: Any, loss: Any) -> np.ndarray:
        """The log of the word's rate at the mean attributes, over its rate in the whole corpus."""
        return -loss - (coef * self.problem.means[self.words]).sum(axis=-1)

    def information(self, fit: Loadings) -> Any:
        """The expected Hessian of each word's loss."""
        return fit.hessian

    def deviance(self, loss: Any) -> np.ndarray:
        """Twice the log-likelihood that a fit with this loss gives up against a perfect one."""
        words, documents, counts = self._entries
        ratios = counts / (self.totals[words] * self.design.shares[documents])
        perfect = np.bincount(words, self._entry_loss(words, counts) - counts * np.log(ratios))
        return 2 * (self.scale * loss - perfect)

    def _entry_loss(self, words: np.ndarray, counts: np.ndarray) -> Any:
        return 0  # the rates sum to the counts in any fit, and the profiled loss leaves them out

    @cached_property
    def _entries(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        counts = self.problem.by_word[self.words]
        words = np.repeat(np.arange(len(self.words)), np.diff(counts.indptr))
        return words, counts.indices, counts.data

    def _spread_out(self) -> OverdispersedWords:
        arrays = (
            pad_rows(self.design.by_document),
            log_shares(self.design.sizes),
            pad_rows(self.problem.by_word[self.words].T.toarray(order="C")),
            self.totals,
            self.dispersion,
            self.scale,
        )
        return OverdispersedWords(*jax.device_put(arrays), tile=self.tile)  # type: ignore[misc]

    def _grouped_variances(
        self, loss: OverdispersedWords, coef: Any, contrasts: np.ndarray, groups: np.ndarray
    ) -> np.ndarray:
        parts = [self.run(score_variances, loss, coef, one, pad_rows(groups)) for one in contrasts]
        return np.swapaxes(parts, 0, 1)

    def variances(self, fit: Loadings, directions: np.ndarray, groups: np.ndarray | None) -> Any:
        """The sandwich and pooled variances of `score_variances`, each by direction and word."""
        mean = np.asarray(fit.gradient) + self.problem.means[self.words]
        coef = np.column_stack([fit.coef, self.intercept(fit.coef, fit.loss)])
        contrasts = np.dstack([directions, -(directions * mean).sum(axis=-1)])
        if groups is not None:
            return self._grouped_variances(self._spread_out(), coef, contrasts, groups)

        # A squared residual is the squared rate, whose sums are the loss's at twice the loadings,
        # plus a term that only the non-zero counts have.
        arrays: Any = (*self.design.collapsed_squares, mean)
        doubled = PoissonWords(*arrays, tile=self.tile)  # type: ignore[misc]
        squares = self.run(PoissonWords.expand, doubled, 2 * coef[:, :-1].T)
        exponent = squares.value + 2 * (coef[:, -1] + (fit.coef * mean).sum(axis=1))
        squared_rates = self.totals**2 * (self.design.shares**2).sum() * np.exp(exponent)
        moments = np.einsum("dwk,klw,dwl->dw", directions, squares.hessian, directions)
        moments += np.einsum("dwk,kw->dw", directions, squares.gradient) ** 2

        words, documents, counts = self._entries
        rows = self.design.by_document.take(documents, axis=0)

        def along(vectors: np.ndarray) -> np.ndarray:
            return np.einsum("ek,ek->e", rows, vectors.take(words, axis=0))

        rates = self.totals[words] * self.design.shares[documents] * np.exp(along(coef))
        excess = counts * (counts - 2 * rates)
        sparse_part = [np.bincount(words, excess * along(one) ** 2) for one in contrasts]
        curvature = np.einsum("dwk,wkl,dwl->dw", directions, fit.hessian, directions)
        pooled = (squared_rates + np.bincount(words, excess)) * curvature
        return squared_rates * moments + sparse_part, pooled


class OverdispersedBlock(Block):
    """Some words' negative binomial regressions, with the intercept as a last column.

    Unless it is given, the dispersion is that of greatest likelihood in the unpenalised model. It
    then stays fixed, so that the deviances along a path can be compared.
    """

    loss: OverdispersedWords

    def __init__(
        self, problem: WordProblem, words: np.ndarray, dispersion: np.ndarray | None
    ) -> None:
        super().__init__(problem, words)
        if dispersion is not None:
            self._set_dispersion(dispersion)
            return
        coef, table = np.zeros(self.loss.shape), self._tabulate()
        for round_, tol in enumerate(_DISPERSION_TOLERANCES):
            if round_:
                coef = np.asarray(self.solve(np.zeros_like(coef), coef)[0].coef)
            dispersions, _ = self.run(fit_dispersion, self.loss, coef, *table, tol=tol)
            self._set_dispersion(np.asarray(dispersions))

    def _make_loss(self) -> Words:
        return self._spread_out()

    def _set_dispersion(self, dispersion: np.ndarray) -> None:
        expected = self.design.shares[:, None] * self.totals
        self.dispersion = dispersion
        self.scale = (expected / (1 + dispersion * expected)).sum(axis=0)
        self.loss = replace(
            self.loss, **jax.device_put({"dispersion": dispersion, "scale": self.scale})
        )

    def _tabulate(self) -> np.ndarray:
        table = np.zeros((2, self.problem.n_levels, len(self.words)))
        counts = self.problem.by_word[self.words]
        for word, values in enumerate(np.split(counts.data, counts.indptr[1:-1])):
            levels, frequencies = np.unique(values, return_counts=True)
            table[:, : len(levels), word] = levels, frequencies
        return table

    def intercept(self, coef: Any, loss: Any) -> np.ndarray:
        return coef[..., -1]

    def information(self, fit: Loadings) -> Any:
        return self.run(expected_information, self.loss, fit.coef)

    def _entry_loss(self, words: np.ndarray, counts: np.ndarray) -> Any:
        return (counts + 1 / self.dispersion[words]) * np.log1p(self.dispersion[words] * counts)

    def variances(self, fit: Loadings, directions: np.ndarray, groups: np.ndarray | None) -> Any:
        groups = np.arange(len(self.design.sizes)) if groups is None else groups
        return self._grouped_variances(self.loss, fit.coef, directions, groups)
