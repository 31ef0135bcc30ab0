"""The few operations whose best form depends on the device. No other kernel knows the device."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# Gathered rows that fill whole vector registers are a quarter faster, padding included.
_LANES = 8


def _cpu_only() -> bool:
    return jax.default_backend() == "cpu"


def einsum(subscripts: str, *operands: Any) -> Array:
    """`jnp.einsum` in the operands' full precision, which a GPU would otherwise round to TF32."""
    # A CPU never rounds, and from JAX 0.11 on takes a far slower path if it is told not to.
    return jnp.einsum(subscripts, *operands, precision=None if _cpu_only() else "highest")


def widen(factor: Float[Array, "rows k"]) -> Float[Array, "rows wider"]:
    """Add columns of zeros, up to a width whose rows are quick to gather."""
    return jnp.pad(factor, ((0, 0), (0, -factor.shape[1] % _LANES)))


def gather_rows(factor: Float[Array, "rows k"], index: Int[Array, "..."]) -> Array:
    """`factor[index]`, for indices that are known to be in range."""
    rows = factor.at[index].get(mode="promise_in_bounds")
    if _cpu_only() and index.ndim > 1 and 16 < factor.shape[1] < 40:
        # The clip changes nothing. It makes the copy of a row too long for LLVM to unroll into
        # scalar moves, which takes a third off the loop.
        largest = jnp.finfo(factor.dtype).max
        rows = jnp.clip(rows, -largest, largest)
    return rows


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


def add_to_rows(total: Array, rows: Int[Array, " parts"], parts: Array) -> Array:
    """Add parts to sorted rows, repeatably: a GPU adds to one place in no fixed order."""
    parts = parts if _cpu_only() else _sum_runs(rows, parts)
    return total.at[rows].add(parts, indices_are_sorted=True, mode="promise_in_bounds")
