"""From a penalised fit to an estimate that intervals can be centred on."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.kernels.backend import einsum
from stmjax.kernels.monte_carlo import chain_deviations
from stmjax.kernels.regression.families import Family, get_family, map_outputs, weighted_gram
from stmjax.kernels.regression.glm import GLMParams, RegressionData, regression_data, unstack
from stmjax.kernels.regression.score import Instruments, Score, calibrated_score, make_instruments
from stmjax.solvers import Optimality, SolverInfo, implicit, iterate


class Debiased(NamedTuple):
    """A debiased fit, and the parts of its covariance.

    Matrices are over the parameters in the order of `params.stack().ravel()`.

    Attributes
    ----------
    params : GLMParams
    std_errors : GLMParams
        From the sandwich and `topic_covariance`, without corrections for small samples.
    directions
        The inverse of the information that was used: row k is m_k, over the weights' sum.
    score : Score
        Each row's score and curvature, and the information, where the last step began.
    fitted
        Each row's mean response there, averaged over draws.
    model_covariance
        The covariance if the family's variance holds, with a dispersion of one.
    topic_covariance
        What the draws add by moving all documents together, as they do when the topics are
        uncertain. It is a difference of estimates, so its diagonal can be negative by chance.
    draw_shifts
        How far each of the draws' `chain_deviations` moves the estimate; none for a single draw.

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (50, 3))
    >>> fit, _ = debias_fully(x, x[:, 0] - x[:, 1])
    >>> fit.params.coef.shape, fit.directions.shape
    ((3,), (4, 4))
    """

    params: GLMParams
    std_errors: GLMParams
    directions: Float[Array, "parameters parameters"]
    score: Score
    fitted: Float[Array, "rows outputs"]
    model_covariance: Float[Array, "parameters parameters"]
    topic_covariance: Float[Array, "parameters parameters"]
    draw_shifts: Float[Array, "terms parameters"]


def _prepare(
    x: ArrayLike, y: ArrayLike, *others: ArrayLike | None
) -> tuple[RegressionData, Instruments]:
    x = jnp.asarray(x)
    data = regression_data(x[None] if x.ndim == 2 else x, y, *others)
    return data, make_instruments(data)


def _invert(information: Array, data: RegressionData, family: Family) -> Array:
    """The inverse on the parameters that meet the constraints, and zero off them."""
    k, n_outputs, dtype = data.x.shape[-1], data.y.shape[1], information.dtype
    is_coef = (jnp.arange(k + data.free.shape[1]) < k).astype(dtype)
    projection = jnp.kron(
        jnp.eye(n_outputs, dtype=dtype) - family.relative / n_outputs,
        jnp.eye(len(is_coef), dtype=dtype) - jnp.outer(is_coef, is_coef) / k,
    )
    outside = jnp.diag(information).mean() * (jnp.eye(len(projection), dtype=dtype) - projection)
    inside = einsum("ij,jk,kl->il", projection, information, projection)
    return jnp.linalg.solve(inside + outside, projection)


def _conclude(
    start: Array,
    estimate: Array,
    score: Score,
    directions: Array,
    data: RegressionData,
    instruments: Instruments,
    family: Family,
    y: ArrayLike,
    extrapolate: bool = False,
) -> Debiased:
    """Add the covariances to an estimate whose `score` was taken at `start`."""

    def evaluate(function: Callable[[Array], Array]) -> Array:
        if not extrapolate:
            return function(start)
        value, change = jax.jvp(function, (start,), (estimate.reshape(start.shape) - start,))
        return value + change

    def residuals(point: Array) -> Array:
        predictor = jnp.where(weights > 0, data.predictor(point), 0)
        return weights * family.residual(predictor, data.y)

    if extrapolate:
        rows = evaluate(lambda point: calibrated_score(point, data, instruments, family).rows)
        score = score._replace(rows=rows)
    weights = data.weights[:, None]
    predictor = jnp.where(weights > 0, data.predictor(start), 0)

    def propagate(row_covariances: Array) -> Array:
        meat = weighted_gram(instruments.columns[0], row_covariances).reshape(directions.shape)
        return einsum("ij,jk,lk->il", directions, meat, directions)

    model = propagate(weights * score.curvature)
    topic, together = jnp.zeros_like(model), model[:0]
    if len(predictor) > 1:
        moves = chain_deviations(evaluate(residuals))
        by_row = moves.transpose(1, 2, 0)
        separately = propagate(einsum("ict,idt->cid", by_row, by_row))
        totals = einsum("tic,ik->tck", moves, instruments.columns[0]).reshape(len(moves), -1)
        together = einsum("ij,tj->ti", directions, totals)
        # The sandwich already counts each document's own uncertainty.
        topic = einsum("ti,tj->ij", together, together) - separately
        model += separately

    influence = einsum("pq,iq->ip", directions, score.rows.reshape(len(weights), -1))
    variance = (influence**2).sum(0) + jnp.maximum(jnp.diag(topic), 0)
    params, std_errors = (
        unstack(values.reshape(start.shape), data.x.shape[-1], y)
        for values in (estimate, jnp.sqrt(variance))
    )
    fitted = einsum("t,tic->ic", instruments.pairing[0], family.mean(predictor))
    return Debiased(params, std_errors, directions, score, fitted, model, topic, together)


def debias(
    params: GLMParams,
    x: Float[ArrayLike, "*draws rows k"],
    y: Float[ArrayLike, "rows *outputs"],
    *,
    directions: Float[Array, "parameters parameters"] | None = None,
    family: Family | str = "gaussian",
    free: Float[ArrayLike, "rows free"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    offset: Float[ArrayLike, " rows"] | None = None,
    precision: ArrayLike = 0.0,
    extrapolate: bool = False,
) -> Debiased:
    """Take one debiasing step from `params`: the paper's (4.3), with an intercept.

    Parameters
    ----------
    params
        A fit, usually from `fit_glm`.
    x
        The covariates, or posterior draws of them in time order.
    y, family, free, weights, offset
        As for `fit_glm`.
    directions
        An approximate inverse of `Debiased.score.information`, such as one built on `solve_clime`.
        The default is the exact inverse under the constraints, which the m_k tend to when rows far
        outnumber columns.
    precision
        Added to the information's diagonal before it is inverted: a number, or one for each column
        of `GLMParams.stack`.
    extrapolate
        Take the residuals at the estimate, to first order, and not at `params`. A long step needs
        that, since the noise in the information then matters as much as that in the score.

    Examples
    --------
    >>> from stmjax.kernels.regression.glm import fit_glm
    >>> x = jax.random.normal(jax.random.key(0), (200, 3))
    >>> y = x[:, 0] - x[:, 1]
    >>> shrunk, _ = fit_glm(x, y, alpha=0.5)
    >>> round(float(shrunk.coef[0]), 1), round(float(debias(shrunk, x, y).params.coef[0]), 3)
    (0.4, 1.0)
    """
    (data, instruments), family = _prepare(x, y, free, weights, offset), get_family(family)
    start = params.stack()
    score = calibrated_score(start, data, instruments, family)
    if directions is None:
        ridge = jnp.zeros_like(start) + jnp.asarray(precision, start.dtype)
        directions = _invert(score.information + jnp.diag(ridge.ravel()), data, family)
    estimate = start.ravel() + einsum("pq,q->p", directions, score.rows.sum(0).ravel())
    return _conclude(start, estimate, score, directions, data, instruments, family, y, extrapolate)


def _firth_term(
    stacked: Array, inverse: Array, data: RegressionData, design: Array, family: Family
) -> Array:
    """Half the gradient of the information's log determinant, at the mean covariates."""
    n_outputs = len(stacked)
    inverse = inverse.reshape(2 * stacked.shape)
    predictor = einsum("ik,ck->ic", design, stacked) + data.log_exposure
    predictor = jnp.where(data.weights[:, None] > 0, predictor, 0)

    def term(output: Array | int) -> Array:
        spread = (einsum("ij,jck->ick", design, inverse[output]) * design[:, None]).sum(-1)
        return jax.grad(lambda eta: (spread * family.curvature(eta, data.y)(output)).sum())(
            predictor
        )

    rows = map_outputs(term, n_outputs).sum(0) * data.weights[:, None] / 2
    return einsum("ic,ik->ck", rows, design)


class _Newton(NamedTuple):
    start: Array
    step: Array
    damping: Array
    score: Score
    inverse: Array


def _total_score(
    point: Array,
    data: RegressionData,
    instruments: Instruments,
    family: Family,
    prior: Array,
    firth: bool,
) -> tuple[Array, Score, Array]:
    """The sum that the debiasing step drives to zero, its rows, and the information's inverse."""
    score = calibrated_score(point, data, instruments, family)
    inverse = _invert(score.information + jnp.diag(prior.ravel()), data, family)
    total = score.rows.sum(0) - prior * point
    if firth:
        total += _firth_term(point, inverse, data, instruments.columns[0], family)
    return total, score, inverse


def _optimality(fit: Debiased, *_: Any, firth: bool) -> Optimality:
    """The total score is level across the topics, and zero in the free columns."""
    stacked, k = fit.params.stack(), fit.params.coef.shape[-1]

    def conditions(
        point: Array,
        data: RegressionData,
        instruments: Instruments,
        family: Family,
        prior: Array,
        *_: Any,
    ) -> Array:
        point = point.reshape(stacked.shape)
        total = _total_score(point, data, instruments, family, prior, firth)[0]
        total = total.at[:, :k].add(-total[:, :1])
        if family.relative:
            total = (total - total[0]).at[0].set(point.sum(0))
        return jnp.concatenate([total.ravel(), point[:, :k].sum(1)])[None]

    def value(
        point: Array,
        data: RegressionData,
        instruments: Instruments,
        family: Family,
        prior: Array,
        y: Array,
        *_: Any,
    ) -> Debiased:
        point = point.reshape(stacked.shape)
        score, inverse = _total_score(point, data, instruments, family, prior, False)[1:]
        return _conclude(point, point, score, inverse, data, instruments, family, y)

    return Optimality(stacked.reshape(1, -1), conditions, value=value)


def debias_fully(
    x: Float[ArrayLike, "*draws rows k"],
    y: Float[ArrayLike, "rows *outputs"],
    *,
    family: Family | str = "gaussian",
    free: Float[ArrayLike, "rows free"] | None = None,
    weights: Float[ArrayLike, " rows"] | None = None,
    offset: Float[ArrayLike, " rows"] | None = None,
    precision: ArrayLike = 0.0,
    firth: bool = False,
    tol: float = 1e-3,
    max_iter: int = 100,
) -> tuple[Debiased, SolverInfo]:
    """Repeat the debiasing step with the exact inverse until it stops moving.

    Where it stops does not depend on where it starts, so no penalised fit is needed. On one draw,
    and without the two options below, that is the constrained maximum-likelihood estimate.

    Parameters
    ----------
    x, y, family, free, weights, offset
        As for `debias`. Weights should average one.
    precision
        Of a normal prior at zero: a number, or one for each column of `GLMParams.stack`.
    firth
        Remove the estimate's bias of order 1/n (Firth, 1993), which also keeps it finite when
        classes are separated. For families with a canonical link.
    tol
        The length of the last step, in standard errors for a dispersion of one.
    max_iter

    Returns
    -------
    fit : Debiased
    info : SolverInfo

    Examples
    --------
    >>> x = jax.random.normal(jax.random.key(0), (200, 3))
    >>> fit, info = debias_fully(x, jnp.exp(x[:, 0] - x[:, 1]), family="poisson")
    >>> round(float(fit.params.coef[0]), 3), bool(info.converged)
    (1.0, True)
    """
    (data, instruments), family = _prepare(x, y, free, weights, offset), get_family(family)
    zero = jnp.zeros((data.y.shape[1], instruments.columns.shape[-1]), data.x.dtype)
    prior = zero + jnp.asarray(precision, zero.dtype)
    solve = implicit(partial(_repeat_step, firth=firth), partial(_optimality, firth=firth))
    return solve(data, instruments, family, prior, jnp.asarray(y), tol, max_iter)


def _repeat_step(
    data: RegressionData,
    instruments: Instruments,
    family: Family,
    prior: Array,
    y: Array,
    tol: Array,
    max_iter: Array,
    *,
    firth: bool,
) -> tuple[Debiased, SolverInfo]:
    (n_rows, n_outputs), zero = data.y.shape, jnp.zeros_like(prior)

    def advance(state: _Newton) -> tuple[_Newton, Array]:
        start = state.start + state.step
        total, score, inverse = _total_score(start, data, instruments, family, prior, firth)
        step = einsum("pq,q->p", inverse, total.ravel()).reshape(start.shape)

        change = einsum("ik,ck->ic", instruments.columns[0], step)
        size = jnp.sqrt(abs((score.curvature * change.T[:, :, None] * change).sum()))
        damping = state.damping
        if not family.quadratic:
            # The information leaves out the curvature of Firth's term, so steps can overshoot.
            reversed_ = (total * state.step).sum() < -0.5 * abs((total * step).sum())
            damping = jnp.where(reversed_, damping / 2, jnp.minimum(1.25 * damping, 1))
            # The quadratic model holds while a typical predictor moves by about one.
            reach = jnp.sqrt(abs(jnp.trace(score.curvature.sum(1))))
            # That misses a class whose rows are all saturated, so plain distance is limited too.
            moved = jnp.sqrt((change**2).mean(0).max())
            allowed = (
                2 + jnp.sqrt((einsum("ik,ck->ic", instruments.columns[0], start) ** 2).mean()) / 2
            )
            step *= damping / jnp.maximum(jnp.maximum(size / reach, moved / allowed), 1)
        return _Newton(start, step, damping, score, inverse), size

    square = jnp.zeros((zero.size, zero.size), zero.dtype)
    rows = jnp.zeros((n_rows, *zero.shape), zero.dtype)
    blank = Score(rows, jnp.zeros((n_outputs, n_rows, n_outputs), zero.dtype), square)
    state = _Newton(zero, zero, jnp.ones((), zero.dtype), blank, square)
    state, info = iterate(advance, state, tol=tol, max_iter=max_iter)
    estimate = state.start + state.step
    parts = state.score, state.inverse, data, instruments, family, y
    return _conclude(state.start, estimate, *parts), info
