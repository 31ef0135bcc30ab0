"""The one loop over tiles, which keeps a sum over many rows within a cache or a device's memory."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from stmjax.kernels.backend import add_to_rows


def cut_tiles(array: Array, tile: int, fill: float = 0) -> Array:
    """Group the rows into tiles, of which the last is padded with `fill`."""
    tile = min(tile, len(array))
    widths = [(0, -len(array) % tile)] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, widths, constant_values=fill).reshape(-1, tile, *array.shape[1:])


def sum_tiles(
    term: Callable[..., tuple[Any, Any]], *tiles: Array, n_rows: int | None = None
) -> tuple[Any, Any]:
    """Add up the first result of `term(*tile)` over the tiles, and join the rows of its second.

    With `n_rows`, the sums are by row: the first of `tiles` says which row each part belongs to.
    """

    def zeros(part: jax.ShapeDtypeStruct) -> Array:
        return jnp.zeros(part.shape if n_rows is None else (n_rows, *part.shape[1:]), part.dtype)

    def add_tile(totals: Any, tile: tuple[Array, ...]) -> tuple[Any, Any]:
        def add(total: Array, part: Array) -> Array:
            return total + part if n_rows is None else add_to_rows(total, tile[0], part)

        parts, by_row = term(*tile)
        return jax.tree.map(add, totals, parts), by_row

    shapes = jax.eval_shape(term, *(jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in tiles))[0]
    totals, stacked = jax.lax.scan(add_tile, jax.tree.map(zeros, shapes), tiles)
    return totals, jax.tree.map(lambda rows: jax.lax.collapse(rows, 0, 2), stacked)
