"""Intervals from draws of the covariates: the one path that all methods and families take."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from stmjax.kernels.debias import Debiased, debias, debias_fully
from stmjax.kernels.families import Family
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.parallel import parallel_map
from stmjax.pipeline.regression.clusters import cluster_sandwich
from stmjax.pipeline.regression.directions import sparse_inverse
from stmjax.pipeline.regression.intervals import Intervals
from stmjax.pipeline.regression.lasso import search_path
from stmjax.pipeline.regression.sample import Sample, make_sample
from stmjax.pipeline.regression.separation import is_separated

_ROWS_PER_COLUMN = 3  # with fewer, the m_k take over from the exact inverse
_CLEARLY_BETTER = 1.645  # standard errors of the difference in fit

# A prior too weak to move what the data can tell keeps the rest finite, with wide intervals.
_PRECISION = 1e-2
_GAUSSIAN_PRECISION = 1e-6

_debias = quick_jit(debias)
_debias_fully = quick_jit(debias_fully, static_argnames="firth")


class _Fit(NamedTuple):
    """A debiased fit on the host, and how it came about."""

    debiased: Debiased
    design: np.ndarray  # the mean over draws, with the controls and the intercept
    used: np.ndarray  # the rows that the score summed
    precision: np.ndarray
    unknown: np.ndarray
    converged: bool
    n_active: int | None = None  # the lasso's parameters, where the directions are the m_k


def _fit(sample: Sample, draws: np.ndarray, split: bool, seed: int) -> _Fit:
    """Debias. With enough documents the step is repeated, so that the lasso drops out."""
    if len(sample.rows) < draws.shape[1]:
        draws = draws[:, sample.rows]
    _, n_rows, n_topics = draws.shape
    family, n_outputs = sample.family, sample.outputs.shape[1]
    mean = draws.mean(0).astype(np.float64)
    design = np.column_stack([mean - mean.mean(1, keepdims=True), sample.free, np.ones(n_rows)])

    first = second = np.ones(n_rows, bool)
    if split:  # the paper's Algorithm 2: directions from one half, the score from the other
        first = np.random.default_rng(seed).permutation(n_rows) < n_rows // 2
        second = ~first
    sparse = n_topics > 1 and first.sum() < _ROWS_PER_COLUMN * design.shape[1]
    precision = np.full(design.shape[1], _GAUSSIAN_PRECISION if family.quadratic else _PRECISION)
    precision[-1] = 0
    unknown = np.zeros(n_outputs * design.shape[1], bool)
    x = np.asarray(sample.pad(draws, 1), np.float64)

    if not (split or sparse):
        with jax.enable_x64():
            fit, info = jax.device_get(
                _debias_fully(
                    x, **sample.arguments(), precision=precision, firth=family.known_variance
                )
            )
        return _Fit(fit, design, second, precision, unknown, bool(info.converged))

    params, lasso = search_path(sample, mean, seed=seed)
    with jax.enable_x64():
        fit = jax.device_get(_debias(params, x, **sample.arguments(first), precision=precision))
        directions = fit.directions
        if sparse:
            directions, unknown = sparse_inverse(
                fit.score.information, n_topics, n_outputs, first.sum()
            )
        directions = directions * (sample.weights @ first) / (sample.weights @ second)
        fit = jax.device_get(_debias(params, x, **sample.arguments(second), directions=directions))
    n_active = None
    if sparse:
        entered = np.count_nonzero(params.coef) / n_outputs
        n_active = round(max(entered - 1, 0)) + sample.free.shape[1] + 1
    return _Fit(fit, design, second, precision, unknown, lasso.converged, n_active)


def _fits_clearly_better(sample: Sample, challenger: _Fit, incumbent: _Fit) -> bool:
    """Vuong's test, on squared errors of the mean response."""
    n_rows, fits = len(sample.rows), (incumbent.debiased, challenger.debiased)
    first, second = (((sample.outputs - fit.fitted[:n_rows]) ** 2).sum(1) for fit in fits)
    # Large counts would otherwise decide alone.
    variance = sum(np.einsum("cic->i", fit.score.curvature)[:n_rows] for fit in fits) / 2
    gains = sample.weights * (first - second) / (1 + variance / sample.weights)
    return bool(gains.mean() > _CLEARLY_BETTER * gains.std() / np.sqrt(n_rows))


def _sandwich(sample: Sample, fit: _Fit) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sampling covariance, the degrees of freedom, and where the clusters cannot tell."""
    rows, score = np.flatnonzero(fit.used), fit.debiased.score
    groups = np.arange(len(rows)) if sample.groups is None else sample.groups[rows]
    scores = score.rows[rows].reshape(len(rows), -1)
    curvature = score.curvature.swapaxes(0, 1)[rows]
    directions = fit.debiased.directions
    if fit.n_active is None:
        meat, df, correction, visible = cluster_sandwich(
            fit.design[rows], curvature, scores, groups
        )
        directions = directions * np.sqrt(correction)[:, None]
    else:
        # These are the lasso's residuals, which only its own parameters have shrunk.
        totals = np.zeros((groups.max() + 1, scores.shape[1]))
        np.add.at(totals, groups, scores)
        n_rows, n_groups = len(sample.rows), len(np.unique(groups))
        left = max(n_rows - fit.n_active, 1)
        meat = totals.T @ totals * (n_rows - 1) / left * n_groups / max(n_groups - 1, 1)
        df = np.full(len(meat), max(min(left, n_groups - 1), 1.0))
        visible = np.full(len(meat), float(n_groups > 1))
    return directions @ meat @ directions.T, df, visible < 0.95


def _find_unbounded(sample: Sample, fit: _Fit, pull: np.ndarray) -> np.ndarray:
    """The outputs that are separated, or that the prior holds back by `pull` standard errors."""
    unbounded = (pull.reshape(sample.outputs.shape[1], -1) > 0.5).any(1)
    if sample.is_categorical:
        fitted = fit.debiased.fitted[: len(sample.rows)]
        # With nearly as many columns as rows, some plane always separates.
        design = fit.design if fit.n_active is None else None
        for output, members in enumerate(sample.outputs.T > 0):
            unbounded[output] |= is_separated(members, fitted[:, output], design)
    return unbounded


def _positive_part(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _conclude(sample: Sample, fit: _Fit) -> Intervals:
    """Add up the variances, and return to the user's units."""
    debiased, params = fit.debiased, fit.debiased.params
    stacked = np.concatenate([params.coef, params.free, params.intercept[..., None]], -1)
    sampling, df, hidden = _sandwich(sample, fit)
    weighted = debiased.directions * np.resize(fit.precision, stacked.size)
    prior = weighted @ debiased.directions.T

    floor = np.diag(debiased.model_covariance) * sample.family.known_variance
    extra = np.diag(prior) + np.maximum(np.diag(debiased.topic_covariance), 0)
    floored = np.maximum(np.maximum(np.diag(sampling), floor) + extra, np.finfo(float).tiny)
    unbounded = _find_unbounded(sample, fit, abs(weighted @ stacked.ravel()) / np.sqrt(floored))
    # Residuals vanish as classes separate or grow rare, and the sandwich with them. Otherwise a
    # floor under few clusters' estimate, whose noise the t distribution allows for, is too much.
    variance = floored if sample.groups is None or unbounded.any() else np.diag(sampling) + extra

    # The parts give the correlations; the variances are as above.
    total = sampling + prior + _positive_part(debiased.topic_covariance)
    units = sample.y_scale / np.r_[np.ones(params.coef.shape[-1]), sample.control_scale, 1]
    scale = np.sqrt(variance / np.maximum(np.diag(total), np.finfo(float).tiny))
    scale *= np.resize(units, stacked.size)
    covariance = total * np.outer(scale, scale)
    unknown = np.flatnonzero(fit.unknown | hidden | ~(np.diag(covariance) > 0))
    covariance[unknown], covariance[:, unknown] = 0, 0
    covariance[unknown, unknown] = np.inf

    reported = np.arange(stacked.size).reshape(stacked.shape)[..., :-1]  # all but the intercepts
    return Intervals(
        estimate=(stacked * units)[..., :-1],
        covariance=covariance[np.ix_(reported.ravel(), reported.ravel())],
        df=df[reported],
        unbounded=unbounded.reshape(stacked.shape[:-1]),
        sparse=fit.n_active is not None,
        converged=fit.converged,
    )


def infer(
    sample: Sample, candidates: Sequence[np.ndarray], *, split: bool = False, seed: int = 0
) -> Intervals:
    """Intervals for the first covariate's draws, or for a second's if it fits clearly better."""
    fits = [_fit(sample, draws, split, seed) for draws in candidates]
    switch = len(fits) > 1 and _fits_clearly_better(sample, fits[1], fits[0])
    return replace(_conclude(sample, fits[switch]), uses_alternative=switch)


def fit_intervals(
    draws: np.ndarray,
    responses: np.ndarray,
    *,
    family: Family | str = "gaussian",
    alternative: np.ndarray | None = None,
    split: bool = False,
    seed: int = 0,
    **columns: Any,
) -> list[Intervals]:
    """The debiased fit of each response, without the penalised fit that predicts.

    Parameters
    ----------
    draws : ndarray of shape (n_draws, n_documents, n_topics) or (n_documents, n_topics)
        Posterior draws of the covariates in time order, or covariates that are taken as known.
    responses : ndarray of shape (n_documents,) or (n_documents, n_responses)
        NaN where unlabelled. Classes are numbered from zero.
    family
    alternative : ndarray, optional
        Draws of another covariate, which a response takes if it fits clearly better.
    split : bool
        Halve the documents, as the paper's Algorithm 2 does.
    seed : int
    **columns
        `controls` (a numeric design), `groups`, `weights` and `exposure`, one row a document.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> x = rng.normal(size=(500, 3))
    >>> (fit,) = fit_intervals(x, x[:, 0] - x[:, 1] + 0.1 * rng.normal(size=500))
    >>> fit.conf_int()[0].round(1).tolist()
    [1.0, 1.0]
    """
    given = [draws] if alternative is None else [draws, alternative]
    candidates = [np.reshape(x, (-1, *np.shape(x)[-2:])) for x in given]
    return parallel_map(
        lambda y: infer(make_sample(y, family, **columns), candidates, split=split, seed=seed),
        np.reshape(responses, (len(responses), -1)).T,
    )
