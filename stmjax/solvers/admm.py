"""The alternating direction method of multipliers."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.solvers.loop import SolverInfo, iterate

_RELAXATION = 1.8
_STEPS_PER_CHECK = 25


class Split(NamedTuple):
    """ADMM's state: the output of the second proximal map, and the scaled dual variable."""

    primal: Float[Array, "..."]
    dual: Float[Array, "..."]


def admm(
    first: Callable[[Array], Array],
    second: Callable[[Array], Array],
    residual: Callable[[Split], Array],
    start: Float[Array, "..."],
    *,
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> tuple[Split, SolverInfo]:
    """Minimise the sum of two convex functions, given their proximal maps.

    Parameters
    ----------
    first, second
        The proximal maps, with one step size.
    residual
        How far a state is from optimal. It is called every 25 steps.
    start
    tol, max_iter

    Examples
    --------
    The point of the unit box nearest to a target:

    >>> target = jnp.array([2.0, 0.5])
    >>> def optimality(state):
    ...     return abs(state.primal - target + state.dual).max()
    >>> maps = (lambda x: (x + target) / 2), (lambda x: x.clip(0, 1))
    >>> state, _ = admm(*maps, optimality, jnp.zeros(2), tol=1e-6, max_iter=100)
    >>> state.primal.round(4).tolist()
    [1.0, 0.5]
    """

    def advance(_: int, state: Split) -> Split:
        relaxed = state.primal + _RELAXATION * (first(state.primal - state.dual) - state.primal)
        primal = second(relaxed + state.dual)
        return Split(primal, relaxed + state.dual - primal)

    def step(state: Split) -> tuple[Split, Array]:
        state = jax.lax.fori_loop(0, _STEPS_PER_CHECK, advance, state)
        return state, residual(state)

    checks = -(-jnp.asarray(max_iter) // _STEPS_PER_CHECK)
    state, info = iterate(step, Split(start, jnp.zeros_like(start)), tol=tol, max_iter=checks)
    return state, info._replace(n_iter=info.n_iter * _STEPS_PER_CHECK)
