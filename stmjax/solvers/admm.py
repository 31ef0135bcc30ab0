"""The alternating direction method of multipliers.

It runs in Peaceman-Rachford form with Halpern's anchoring and restarts, which on linear programmes
needs far fewer steps than the plain method, and it adapts its step size at each restart.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from stmjax.solvers.loop import SolverInfo, iterate

_SHORTEST_RUN = 50


class Split(NamedTuple):
    """ADMM's state. `dual` is a subgradient of the second function at `primal`."""

    primal: Float[Array, "..."]
    dual: Float[Array, "..."]
    step_size: Float[Array, ""]
    n_steps: Int[Array, ""]


def admm(
    first: Callable[[Array, Array], Array],
    second: Callable[[Array, Array], Array],
    residual: Callable[[Split], Array],
    start: Float[Array, "..."],
    *,
    step_size: ArrayLike,
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> tuple[Split, SolverInfo]:
    """Minimise the sum of two convex functions, given their proximal maps.

    Parameters
    ----------
    first, second
        The proximal maps, as functions of a point and a step size.
    residual
        How far a state is from optimal. It is called at each restart.
    start
    step_size
        A first guess at the size of the solution over the size of its dual.
    tol, max_iter

    Examples
    --------
    The point of the unit box nearest to a target:

    >>> target = jnp.array([2.0, 0.5])
    >>> def optimality(state):
    ...     return abs(state.primal - target + state.dual).max()
    >>> maps = (lambda x, t: (x + t * target) / (1 + t)), (lambda x, t: x.clip(0, 1))
    >>> state, _ = admm(*maps, optimality, jnp.zeros(2), step_size=1.0, tol=1e-6, max_iter=500)
    >>> state.primal.round(4).tolist()
    [1.0, 0.5]
    """

    def run(state: Split) -> tuple[Split, Array]:
        size = state.step_size
        anchor = state.primal + size * state.dual

        def advance(count: Array, points: tuple[Array, Array]) -> tuple[Array, Array]:
            point = points[0]
            primal = second(point, size)
            move = first(2 * primal - point, size) - primal
            pull = 1 / (count + 2).astype(point.dtype)
            return pull * anchor + (1 - pull) * (point + 2 * move), point + move

        # Runs lengthen, since an ill-conditioned problem gains little from short ones.
        length = jnp.minimum(
            jnp.maximum(state.n_steps // 5, _SHORTEST_RUN), max_iter - state.n_steps
        )
        _, point = jax.lax.fori_loop(jnp.zeros_like(length), length, advance, (anchor, anchor))
        primal = second(point, size)
        dual = (point - primal) / size

        # Balance the distances that the primal and the dual have travelled.
        moved = jnp.linalg.norm(primal - state.primal), size * jnp.linalg.norm(dual - state.dual)
        ratio = jnp.where((moved[0] > 0) & (moved[1] > 0), moved[0] / moved[1], 1)
        n_steps = (state.n_steps + length).astype(jnp.int32)
        state = Split(primal, dual, size * jnp.clip(ratio, 0.1, 10) ** 0.5, n_steps)
        return state, residual(state)

    def step(carry: tuple[Split, Array]) -> tuple[tuple[Split, Array], Array]:
        state, value = run(carry[0])
        # `iterate` counts runs, so the limit on steps ends it by another way.
        return (state, value), jnp.where(state.n_steps < max_iter, value, -jnp.inf)

    size = jnp.asarray(step_size, start.dtype)
    state = Split(start, jnp.zeros_like(start), size, jnp.zeros((), jnp.int32))
    (state, last), _ = iterate(step, (state, size), tol=tol, max_iter=max_iter)
    return state, SolverInfo(last <= tol, state.n_steps, last)
