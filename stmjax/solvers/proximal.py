"""Proximal maps, and accelerated proximal gradient."""

from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.solvers.loop import SolverInfo, iterate


def soft_threshold(point: Float[Array, "..."], threshold: ArrayLike) -> Float[Array, "..."]:
    """The proximal map of `threshold` times the l1 norm.

    Examples
    --------
    >>> soft_threshold(jnp.array([3.0, -0.5, -2.0]), 1.0).tolist()
    [2.0, 0.0, -1.0]
    """
    return point - jnp.clip(point, -jnp.asarray(threshold), threshold)


def zero_sum_threshold(point: Float[Array, "... k"], threshold: ArrayLike) -> Float[Array, "... k"]:
    """The proximal map of `threshold` times the l1 norm, among vectors that sum to zero.

    It is `soft_threshold(point - shift, threshold)` for the one shift that makes the sum zero:
    centring after thresholding would fill in the zeros. The sum is piecewise linear in the shift,
    so the knots on either side of its root fix the support, and the support fixes the shift.

    Examples
    --------
    >>> zero_sum_threshold(jnp.array([4.0, 0.5, -2.0]), 1.0).tolist()
    [2.0, 0.0, -2.0]
    """
    # Trying every knot is quadratic in k, yet quicker to compile and to run than a sort.
    knots = jnp.concatenate([point - threshold, point + threshold], -1)
    sums = soft_threshold(point[..., None, :] - knots[..., None], threshold).sum(-1)
    below = jnp.where(sums >= 0, knots, knots.min(-1, keepdims=True)).max(-1, keepdims=True)
    above = jnp.where(sums <= 0, knots, knots.max(-1, keepdims=True)).min(-1, keepdims=True)
    distance = point - (below + above) / 2

    support = abs(distance) >= threshold
    shrunk = jnp.where(support, point - threshold * jnp.sign(distance), 0)
    size = support.sum(-1, keepdims=True, dtype=point.dtype)
    return jnp.where(support, shrunk - shrunk.sum(-1, keepdims=True) / jnp.maximum(size, 1), 0)


def proximal_gradient(
    gradient: Callable[[Array], Array],
    prox: Callable[[Array, ArrayLike], Array],
    start: Float[Array, "..."],
    *,
    step_size: ArrayLike,
    tol: ArrayLike,
    max_iter: ArrayLike,
) -> tuple[Float[Array, "..."], SolverInfo]:
    """Minimise a smooth function plus a simple one, by FISTA with adaptive restarts.

    Parameters
    ----------
    gradient
        The smooth function's gradient.
    prox
        `prox(point, step_size)` is the simple function's proximal map.
    start
    step_size
        At most one over the gradient's Lipschitz constant.
    tol, max_iter
        The residual is the largest entry of the proximal gradient, which is zero at a minimum.

    Examples
    --------
    >>> target = jnp.array([3.0, 0.5])
    >>> solution, _ = proximal_gradient(
    ...     lambda x: x - target, soft_threshold, jnp.zeros(2), step_size=1.0, tol=1e-6, max_iter=9
    ... )
    >>> solution.tolist()
    [2.0, 0.0]
    """

    def step(state: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        point, ahead, age = state
        new = prox(ahead - step_size * gradient(ahead), step_size)
        # Momentum that points uphill is dropped (O'Donoghue and Candes, 2015).
        age = jnp.where(((ahead - new) * (new - point)).sum() > 0, 0, age + 1)
        residual = abs(new - ahead).max() / step_size
        return (new, new + age / (age + 3) * (new - point), age), residual

    state = (start, start, jnp.zeros((), start.dtype))
    (solution, _, _), info = iterate(step, state, tol=tol, max_iter=max_iter)
    return solution, info
