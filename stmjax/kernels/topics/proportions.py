"""Each document's topic proportions under fixed topics."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from stmjax.kernels.corpus import Rows, likelihood_gradient, normalise, observed_information
from stmjax.kernels.topics.negative_binomial import DispersedTopics, SplitCounts, document_gradient
from stmjax.solvers import Optimality, SolverInfo, implicit, iterate

# EM steps, each far cheaper than a Newton step. Only with smoothing can they finish the job.
_WARM_UP, _SMOOTHED_STEPS = 20, 100


class _Climb(NamedTuple):
    proportions: Float[Array, "documents topics"]
    last_move: Float[Array, "documents topics"]
    last_direction: Float[Array, "documents topics"]
    tokens: Float[Array, "documents 1"]


class _Iterate(NamedTuple):
    proportions: Float[Array, "documents topics"]
    duals: Float[Array, "documents topics"]


def solve_scaled(matrices: Float[Array, "n k k"], sides: Float[Array, "n k m"]) -> Array:
    """Solve positive semi-definite systems whose diagonals span many orders of magnitude.

    Gauss-Jordan elimination, vectorised across the systems. JAX's batched LAPACK calls deadlock
    when every core makes one at once.
    """
    size = matrices.shape[1]
    scale = jax.lax.rsqrt(jnp.diagonal(matrices, axis1=1, axis2=2))[..., None]
    ridge = 30 * jnp.finfo(matrices.dtype).eps
    scaled = scale * matrices * scale.mT + ridge * jnp.eye(size, dtype=matrices.dtype)

    def eliminate(index: Array, tableau: Array) -> Array:
        row = tableau[index] / jnp.maximum(tableau[index, index], ridge)
        is_pivot = (jnp.arange(size) == index)[:, None, None]
        return jnp.where(is_pivot, row, tableau - tableau[:, index, None] * row)

    tableau = jnp.concatenate([scaled, scale * sides], axis=2).transpose(1, 2, 0)
    return scale * jax.lax.fori_loop(0, size, eliminate, tableau)[:, size:].transpose(2, 0, 1)


def fit_proportions(
    counts: Rows,
    topics: Float[Array, "topics words"],
    *,
    smoothing: ArrayLike = 0.0,
    tol: float | None = None,
    max_iter: int = 100,
) -> tuple[Float[Array, "documents topics"], SolverInfo]:
    """Maximise each document's multinomial likelihood over the simplex.

    EM steps lead, where they fall short, into a primal-dual interior-point method. A document stops
    moving once it has converged, so its result does not depend on its neighbours. The result is
    differentiable in the topics, the counts and the smoothing.

    Parameters
    ----------
    counts : array of shape (n_documents, n_words), or a packed corpus
    topics : array of shape (n_topics, n_words)
        Rows sum to one. Words with no mass in any topic are left out.
    smoothing : float, or positive array of shape (n_topics,)
        Tokens added to each topic's expected count: the mode under a Dirichlet(1 + smoothing)
        prior. At zero the result is the MLE, with exact zeros. Empty documents get equal shares.
    tol : float, optional
        Bound on the violation of the optimality conditions, per token. By default 1e-5 in float32
        and 1e-9 in float64.
    max_iter : int
        Most Newton steps.

    Examples
    --------
    >>> topics = jnp.array([[0.8, 0.2, 0.0], [0.0, 0.2, 0.8]])
    >>> proportions, info = fit_proportions(jnp.array([[6.0, 2.0, 2.0], [5.0, 1.0, 0.0]]), topics)
    >>> [[round(float(p), 3) for p in row] for row in proportions]
    [[0.75, 0.25], [1.0, 0.0]]
    """
    words = jnp.asarray(topics).T
    if tol is None:
        tol = 1e-9 if words.dtype == jnp.float64 else 1e-5
    return implicit(_solve, _optimality)(counts, words, smoothing, tol, max_iter)


def _added(smoothing: ArrayLike, n_topics: int) -> Array:
    return jnp.broadcast_to(smoothing, (n_topics,)).sum()


def _optimality(
    proportions: Array, counts: Rows, words: Array, smoothing: Array, *_: Array
) -> Optimality:
    """Every topic that is present gains as much from more weight as the document has tokens."""
    present, n_topics = proportions > 0, proportions.shape[1]

    def gains(proportions: Array, counts: Rows, words: Array, smoothing: Array, *_: Array) -> Array:
        gradient = likelihood_gradient(counts, proportions, words)[1]
        total = (proportions * gradient).sum(1, keepdims=True) + _added(smoothing, n_topics)
        return jnp.where(
            present, gradient + smoothing / jnp.where(present, proportions, 1) - total, 0
        )

    information = observed_information(counts, proportions, words)
    barrier = smoothing / jnp.where(present, proportions, 1) ** 2
    hessian = information + barrier[..., None] * jnp.eye(n_topics, dtype=words.dtype)
    moving = present & information.any((1, 2))[:, None]
    return Optimality(proportions, gains, moving, jnp.where(present[..., None], -hessian, 0))


def _climb(
    update: Callable[[Array], tuple[Array, Array]],
    start: Array,
    accelerate: ArrayLike,
    tol: ArrayLike,
    max_iter: ArrayLike,
    project: Callable[[Array], Array] = normalise,
) -> tuple[tuple[Array, Array], SolverInfo]:
    """Repeat an EM `update` in the logarithms. It also returns each document's tokens.

    With `accelerate`, each step is lengthened by the curvature along the last (Barzilai and
    Borwein, 1988), and some twenty converge. Without, the steps are only a start.
    """

    def step(state: _Climb) -> tuple[_Climb, Array]:
        proportions = state.proportions
        target, tokens = update(proportions)
        violation = jnp.where(accelerate, abs(target - proportions).max(1, keepdims=True), jnp.inf)
        direction = jnp.log(target / proportions)
        change = state.last_direction - direction
        along, squared = (
            (proportions * change * x).sum(1, keepdims=True) for x in (state.last_move, change)
        )
        length = jnp.where(accelerate & (along > 0), along / jnp.maximum(squared, 1e-30), 1)
        length = jnp.maximum(jnp.minimum(length, 1 / abs(direction).max(1, keepdims=True)), 1)
        moved = project(proportions * jnp.exp(length * direction))
        moved = jnp.where(violation > tol, moved, proportions)
        return _Climb(moved, jnp.log(moved / proportions), direction, tokens), violation.max()

    zeros = jnp.zeros_like(start)
    end, info = iterate(step, _Climb(start, zeros, zeros, zeros[:, :1]), tol=tol, max_iter=max_iter)
    return (end.proportions, end.tokens), info


def climb_proportions(
    counts: Rows, words: Float[Array, "words topics"], smoothing: ArrayLike, tol: ArrayLike
) -> tuple[tuple[Float[Array, "documents topics"], Float[Array, "documents 1"]], SolverInfo]:
    """The first stage of `fit_proportions`: return proportions, and each document's tokens."""
    smoothed = jnp.all(jnp.asarray(smoothing) > 0)
    # Newton's last step lands far inside the tolerance. These would stop just inside it.
    tol = jnp.maximum(tol / 100, 3 * jnp.finfo(words.dtype).eps)

    def update(proportions: Array) -> tuple[Array, Array]:
        expected = proportions * likelihood_gradient(counts, proportions, words)[1]
        target = normalise(expected + jnp.where(smoothed, smoothing, 1e-6))
        return target, expected.sum(1, keepdims=True)

    even = jnp.full((counts.shape[0], words.shape[1]), 1 / words.shape[1], words.dtype)
    return _climb(update, even, smoothed, tol, jnp.where(smoothed, _SMOOTHED_STEPS, _WARM_UP))


def fit_dispersed_proportions(
    counts: SplitCounts,
    topics: DispersedTopics,
    smoothing: Float[Array, " topics"],
    *,
    tol: float = 1e-6,
    max_iter: int = 300,
) -> tuple[tuple[Float[Array, "documents topics"], Float[Array, "documents 1"]], SolverInfo]:
    """Maximise each document's overdispersed likelihood, with tokens added to its topics.

    Returns the proportions, and the number of independent tokens that would say as much as the
    document does. `smoothing` must be positive.
    """

    def update(weights: Array) -> tuple[Array, Array]:
        observed, expected = document_gradient(counts, weights, topics)[1]
        size = weights.sum(1, keepdims=True)
        target = (weights * observed + smoothing) / (expected + smoothing.sum() / size)
        return target, (weights * expected).sum(1, keepdims=True) / size

    even = jnp.full((len(counts.lengths), len(smoothing)), 1 / len(smoothing), topics.rare.dtype)
    (weights, tokens), info = _climb(update, even, True, tol, max_iter, project=lambda x: x)
    return (normalise(weights), tokens), info


def _solve(
    counts: Rows, words: Array, smoothing: Array, tol: Array, max_iter: Array
) -> tuple[Array, SolverInfo]:
    n_topics = words.shape[1]
    (start, tokens), climb = climb_proportions(counts, words, smoothing, tol)
    total = jnp.where(tokens > 0, tokens + _added(smoothing, n_topics), 1)
    barrier = smoothing / total  # smoothing is a logarithmic barrier that is never lowered

    def step(state: _Iterate) -> tuple[_Iterate, Array]:
        proportions, duals = state
        # Without the constraint, this objective's optimum still sums to one.
        slack = 1 - likelihood_gradient(counts, proportions, words)[1] / total
        error = jnp.where(
            barrier > 0, proportions * slack - barrier, jnp.minimum(proportions, slack)
        )
        violation = jnp.where(tokens > 0, abs(error).max(1, keepdims=True), 0)
        gap = (proportions * duals).mean(1, keepdims=True)
        target = jnp.maximum(barrier, jnp.clip(violation, 0.01, 0.2) * gap)
        hessian = observed_information(counts, proportions, words) / total[..., None]
        hessian += (duals / proportions)[..., None] * jnp.eye(n_topics, dtype=words.dtype)
        move = solve_scaled(hessian, (target / proportions - slack)[..., None])[..., 0]
        dual_move = (target - duals * move) / proportions - duals
        new = _Iterate(_stay_positive(proportions, move), _stay_positive(duals, dual_move))
        moving = violation > tol
        return jax.tree.map(lambda a, b: jnp.where(moving, a, b), new, state), violation.max()

    # An interior-point method crawls along the boundary, so start clear of it.
    start = jnp.where(barrier > 0, start, normalise(start + 0.01 / n_topics))
    duals = jnp.where(barrier > 0, barrier, 0.002 / n_topics) / start
    max_iter = jnp.where(climb.converged, 0, max_iter)
    (proportions, duals), info = iterate(step, _Iterate(start, duals), tol=tol, max_iter=max_iter)
    residual = jnp.where(climb.converged, climb.residual, info.residual)
    info = SolverInfo(climb.converged | info.converged, info.n_iter, residual)
    absent: Bool[Array, "documents topics"] = (barrier == 0) & (proportions < duals)
    return normalise(jnp.where(tokens > 0, jnp.where(absent, 0, proportions), 1)), info


def _stay_positive(values: Array, move: Array) -> Array:
    """Take as much of each row's move as leaves a hundredth of every entry."""
    steepest = (-move / values).max(1, keepdims=True)
    return values + move * (0.99 / jnp.maximum(steepest, 0.99))


def proportion_covariance(
    counts: Rows,
    topics: Float[Array, "topics words"],
    proportions: Float[Array, "documents topics"],
) -> Float[Array, "documents topics topics"]:
    """The asymptotic covariance of each document's MLE; zero for the topics that it lacks.

    On the support it is the inverse of the observed information, less `ww' / N` for the constraint.

    Examples
    --------
    >>> counts, even = jnp.array([[50.0, 50.0]]), jnp.array([[0.5, 0.5]])
    >>> round(float(proportion_covariance(counts, jnp.eye(2), even)[0, 0, 0]), 4)  # p(1 - p) / N
    0.0025
    """
    information = observed_information(counts, proportions, jnp.asarray(topics).T)
    outer = proportions[:, :, None] * proportions[:, None, :]
    tokens = (information * outer).sum((1, 2), keepdims=True)
    present = (proportions > 0) & (jnp.diagonal(information, axis1=1, axis2=2) > 0)
    support = present[:, :, None] & present[:, None, :]
    identity = jnp.broadcast_to(jnp.eye(len(topics), dtype=outer.dtype), outer.shape)
    inverse = solve_scaled(jnp.where(support, information, identity), identity)
    return jnp.where(support, inverse - outer / jnp.where(tokens > 0, tokens, 1), 0)
