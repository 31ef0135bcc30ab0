"""The debiasing directions m_k: a sparse approximate inverse of the information."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.kernels.corpus import einsum
from stmjax.solvers import SolverInfo, admm, soft_threshold
from stmjax.solvers.admm import Split

_SCALE = 1.0
_STEP = 1.0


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

    eigenvalues, basis = jnp.linalg.eigh(fisher)
    kept = eigenvalues > 10 * jnp.finfo(fisher.dtype).eps * size**0.5 * eigenvalues[-1]
    eigenvalues = jnp.where(kept, eigenvalues, 1)
    # ADMM is quickest when the eigenvalues lie on both sides of one.
    unit = _SCALE * jnp.exp(
        jnp.log(eigenvalues).sum() / jnp.maximum(kept.sum(dtype=fisher.dtype), 1)
    )
    eigenvalues = jnp.where(kept, eigenvalues / unit, 0)

    def with_eigenvalues(values: Array) -> Array:
        return einsum("ik,jk->ij", basis * values, basis)

    matrix = fisher / unit
    inverse = with_eigenvalues(kept / jnp.where(kept, eigenvalues, 1))
    resolvent = with_eigenvalues(1 / (1 + eigenvalues**2))
    crossed = with_eigenvalues(eigenvalues / (1 + eigenvalues**2))

    def times(matrix: Array, vector: Array) -> Array:
        return einsum("j,jk->k", vector, matrix)

    def solve(target: Array, bound: Array) -> tuple[Array, SolverInfo]:
        exact = times(inverse, target)
        slack = bound - abs(times(matrix, exact) - target).max()
        step_size = _STEP * bound

        def onto_graph(pair: Array) -> Array:
            direction = times(resolvent, pair[0]) + times(crossed, pair[1])
            return jnp.stack([direction, times(matrix, direction)])

        def shrink_and_clip(pair: Array) -> Array:
            image = jnp.clip(pair[1], target - bound, target + bound)
            return jnp.stack([soft_threshold(pair[0], step_size), image])

        def repair(direction: Array) -> tuple[Array, Array]:
            """Move just far enough towards the least-squares solution to be feasible."""
            excess = jnp.maximum(abs(times(matrix, direction) - target).max() - bound, 0)
            share = jnp.where(slack > 0, excess / (excess + slack), 0)
            return direction + share * (exact - direction), jnp.where(slack > 0, 0, excess)

        def gap(state: Split) -> Array:
            direction, excess = repair(state.primal[0])
            dual = state.dual[1] / jnp.maximum(abs(times(matrix, state.dual[1])).max(), step_size)
            lower = -(dual * target).sum() - bound * abs(dual).sum()
            norm = abs(direction).sum()
            return jnp.maximum((norm - lower) / jnp.where(norm > 0, norm, 1), excess / bound)

        start = jnp.zeros((2, size), fisher.dtype)
        state, info = admm(onto_graph, shrink_and_clip, gap, start, tol=tol, max_iter=max_iter)
        return repair(state.primal[0])[0] / unit, info

    bounds = jnp.broadcast_to(jnp.asarray(bound, fisher.dtype), len(targets))
    return jax.vmap(solve)(jnp.asarray(targets, fisher.dtype), bounds)
