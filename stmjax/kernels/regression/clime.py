"""The debiasing directions m_k: a sparse approximate inverse of the information."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.kernels.backend import einsum
from stmjax.solvers import Optimality, SolverInfo, admm, implicit, soft_threshold
from stmjax.solvers.admm import Split


def solve_clime(
    fisher: Float[Array, "k k"],
    *,
    bound: ArrayLike,
    targets: Float[Array, "rows k"] | None = None,
    tol: float = 1e-3,
    max_iter: int = 20_000,
) -> tuple[Float[Array, "rows k"], SolverInfo]:
    """For each target t, minimise the l1 norm of m subject to `|fisher @ m - t| <= bound`.

    This is the paper's (4.2), for all k at once.

    Parameters
    ----------
    fisher
        The information: symmetric, positive semi-definite, and possibly singular.
    bound
        A positive number, or one for each target.
    targets
        By default the rows of the projection `I - 11'/k`, which suit coefficients that sum to zero.
    tol
        The largest relative duality gap, and the largest violation relative to the bound. Where the
        least-squares solution lies within the bound, the result is feasible whatever the tolerance.
    max_iter
        The most ADMM steps.

    Returns
    -------
    directions
        Row k is m_k.
    info : SolverInfo
        With an entry for each row. An infeasible programme does not converge.

    Examples
    --------
    >>> directions, _ = solve_clime(2 * jnp.eye(3), bound=0.1, targets=jnp.eye(3))
    >>> [round(value, 2) for value in directions[0].tolist()]
    [0.45, 0.0, 0.0]
    """
    fisher = jnp.asarray(fisher)
    size = len(fisher)
    if targets is None:
        targets = jnp.eye(size, dtype=fisher.dtype) - 1 / size
    bounds = jnp.broadcast_to(jnp.asarray(bound, fisher.dtype), len(targets))
    programmes = fisher, jnp.asarray(targets, fisher.dtype), bounds, tol, max_iter
    return implicit(lambda *given: _solve(*given)[:2], _optimality)(*programmes)


def _optimality(
    directions: Array, fisher: Array, targets: Array, bounds: Array, tol: Array, max_iter: Array
) -> Optimality:
    """At the optimal vertex, the binding constraints fix the entries that are not zero."""
    # A direction that is nearly optimal may still lie on another face, so look more closely.
    programmes = jax.lax.stop_gradient((fisher, targets, bounds))
    vertex, _, state = _solve(*programmes, jnp.finfo(fisher.dtype).eps ** 0.65, 5 * max_iter)
    sides = jnp.sign(state.dual[:, 1])

    def errors(directions: Array, fisher: Array, targets: Array, bounds: Array, *_: Array) -> Array:
        error = einsum("ij,rj->ri", fisher, directions) - targets
        return abs(sides) * error - sides * bounds[:, None]

    point = directions + jax.lax.stop_gradient(vertex - directions)
    return Optimality(point, errors, state.primal[:, 0] != 0, abs(sides)[..., None] * fisher)


def _solve(
    fisher: Array, targets: Array, bounds: Array, tol: ArrayLike, max_iter: ArrayLike
) -> tuple[Array, SolverInfo, Split]:
    size = len(fisher)
    # ADMM is quickest on a matrix with an even diagonal, and eigenvalues on both sides of one.
    precision = jnp.finfo(fisher.dtype)
    diagonal = jnp.diag(fisher) + precision.tiny**0.5
    scales = jnp.maximum(diagonal / diagonal.mean(), precision.eps**0.5) ** -0.5
    matrix = fisher * jnp.outer(scales, scales)
    eigenvalues, basis = jnp.linalg.eigh(matrix)
    kept = eigenvalues > 3 * precision.eps * size**0.5 * eigenvalues[-1]
    logs = jnp.log(jnp.where(kept, eigenvalues, 1))
    unit = 1.5 * jnp.exp(logs.sum() / jnp.maximum(kept.sum(dtype=fisher.dtype), 1))
    matrix, eigenvalues = matrix / unit, jnp.where(kept, eigenvalues / unit, 0)

    def with_eigenvalues(values: Array) -> Array:
        return einsum("ik,jk->ij", basis * values, basis)

    def times(matrix: Array, vector: Array) -> Array:
        return einsum("j,jk->k", vector, matrix)

    inverse = with_eigenvalues(kept / jnp.where(kept, eigenvalues, 1))
    resolvent = with_eigenvalues(1 / (1 + eigenvalues**2))
    crossed = with_eigenvalues(eigenvalues / (1 + eigenvalues**2))

    def solve(target: Array, bound: Array) -> tuple[Array, SolverInfo, Split]:
        """ADMM on the pair of a direction and its image, in the rescaled coordinates."""
        target, widths = target * scales, bound * scales

        def onto_graph(pair: Array, _: Array) -> Array:
            direction = times(resolvent, pair[0]) + times(crossed, pair[1])
            return jnp.stack([direction, times(matrix, direction)])

        def shrink_and_clip(pair: Array, step_size: Array) -> Array:
            image = jnp.clip(pair[1], target - widths, target + widths)
            return jnp.stack([soft_threshold(pair[0], step_size * scales), image])

        def usage(direction: Array) -> Array:
            """The largest error, as a share of the bound."""
            return (abs(times(matrix, direction) - target) / widths).max()

        exact = times(inverse, target)
        slack = 1 - usage(exact)

        def repair(direction: Array) -> tuple[Array, Array]:
            """A feasible point nearby, if least squares is feasible; and the violation left."""
            overshoot = soft_threshold(times(matrix, direction) - target, widths)
            direction -= jnp.where(slack > 0, times(inverse, overshoot), 0)
            excess = jnp.maximum(usage(direction) - 1, 0)
            share = jnp.where(slack > 0, excess / (excess + slack), 0)
            return direction + share * (exact - direction), jnp.where(slack > 0, 0, excess)

        def gap(state: Split) -> Array:
            direction, excess = repair(state.primal[0])
            dual = state.dual[1] / jnp.maximum(
                (abs(times(matrix, state.dual[1])) / scales).max(), 1
            )
            lower = -(dual * target + widths * abs(dual)).sum()
            norm = (scales * abs(direction)).sum()
            return jnp.maximum((norm - lower) / jnp.where(norm > 0, norm, 1), excess)

        maps, start = (onto_graph, shrink_and_clip), jnp.zeros((2, size), fisher.dtype)
        state, info = admm(*maps, gap, start, step_size=bound / 10, tol=tol, max_iter=max_iter)
        return repair(state.primal[0])[0] * scales / unit, info, state

    return jax.vmap(solve)(targets, bounds)
