"""The packed sparse corpus, and the one loop that every pass over the counts goes through."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

einsum = partial(jnp.einsum, precision="highest")  # a GPU would otherwise round to TF32

# Gathered rows that fill whole vector registers are a quarter faster, padding included.
_LANES = 8


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Segments:
    """A sparse matrix whose rows are cut into segments of one length, grouped in tiles.

    Every array has one shape whatever the rows' lengths, so one compiled loop serves. Padding has
    count zero, and `rows` is sorted. `racing` says that the device adds to one place in no fixed
    order, as a GPU does, so that sums must be formed another way to be repeatable. `quick` says
    that only CPU programs with the pipeline's compiler settings will read it.
    """

    rows: Int[Array, "tiles segments"]
    columns: Int[Array, "tiles segments entries"]
    counts: Float[Array, "tiles segments entries"]
    shape: tuple[int, int] = field(metadata={"static": True})
    racing: bool = field(default=False, metadata={"static": True})
    quick: bool = field(default=False, metadata={"static": True})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Corpus:
    """Sparse counts packed by document and by word; `stmjax.pack_corpus` makes one.

    Holding both lets either side of the likelihood gather its partners instead of scattering.
    """

    by_document: Segments
    by_word: Segments

    @property
    def shape(self) -> tuple[int, int]:
        """Documents and words."""
        return self.by_document.shape

    @property
    def T(self) -> "Corpus":
        """The same counts with words as rows."""
        return Corpus(self.by_word, self.by_document)


Counts = Corpus | Float[Array, "documents words"]
"""Counts that can be read both ways."""

Rows = Counts | Segments
"""Counts that are only read row by row."""


def _sum_runs(rows: Array, parts: Array) -> Array:
    """Gather each run of equal rows into its last part, in a fixed order, and zero the others."""
    rows = rows.reshape(-1, *[1] * (parts.ndim - 1))
    places = jnp.arange(len(rows)).reshape(rows.shape)

    def double(level: Array, sums: Array) -> Array:
        reach = 1 << level
        joined = (places >= reach) & (jnp.roll(rows, reach, 0) == rows)
        return sums + jnp.where(joined, jnp.roll(sums, reach, 0), 0)

    sums = jax.lax.fori_loop(0, (len(rows) - 1).bit_length(), double, parts)
    return jnp.where((places == len(rows) - 1) | (jnp.roll(rows, -1, 0) != rows), sums, 0)


def sum_segments(counts: Corpus | Segments, term: Callable[..., Any], *factors: Array) -> Any:
    """Add up `term(counts, rows of the first factor, partners in the last)` over each row."""
    segments = counts.by_document if isinstance(counts, Corpus) else counts
    padded = [jnp.pad(factor, ((0, 0), (0, -factor.shape[1] % _LANES))) for factor in factors]

    def tile_terms(rows: Array, columns: Array, tile_counts: Array) -> Any:
        gathered = [
            factor.at[index].get(mode="promise_in_bounds")
            for factor, index in zip(padded, (rows, columns)[-len(padded) :], strict=True)
        ]
        if segments.quick and 16 < padded[-1].shape[1] < 40:
            # The clip changes nothing. It makes the copy of a row too long for LLVM to unroll into
            # scalar moves, which takes a third off the loop.
            largest = jnp.finfo(padded[-1].dtype).max
            gathered[-1] = jnp.clip(gathered[-1], -largest, largest)
        return term(tile_counts.astype(padded[-1].dtype), *gathered)

    def add_tile(totals: Any, tile: tuple[Array, Array, Array]) -> tuple[Any, None]:
        def add(total: Array, part: Array) -> Array:
            part = _sum_runs(tile[0], part) if segments.racing else part
            return total.at[tile[0]].add(part, indices_are_sorted=True, mode="promise_in_bounds")

        return jax.tree.map(add, totals, tile_terms(*tile)), None

    tiles = segments.rows, segments.columns, segments.counts
    shapes = jax.eval_shape(
        tile_terms, *(jax.ShapeDtypeStruct(array.shape[1:], array.dtype) for array in tiles)
    )
    zeros = jax.tree.map(lambda s: jnp.zeros((segments.shape[0], *s.shape[1:]), s.dtype), shapes)
    return jax.lax.scan(add_tile, zeros, tiles)[0]


def _guard(counts: Array, probabilities: Array) -> tuple[Array, Array]:
    """Leave out entries of probability zero, in the input so that derivatives stay finite."""
    possible = probabilities > 0
    return jnp.where(possible, counts, 0), jnp.where(possible, probabilities, 1)


def multiply(counts: Rows, other: Float[Array, "columns k"]) -> Float[Array, "rows k"]:
    """The matrix product of the counts and `other`; on the host, if both are there."""
    if not isinstance(counts, Corpus | Segments):
        with jax.default_matmul_precision("highest"):
            return counts @ other
    return sum_segments(counts, partial(einsum, "se,sek->sk"), other)[:, : other.shape[1]]


def likelihood_gradient(
    counts: Rows, own: Float[Array, "rows k"], other: Float[Array, "columns k"]
) -> tuple[Float[Array, " rows"], Float[Array, "rows k"]]:
    """Each row's log-likelihood `sum_j c_ij log(own_i . other_j)`, and its gradient in `own`.

    This is the hot loop. With documents as rows, `own` is the proportions and `other` the
    transposed topics; on `counts.T` the two trade places. Entries of probability zero are left out.

    Examples
    --------
    >>> counts = jnp.array([[3.0, 1.0]])
    >>> likelihood_gradient(counts, jnp.array([[0.5, 0.5]]), jnp.eye(2))[1].tolist()
    [[6.0, 2.0]]
    """

    def term(counts: Array, own: Array, other: Array, axes: str) -> tuple[Array, Array]:
        counts, probabilities = _guard(counts, einsum(f"sk,{axes}->se", own, other))
        gradient = einsum(f"se,{axes}->sk", counts / probabilities, other)
        return (counts * jnp.log(probabilities)).sum(1), gradient

    if not isinstance(counts, Corpus | Segments):
        return term(counts, own, other, "ek")
    value, gradient = sum_segments(counts, partial(term, axes="sek"), own, other)
    return value, gradient[:, : own.shape[1]]


def observed_information(
    counts: Rows, own: Float[Array, "rows k"], other: Float[Array, "columns k"]
) -> Float[Array, "rows k k"]:
    """Minus the Hessian in `own` of each row's log-likelihood."""

    def term(counts: Array, own: Array, other: Array) -> Array:
        counts, probabilities = _guard(counts, einsum("sk,sek->se", own, other))
        shares = other / probabilities[..., None]
        return einsum("sek,sel->skl", counts[..., None] * shares, shares)

    size = own.shape[1]
    if isinstance(counts, Corpus | Segments):
        return sum_segments(counts, term, own, other)[:, :size, :size]
    # A few rows at a time, or the shares would take rows x columns x k.
    return jax.lax.map(
        lambda row: term(row[0][None], row[1][None], other[None])[0], (counts, own), batch_size=32
    )


def normalise(weights: Float[Array, "rows columns"], axis: int = 1) -> Float[Array, "rows columns"]:
    """Scale to sum to one along `axis`."""
    return weights / weights.sum(axis, keepdims=True)
