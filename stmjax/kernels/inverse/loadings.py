"""Distributed multinomial regression: a penalised regression for each word of a block.

Taddy (2015), "Distributed multinomial regression", Annals of Applied Statistics 9(3), and Taddy
(2017), "One-step estimator paths for concave regularization", JCGS 26(3).
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Float

from stmjax.kernels.corpus import einsum
from stmjax.kernels.inverse.words import Words
from stmjax.solvers import Optimality, SolverInfo, implicit
from stmjax.solvers.newton import Quadratic, blank_quadratic, proximal_newton


class Loadings(NamedTuple):
    """Each word's fit, with its unpenalised loss and that loss's derivatives there."""

    coef: Float[Array, "words columns"]
    loss: Float[Array, " words"]
    gradient: Float[Array, "words columns"]
    hessian: Float[Array, "words columns columns"]


class LoadingPaths(NamedTuple):
    """Each word's fit at each step. `largest` is the least penalty that zeroes every loading."""

    coef: Float[Array, "steps words columns"]
    loss: Float[Array, "steps words"]
    gradient: Float[Array, "steps words columns"]
    penalty: Float[Array, "steps words columns"]
    largest: Float[Array, " words"]


def least_curvature(coef: Array) -> float:
    """A curvature just above rounding error.

    It keeps the minimum finite and unique when columns are collinear, or when a word never occurs
    at some level of an unpenalised column.
    """
    return max(1e-10, 100 * float(jnp.finfo(coef.dtype).eps))


def _expand(words: Words, coef: Array) -> Quadratic:
    model, ridge = words.expand(coef), least_curvature(coef)
    return Quadratic(
        coef,
        model.value + ridge / 2 * (coef**2).sum(0),
        model.gradient + ridge * coef,
        model.hessian + ridge * jnp.eye(len(coef), dtype=coef.dtype)[..., None],
    )


def _loadings(coef: Array, model: Quadratic) -> Loadings:
    loss = model.value_at(coef) - least_curvature(coef) / 2 * (coef**2).sum(0)
    gradient = model.gradient_at(coef) - least_curvature(coef) * coef
    return Loadings(coef.T, loss, gradient.T, jnp.moveaxis(model.hessian, -1, 0))


def _minimise(
    words: Words, penalty: Array, start: Array, model: Quadratic, tol: Array, max_iter: Array
) -> tuple[tuple[Array, Quadratic], SolverInfo]:
    expand = partial(_expand, words)
    return proximal_newton(expand, penalty, start, model, tol=tol, max_iter=max_iter)


def _optimality(fit: tuple[Array, Quadratic], words: Words, penalty: Array, *_: Any) -> Optimality:
    """On the support, the loss's gradient balances the penalty's."""
    coef = fit[0]
    moving = (coef != 0) | (penalty == 0)

    def balance(point: Array, words: Words, penalty: Array, *_: Any) -> Array:
        pull = jnp.where(moving, penalty, 0) * jnp.sign(coef)
        return jnp.where(moving, _expand(words, point.T).gradient + pull, 0).T

    def value(point: Array, words: Words, *_: Any) -> tuple[Array, Quadratic]:
        return point.T, _expand(words, point.T)

    hessian = jnp.where(moving, _expand(words, coef).hessian, 0).T
    return Optimality(coef.T, balance, moving.T, hessian, value)


_fit = implicit(_minimise, _optimality)


def fit_loadings(
    words: Words,
    penalty: ArrayLike,
    start: Float[Array, "words columns"] | None = None,
    *,
    tol: float = 1e-8,
    max_iter: int = 200,
) -> tuple[Loadings, SolverInfo]:
    """Minimise each word's loss plus `sum(penalty * abs(coef))`.

    Parameters
    ----------
    words : PoissonWords or OverdispersedWords
    penalty : broadcastable to (n_words, n_columns)
        Per occurrence of the word. Zero leaves a column free, and infinity leaves it out.
    start : array of shape (n_words, n_columns), optional
    tol : float
        About the largest error left in the optimality conditions.
    max_iter : int
        The most Newton steps.

    Returns
    -------
    loadings : Loadings
    info : SolverInfo
        With `converged` and `residual` for each word.

    Examples
    --------
    The second word is three times as frequent where the attribute is one:

    >>> from stmjax.kernels.inverse.words import poisson_words
    >>> words = poisson_words(jnp.array([[3.0, 1.0], [1.0, 3.0]]), jnp.array([[0.0], [1.0]]))
    >>> loadings, info = fit_loadings(words, penalty=0.0)
    >>> round(float(jnp.exp(loadings.coef[1, 0])), 2)
    3.0
    """
    zeros = jnp.zeros(words.shape, words.attributes.dtype)
    (coef, model), info = _fit(
        words,
        (zeros + jnp.asarray(penalty, zeros.dtype)).T,
        (zeros if start is None else start).T,
        blank_quadratic(zeros.T),
        tol,
        max_iter,
    )
    return _loadings(coef, model), info


def _measure_bend(earlier: Quadratic, later: Quadratic, bend: Array) -> Array:
    """A prediction's error over its squared length, from how fast the Hessian changed.

    It is small for bell-shaped attributes, whose expansions then serve many steps.
    """
    move = later.point - earlier.point
    length = (move * (later.gradient - later.gradient_at(earlier.point))).sum(0)
    change = abs(later.hessian - earlier.hessian).max((0, 1)) * jnp.linalg.norm(move, axis=0)
    measured = jnp.isfinite(earlier.value) & (length > 0)
    return jnp.where(measured, jnp.clip(change / jnp.where(measured, length, 1), 0.05, 1), bend)


def fit_loading_paths(
    words: Words,
    ratios: Float[Array, " steps"],
    free: Bool[ArrayLike, " columns"] = False,
    gamma: Float[ArrayLike, " columns"] = 0.0,
    *,
    accuracy: float = 1e-3,
    tol: float = 1e-8,
    max_iter: int = 200,
) -> tuple[LoadingPaths, SolverInfo]:
    """Follow each word's lasso or gamma lasso path.

    Parameters
    ----------
    words : PoissonWords or OverdispersedWords
    ratios : array of shape (n_steps,)
        Falling penalties, as fractions of each word's largest. The first step fits the free
        columns alone, and should be one.
    free : bool or array of shape (n_columns,)
        The unpenalised columns.
    gamma : float or array of shape (n_columns,)
        A step's penalty is divided by `1 + gamma * abs(coef)` of the step before.
    accuracy : float
        The error allowed in a step's optimality conditions, as a fraction of its penalty. A step
        that the last expansion predicts this well costs no pass over the rows.
    tol, max_iter
        As in `fit_loadings`. No step is solved more finely than `tol`.

    Returns
    -------
    paths : LoadingPaths
    info : SolverInfo
        `converged` and `residual` are each word's worst over the steps.

    Examples
    --------
    >>> from stmjax.kernels.inverse.words import poisson_words
    >>> words = poisson_words(jnp.array([[3.0, 1.0], [1.0, 3.0]]), jnp.array([[0.0], [1.0]]))
    >>> paths, info = fit_loading_paths(words, jnp.array([1.0, 0.5, 0.01]))
    >>> [round(value, 2) for value in paths.coef[:, 1, 0].tolist()]
    [0.0, 0.51, 1.09]
    """
    zeros = jnp.zeros(words.shape[::-1], words.attributes.dtype)
    is_free = jnp.reshape(free, (-1, 1))
    concavity = jnp.reshape(gamma, (-1, 1)).astype(zeros.dtype)

    State = tuple[Array, Quadratic, Array, Array]

    def step(state: State, ratio: Array) -> tuple[State, tuple]:
        coef, earlier, largest, bend = state
        first = jnp.isinf(largest)
        weighted = ratio * jnp.where(first, 0, largest) / (1 + concavity * abs(coef))
        penalty = jnp.where(is_free, 0, jnp.where(first, jnp.inf, weighted))
        allowed = jnp.where(first, tol, jnp.maximum(tol, accuracy * weighted.min(0) / bend))
        (coef, model), info = _fit(words, penalty, coef, earlier, allowed, max_iter)
        fit = _loadings(coef, model)
        largest = jnp.where(first, jnp.where(is_free, 0, abs(fit.gradient.T)).max(0), largest)
        bend = _measure_bend(*jax.lax.stop_gradient((earlier, model)), bend)
        return (coef, model, largest, bend), (fit.coef, fit.loss, fit.gradient, penalty.T, info)

    ones = jnp.ones_like(zeros[0])
    start = zeros, blank_quadratic(zeros), jnp.inf * ones, ones
    (_, _, largest, _), (*steps, info) = jax.lax.scan(step, start, ratios.astype(zeros.dtype))
    summary = SolverInfo(info.converged.all(0), info.n_iter.sum(), info.residual.max(0))
    return LoadingPaths(*steps, largest=largest), summary  # type: ignore[misc]


def total_rates(
    attributes: Float[Array, "rows columns"],
    coef: Float[Array, "words columns"],
    intercept: Float[Array, " words"],
) -> Float[Array, " rows"]:
    """The multinomial's normaliser `sum_j exp(eta_ij)`, for the words given.

    Examples
    --------
    >>> total_rates(jnp.zeros((1, 1)), jnp.ones((3, 1)), jnp.zeros(3)).tolist()
    [3.0]
    """
    return jax.lax.map(
        lambda row: jnp.exp(einsum("wc,c->w", coef, row) + intercept).sum(),
        attributes,
        batch_size=min(len(attributes), 1024),
    )
