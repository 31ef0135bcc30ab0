"""The one rule that differentiates every solver.

A solution keeps its optimality conditions `F(point, *arguments) = 0` as the arguments move, so its
derivative solves `dF/dpoint @ dpoint = -dF/darguments`. No iterate is stored or differentiated, and
none of this is even traced until a derivative is asked for.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero, zero_from_primal
from jaxtyping import Array, ArrayLike, Bool, Float

from stmjax.solvers.loop import SolverInfo

Solver = Callable[..., tuple[Any, SolverInfo]]


class Optimality(NamedTuple):
    """The smooth equations that hold near a solution, for a batch of independent problems.

    Attributes
    ----------
    point
        The solution, one row a problem.
    conditions
        `conditions(point, *arguments)` has one row a problem, and stays constant along the
        solutions. Some of its columns may be redundant, or zero.
    moving
        False for the unknowns that a constraint or a penalty holds in place.
    jacobian
        Of each problem's conditions in its own unknowns, if there is a quicker way to it than
        automatic differentiation.
    value
        `value(point, *arguments)` is what the solver returns, if that is not `point` itself.

    Examples
    --------
    >>> Optimality(jnp.array([[2.0]]), lambda root, square: root**2 - square).moving
    True
    """

    point: Float[Array, "problems unknowns"]
    conditions: Callable[..., Float[Array, "problems equations"]]
    moving: Bool[ArrayLike, "problems unknowns"] = True
    jacobian: Float[Array, "problems equations unknowns"] | None = None
    value: Callable[..., Any] = lambda point, *_: point


def implicit(solve: Solver, optimality: Callable[..., Optimality]) -> Solver:
    """Give a solver forward and reverse derivatives, by the implicit function theorem.

    Parameters
    ----------
    solve
        Maps pytrees of arrays, by position, to `(value, info)`. It must not close over traced
        arrays: pass those as arguments too.
    optimality
        Maps `(value, *arguments)` to an `Optimality`.

    Returns
    -------
    callable
        `solve`, differentiable in every floating argument. `info` counts as constant.

    Examples
    --------
    >>> from stmjax.solvers import iterate
    >>> def heron(square):
    ...     def step(root):
    ...         return (root + square / root) / 2, abs(root**2 - square).max()
    ...     return iterate(step, jnp.ones((1, 1)), tol=1e-6, max_iter=20)
    >>> sqrt = implicit(heron, lambda root, _: Optimality(root, lambda x, square: x**2 - square))
    >>> round(float(jax.grad(lambda square: sqrt(square)[0].sum())(4.0)), 4)
    0.25
    """
    solver = jax.custom_jvp(lambda *arguments: solve(*arguments))

    def rule(arguments: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        value, info = solver(*arguments)
        system = optimality(value, *arguments)
        jacobian = _jacobian(system, arguments) if system.jacobian is None else system.jacobian
        moving = jnp.broadcast_to(system.moving, system.point.shape)
        inverse = _generalised_inverse(jnp.where(moving[:, None], jacobian, 0))

        drift = _push(system.conditions, (system.point, *arguments), (_held(system), *tangents))
        move = -jnp.einsum("pue,pe->pu", inverse, drift, precision="highest")
        change = _push(system.value, (system.point, *arguments), (move, *tangents))
        return (value, info), (change, zero_from_primal(info, symbolic_zeros=True))

    solver.defjvp(rule, symbolic_zeros=True)
    return solver


def _held(system: Optimality) -> SymbolicZero:
    return zero_from_primal(system.point, symbolic_zeros=True)


def _push(function: Callable[..., Any], arguments: tuple[Any, ...], tangents: Any) -> Any:
    """A directional derivative that spends nothing on the arguments that stay put."""
    leaves, structure = jax.tree.flatten(arguments)
    moves = {
        index: tangent
        for index, tangent in enumerate(jax.tree.leaves(tangents))
        if not isinstance(tangent, SymbolicZero) and tangent.dtype != jax.dtypes.float0
    }

    def restricted(moved: dict[int, Array]) -> Any:
        chosen = [moved.get(index, leaf) for index, leaf in enumerate(leaves)]
        return function(*jax.tree.unflatten(structure, chosen))

    return jax.jvp(restricted, ({index: leaves[index] for index in moves},), (moves,))[1]


def _jacobian(system: Optimality, arguments: tuple[Any, ...]) -> Array:
    """Problems are independent, so one pass moves the same unknown in all of them."""

    def column(unit: Array) -> Array:
        tangent = jnp.broadcast_to(unit, system.point.shape)
        return jax.jvp(lambda x: system.conditions(x, *arguments), (system.point,), (tangent,))[1]

    units = jnp.eye(system.point.shape[1], dtype=system.point.dtype)
    return jnp.moveaxis(jax.lax.map(column, units), 0, -1)


def _generalised_inverse(
    matrices: Float[Array, "problems equations unknowns"],
) -> Float[Array, "problems unknowns equations"]:
    """Matrices that solve each consistent system, with zero for what it leaves undetermined.

    Gauss-Jordan exchanges with complete pivoting, which reveals the rank. JAX's batched LAPACK
    calls can deadlock on a CPU.
    """
    _, n_equations, n_unknowns = matrices.shape
    negligible = 4 * n_unknowns * jnp.finfo(matrices.dtype).eps

    def balance(matrix: Array, axis: int) -> Array:
        largest = abs(jax.lax.stop_gradient(matrix)).max(axis, keepdims=True)
        return jax.lax.rsqrt(jnp.where(largest > 0, largest, 1))

    def invert(matrix: Array) -> Array:
        # Units must not decide which pivots count as zero.
        by_row, by_column = jnp.ones((), matrix.dtype), jnp.ones((), matrix.dtype)
        for _ in range(4):
            scaled = by_row * matrix * by_column
            by_row, by_column = by_row * balance(scaled, 1), by_column * balance(scaled, 0)

        def exchange(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
            table, pivots = state
            sizes = jnp.where(pivots.any(1, keepdims=True) | pivots.any(0), 0, abs(table))
            i, j = jnp.divmod(sizes.argmax(), n_unknowns)
            found = sizes[i, j] > negligible
            in_row, in_column = (jnp.arange(n_equations) == i)[:, None], jnp.arange(n_unknowns) == j
            row = jnp.where(in_column, 1, -table[i]) / jnp.where(found, table[i, j], 1)
            rest = jnp.where(in_column, 0, table) + table[:, j, None] * row
            new = jnp.where(found, jnp.where(in_row, row, rest), table)
            return new, pivots | (found & in_row & in_column)

        start = by_row * matrix * by_column, jnp.zeros(matrix.shape, bool)
        table, pivots = jax.lax.fori_loop(0, min(n_equations, n_unknowns), exchange, start)
        inverse = table[pivots.argmax(0)][:, pivots.argmax(1)]
        return jnp.where(
            pivots.any(0)[:, None] & pivots.any(1), by_column.T * inverse * by_row.T, 0
        )

    return jax.vmap(invert)(matrices)
