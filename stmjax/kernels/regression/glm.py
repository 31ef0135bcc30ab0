"""The lasso for generalised linear models whose coefficients sum to zero.

Each Newton step replaces the loss by its quadratic model, solves that exactly for the unpenalised
columns, and leaves a small lasso for accelerated proximal gradient. So the data are read only a few
times for each penalty, however badly the columns are conditioned.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from stmjax.kernels.backend import einsum
from stmjax.kernels.regression.families import Family, get_family, map_outputs, weighted_gram
from stmjax.solvers import (
    Optimality,
    SolverInfo,
    implicit,
    iterate,
    proximal_gradient,
    zero_sum_threshold,
)

_INNER_STEPS = 5_000


class GLMParams(NamedTuple):
    """A fitted model. For a response with several outputs, each field has a leading axis of them.

    Attributes
    ----------
    coef
        The penalised coefficients, which sum to zero.
    intercept
    free
        The coefficients of the unpenalised columns.

    Examples
    --------
    >>> params = GLMParams(jnp.array([1.0, -1.0]), jnp.array(0.5), jnp.zeros(0))
    >>> params.predictor(jnp.array([[3.0, 1.0]])).tolist()
    [2.5]
    """

    coef: Float[Array, "... k"]
    intercept: Float[Array, "..."]
    free: Float[Array, "... free"]

    def predictor(self, x: Array, free: Array | None = None) -> Array:
        """The linear predictor for each row of `x`."""
        value = einsum("ik,...k->i...", x, self.coef) + self.intercept
        return value if free is None else value + einsum("ik,...k->i...", free, self.free)

    def stack(self) -> Float[Array, "outputs columns"]:
        """One row an output: coefficients, free coefficients, intercept."""
        row = jnp.concatenate([self.coef, self.free, jnp.asarray(self.intercept)[..., None]], -1)
        return jnp.atleast_2d(row)


class RegressionData(NamedTuple):
    """A regression's data, in the one form that the solvers read."""

    x: Float[Array, "*draws rows k"]
    free: Float[Array, "rows free"]  # the last column is the intercept's
    y: Float[Array, "rows outputs"]
    weights: Float[Array, " rows"]
    log_exposure: Float[Array, "rows 1"]

    @property
    def design(self) -> Float[Array, "rows columns"]:
        """The columns in the order of `GLMParams.stack`, less what the constraint cancels."""
        return jnp.concatenate([self.x - self.x.mean(-1, keepdims=True), self.free], -1)

    def predictor(self, stacked: Float[Array, "outputs columns"]) -> Array:
        """The linear predictor, exposure included."""
        coef, free = jnp.split(stacked, [self.x.shape[-1]], -1)
        fixed = einsum("ik,ck->ic", self.free, free) + self.log_exposure
        return einsum("...k,ck->...c", self.x, coef) + fixed


def regression_data(
    x: ArrayLike,
    y: ArrayLike,
    free: ArrayLike | None,
    weights: ArrayLike | None,
    offset: ArrayLike | None,
) -> RegressionData:
    """Fill in what was left out, and give everything the floating type of `x`."""
    x = jnp.asarray(x, jnp.result_type(x, float))
    ones = jnp.ones((x.shape[-2], 1), x.dtype)
    return RegressionData(
        x,
        ones if free is None else jnp.concatenate([jnp.asarray(free, x.dtype), ones], -1),
        jnp.asarray(y, x.dtype).reshape(len(ones), -1),
        ones[:, 0] if weights is None else jnp.asarray(weights, x.dtype),
        0 * ones if offset is None else jnp.asarray(offset, x.dtype)[:, None],
    )


def unstack(stacked: Float[Array, "... outputs columns"], k: int, y: ArrayLike) -> GLMParams:
    """Undo `GLMParams.stack`; a response of one dimension gets no axis of outputs."""
    if jnp.ndim(y) == 1:
        stacked = stacked[..., 0, :]
    return GLMParams(stacked[..., :k], stacked[..., -1], stacked[..., k:-1])


class _Model(NamedTuple):
    """A point, and the loss's quadratic model there."""

    stacked: Float[Array, "outputs columns"]
    loss: Float[Array, ""]
    gradient: Float[Array, "outputs columns"]
    hessian: Float[Array, "outputs columns outputs columns"]


def _minimise_model(model: _Model, k: int, alpha: Array, tol: Array) -> Array:
    """The minimum of the quadratic model plus the penalty."""
    coef, free = jnp.split(model.stacked, [k], -1)
    precision = jnp.finfo(coef.dtype)
    among_coef = model.hessian[:, :k, :, :k].reshape(coef.size, coef.size)
    between = model.hessian[:, k:, :, :k].reshape(free.size, coef.size)
    among_free = model.hessian[:, k:, :, k:].reshape(free.size, free.size)

    # Damping moves no fixed point, and lets free columns be redundant, as the classes' are.
    damping = jnp.diag(precision.eps**0.6 * jnp.diag(among_free) + precision.tiny**0.5)
    right = jnp.column_stack([between, model.gradient[:, k:].ravel()])
    solved = jax.scipy.linalg.solve(among_free + damping, right, assume_a="pos")
    explained = einsum("fj,fl->jl", between, solved)
    hessian = among_coef - explained[:, :-1]
    gradient = model.gradient[:, :k].ravel() - explained[:, -1]

    # The fourth root of the sum of fourth powers bounds the largest eigenvalue, and tightly.
    size = abs(among_coef).max() + precision.tiny**0.5
    square = einsum("ij,jk->ik", hessian / size, hessian / size)
    lipschitz = size * jnp.maximum((square**2).sum() ** 0.25, precision.eps**0.5)

    def model_gradient(point: Array) -> Array:
        return (gradient + einsum("ij,j->i", hessian, (point - coef).ravel())).reshape(coef.shape)

    new, _ = proximal_gradient(
        model_gradient,
        lambda point, step_size: zero_sum_threshold(point, step_size * alpha),
        coef,
        step_size=1 / lipschitz,
        tol=tol,
        max_iter=_INNER_STEPS,
    )
    change = solved[:, -1] + einsum("fj,j->f", solved[:, :-1], (new - coef).ravel())
    return jnp.concatenate([new, free - change.reshape(free.shape)], -1)


def _violation(coef: Array, gradient: Array, alpha: Array) -> Array:
    """How far the gradient is, under the best multiplier, from a subgradient of the penalty."""
    lowest = gradient + jnp.where(coef > 0, alpha, -alpha)
    highest = gradient + jnp.where(coef < 0, -alpha, alpha)
    return (lowest.max(-1) - highest.min(-1)).max() / 2


def _follow_path(
    data: RegressionData, family: Family, alphas: Array, tol: float | None, max_iter: int
) -> tuple[Float[Array, "alphas outputs columns"], SolverInfo]:
    """Follow the penalties in order; each starts from the last one's point and quadratic model."""
    design, y, k = data.design, data.y, data.x.shape[1]
    weights = (data.weights / data.weights.sum())[:, None]
    precision = jnp.finfo(design.dtype)
    tol = precision.eps**0.7 if tol is None else tol

    # Gradients are measured against their size at zero, so that units do not matter.
    spread = (weights * abs(family.residual(0 * y, y))).sum() / y.shape[1]
    units = spread * (weights * abs(design)).sum(0) + precision.tiny**0.5
    coef_unit = units[:k].max()

    def hessian_at(predictor: Array) -> Array:
        curvature = map_outputs(family.curvature(predictor, y), y.shape[1])
        return weighted_gram(design, weights * curvature)

    constant_hessian = hessian_at(y) if family.quadratic else None

    def expand(stacked: Array) -> tuple[_Model, Array]:
        # A row without weight must not overflow the sums.
        predictor = jnp.where(
            weights > 0, einsum("ik,ck->ic", design, stacked) + data.log_exposure, 0
        )
        losses = weights * family.loss(predictor, y)
        gradient = -einsum("ic,ik->ck", weights * family.residual(predictor, y), design)
        hessian = hessian_at(predictor) if constant_hessian is None else constant_hessian
        rounding = 30 * precision.eps * (abs(losses).sum() + spread)
        return _Model(stacked, losses.sum(), gradient, hessian), rounding

    def solve(model: _Model, alpha: Array) -> tuple[_Model, tuple[Array, SolverInfo]]:
        def objective(model: _Model) -> Array:
            return model.loss + alpha * abs(model.stacked[:, :k]).sum()

        def step(state: tuple[_Model, Array]) -> tuple[tuple[_Model, Array], Array]:
            old, length = state
            target = _minimise_model(old, k, alpha, tol * coef_unit / 4)
            new, rounding = expand(length * target + (1 - length) * old.stacked)
            better = family.quadratic | (objective(new) <= objective(old) + rounding)
            better &= jnp.isfinite(new.loss)
            model = jax.tree.map(lambda a, b: jnp.where(better, a, b), new, old)
            residual = jnp.maximum(
                _violation(model.stacked[:, :k], model.gradient[:, :k], alpha) / coef_unit,
                (abs(model.gradient) / units)[:, k:].max(),
            )
            started = jnp.isfinite(old.loss)
            residual = jnp.where(better | started, residual, jnp.nan)
            return (model, jnp.where(better, 1, length / 4)), residual

        (model, _), info = iterate(step, (model, jnp.ones_like(alpha)), tol=tol, max_iter=max_iter)
        return model, (model.stacked, info)

    # This placeholder's minimum is zero, where the first step builds the first real model.
    zero = jnp.zeros((y.shape[1], design.shape[1]), design.dtype)
    start = _Model(
        zero, jnp.full((), jnp.inf, zero.dtype), zero, jnp.zeros(2 * zero.shape, y.dtype)
    )
    return jax.lax.scan(solve, start, jnp.asarray(alphas, zero.dtype))[1]


def _optimality(
    path: Array, data: RegressionData, family: Family, alphas: Array, *_: Any
) -> Optimality:
    """With the signs held, the penalised gradient is level across the support, and zero beyond."""
    k = data.x.shape[1]
    signs = jnp.sign(path[..., :k])
    support = (signs != 0) | (jnp.asarray(alphas) == 0)[:, None, None]

    def conditions(
        point: Array, data: RegressionData, family: Family, alphas: Array, *_: Any
    ) -> Array:
        stacked, design = point.reshape(path.shape), data.design
        predictor = einsum("ik,ack->aic", design, stacked) + data.log_exposure
        predictor = jnp.where(jnp.isfinite(family.loss(predictor, data.y)), predictor, 0)
        residuals = data.weights[:, None] * family.residual(predictor, data.y)
        gradient = -einsum("aic,ik->ack", residuals, design) / data.weights.sum()
        pull = jnp.where(support, gradient[..., :k] + alphas[:, None, None] * signs, 0)
        # Measuring against one topic of the support removes the constraint's multiplier.
        level = jnp.take_along_axis(pull, support.argmax(-1, keepdims=True), -1)
        free = gradient[..., k:]
        if family.relative:  # one class's gradient follows from the rest; a level takes its place
            free = free.at[:, 0].set(stacked[..., k:].sum(1))
        parts = [jnp.where(support, pull - level, 0), free, stacked[..., :k].sum(-1, keepdims=True)]
        return jnp.concatenate(parts, -1).reshape(len(path), -1)

    moving = jnp.concatenate([support, jnp.ones_like(path[..., k:], bool)], -1)
    point, moving = path.reshape(len(path), -1), moving.reshape(len(path), -1)
    return Optimality(point, conditions, moving, value=lambda point, *_: point.reshape(path.shape))


_solve_path = implicit(_follow_path, _optimality)


def fit_glm(
    x: Float[ArrayLike, "rows k"],
    y: Float[ArrayLike, "rows *outputs"],
    *,
    alpha: ArrayLike,
    family: Family | str = "gaussian",
    free: Float[ArrayLike, "rows free"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    offset: Float[ArrayLike, " rows"] | None = None,
    tol: float | None = None,
    max_iter: int = 100,
) -> tuple[GLMParams, SolverInfo]:
    """Minimise the mean loss plus `alpha` times the l1 norm of coefficients that sum to zero.

    Parameters
    ----------
    x
        The covariates, such as log proportions. They are not standardised.
    y
        The response; for `"multinomial"`, one indicator column a class.
    alpha
        The penalty.
    family
        `"gaussian"` (half the squared error), `"binomial"`, `"multinomial"`, `"poisson"`, or a
        `Family`. Under `jit`, give a name as a static argument.
    free
        Columns outside the penalty and the constraint. An intercept is always added.
    weights
        The rows' weights in the mean.
    offset
        A known part of the linear predictor, such as the log of an exposure.
    tol
        The largest violation of the optimality conditions, relative to the gradient's scale. The
        default suits the floating type: about 1e-5 for float32 and 1e-11 for float64.
    max_iter
        The most Newton steps.

    Returns
    -------
    params : GLMParams
    info : SolverInfo

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (200, 4))
    >>> params, info = fit_glm(x, 1 + x[:, 0] - x[:, 1], alpha=0.01)
    >>> [round(value, 1) for value in params.coef.tolist()], bool(info.converged)
    ([1.0, -1.0, 0.0, 0.0], True)
    """
    data = regression_data(x, y, free, weights, offset)
    path = _solve_path(data, get_family(family), jnp.asarray(alpha)[None], tol, max_iter)
    stacked, info = jax.tree.map(lambda leaf: leaf[0], path)
    return unstack(stacked, data.x.shape[1], y), info


def fit_glm_path(
    x: Float[ArrayLike, "rows k"],
    y: Float[ArrayLike, "rows *outputs"],
    *,
    alphas: Float[Array, " alphas"],
    family: Family | str = "gaussian",
    free: Float[ArrayLike, "rows free"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    offset: Float[ArrayLike, " rows"] | None = None,
    tol: float | None = None,
    max_iter: int = 100,
) -> tuple[GLMParams, SolverInfo]:
    """`fit_glm` at each of `alphas`, best in falling order, each fit starting from the last.

    Returns
    -------
    params : GLMParams
    info : SolverInfo
        Both with a leading axis of penalties.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (200, 4))
    >>> path, _ = fit_glm_path(x, x[:, 0] - x[:, 1], alphas=jnp.array([9.0, 0.1]))
    >>> (path.coef != 0).sum(1).tolist()
    [0, 2]
    """
    data = regression_data(x, y, free, weights, offset)
    stacked, info = _solve_path(data, get_family(family), alphas, tol, max_iter)
    return unstack(stacked, data.x.shape[1], y), info


def cross_validate_glm(
    x: Float[ArrayLike, "rows k"],
    y: Float[ArrayLike, "rows *outputs"],
    held_out: Bool[ArrayLike, "folds rows"],
    *,
    alphas: Float[Array, " alphas"],
    family: Family | str = "gaussian",
    free: Float[ArrayLike, "rows free"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    offset: Float[ArrayLike, " rows"] | None = None,
    tol: float | None = None,
    max_iter: int = 100,
) -> tuple[tuple[GLMParams, Float[Array, "folds alphas"]], SolverInfo]:
    """`fit_glm_path` without each fold's `held_out` rows, all folds at once.

    Returns
    -------
    (params, losses)
        The paths, and the weighted sum of the held-out rows' losses. A fold that holds out nothing
        gives the path on all the rows.
    info : SolverInfo
        All with leading axes of folds and penalties.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (200, 4))
    >>> held_out = jnp.arange(200) % 5 == jnp.arange(5)[:, None]
    >>> alphas = jnp.array([9.0, 0.1])
    >>> (_, losses), _ = cross_validate_glm(x, x[:, 0] - x[:, 1], held_out, alphas=alphas)
    >>> int(losses.sum(0).argmin())
    1
    """
    data, family = regression_data(x, y, free, weights, offset), get_family(family)

    def fold(held_out: Array) -> tuple[Array, Array, SolverInfo]:
        training = data._replace(weights=jnp.where(held_out, 0, data.weights))
        path, info = _solve_path(training, family, alphas, tol, max_iter)

        def loss(stacked: Array) -> Array:
            losses = family.loss(data.predictor(stacked), data.y).sum(1)
            return jnp.where(held_out, data.weights * losses, 0).sum()

        return path, jax.lax.map(loss, path), info

    held_out = jnp.asarray(held_out)
    if len(held_out) == 1:  # batched loops take longer to compile
        paths, losses, info = jax.tree.map(lambda leaf: leaf[None], fold(held_out[0]))
    else:
        paths, losses, info = jax.vmap(fold)(held_out)
    return (unstack(paths, data.x.shape[1], y), losses), info
