"""Add up a debiased fit's sources of variance, and return to the user's units."""

import numpy as np
from scipy import special

from stmjax.kernels.regression.ratios import NO_SLOPE, ratio_step
from stmjax.pipeline.regression.clusters import Sandwich, cluster_sandwich
from stmjax.pipeline.regression.debiasing import Fit
from stmjax.pipeline.regression.draws import Draws
from stmjax.pipeline.regression.influence import Influence
from stmjax.pipeline.regression.intervals import Intervals, Slopes
from stmjax.pipeline.regression.probabilities import Covariances, make_probabilities
from stmjax.pipeline.regression.sample import Sample
from stmjax.pipeline.regression.separation import (
    baseline_weights,
    centring,
    find_separated,
    spread_unbounded,
)

# Of an estimate's variance; the rest lies in clusters that are fitted exactly.
_LEAST_VISIBLE = 0.95


def _sandwich(sample: Sample, fit: Fit, contrasts: np.ndarray) -> Sandwich:
    """The scores' covariance, and what to make of it for each contrast."""
    rows, score = np.flatnonzero(fit.used), fit.debiased.score
    groups = (sample.units if sample.groups is None else sample.groups)[rows]
    scores = np.asarray(score.rows)[rows].reshape(len(rows), -1)
    if fit.n_active is None:
        curvature = np.asarray(score.curvature).swapaxes(0, 1)[rows]
        return cluster_sandwich(fit.design[rows], curvature, scores, groups, contrasts)
    # These are the lasso's residuals, which only its own parameters have shrunk.
    totals = np.zeros((groups.max() + 1, scores.shape[1]))
    np.add.at(totals, groups, scores)
    n_rows, n_groups = sample.n_distinct, len(np.unique(groups))
    left, ones = max(n_rows - fit.n_active, 1), np.ones(len(contrasts))
    meat = totals.T @ totals * (n_rows - 1) / left * n_groups / max(n_groups - 1, 1)
    return Sandwich(meat, ones * max(min(left, n_groups - 1), 1), ones, ones * (n_groups > 1))


def _positive_part(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def _occurrences(sample: Sample) -> np.ndarray:
    """For each output, the distinct rows with a count, or on the rarer side of a class."""
    present = sample.outputs[np.unique(sample.units, return_index=True)[1]] > 0
    if sample.is_categorical:
        return np.minimum(present.sum(0), (~present).sum(0))
    return present.sum(0)


def _dispersion(sample: Sample, fit: Fit) -> float:
    """What the family's variance is multiplied by: for copies, or for counts that vary more."""
    copies = float(np.bincount(sample.units)[sample.units].mean())
    if sample.is_categorical or fit.n_active is not None or not fit.used.all():
        return copies
    # The intercept's score is the weighted residual. Its variance under the family is read back
    # from the model's covariance, since that includes the uncertainty of the proportions.
    score = fit.debiased.score
    observed = (np.bincount(sample.units, score.rows[: len(sample.rows), 0, -1]) ** 2).sum()
    expected = score.information[-1] @ fit.debiased.model_covariance @ score.information[-1]
    return max(copies, float(observed / expected))


def _covariance(
    sample: Sample, fit: Fit, contrasts: np.ndarray, jackknife: np.ndarray, unbounded: bool
) -> tuple[np.ndarray, Sandwich, Covariances]:
    """The contrasts' covariance, the sandwich, and the parts of the parameters' covariance."""
    sandwich, directions = _sandwich(sample, fit, contrasts), np.asarray(fit.debiased.directions)
    # Residuals vanish as classes separate or grow rare, and the sandwich with them, so the family's
    # own variance is a floor. The noisy estimate from groups would hit it too often by chance.
    floor = np.zeros_like(directions)
    if sample.family.known_variance and (sample.groups is None or unbounded):
        floor = _dispersion(sample, fit) * np.asarray(fit.debiased.model_covariance)
    parts = Covariances(
        directions @ sandwich.meat @ directions.T,
        floor,
        np.asarray(fit.debiased.topic_covariance),
        fit.prior_covariance,
    )
    sampling, topic, prior, extra = (
        contrasts @ part @ contrasts.T
        for part in (parts.sampling, parts.topic, parts.prior, jackknife)
    )
    variance = parts.variances(contrasts, sandwich.correction) + np.maximum(np.diag(extra), 0)

    # The parts' sum gives the correlations.
    total = sampling * np.sqrt(np.outer(sandwich.correction, sandwich.correction))
    total += prior + _positive_part(topic + extra)
    positive = np.diag(total) > 0
    scale = positive * np.sqrt(abs(variance) / np.where(positive, np.diag(total), 1))
    return total * np.outer(scale, scale), sandwich, parts


def _runs_away(fit: Fit) -> np.ndarray:
    """The classes whose slope, when the draws allow no finite estimate, may well be zero."""
    if fit.on_mean is None or fit.slopes is None:
        return np.zeros(len(np.atleast_2d(fit.estimate)), bool)
    slopes, gradient = fit.slopes
    relative = gradient.reshape(len(slopes), -1) / slopes[:, None]
    variance = np.vecdot(relative @ fit.debiased.model_covariance, relative)
    return 1 + relative @ fit.step - 2 * np.sqrt(abs(variance)) < NO_SLOPE


def make_intervals(sample: Sample, fit: Fit, draws: Draws, influence: Influence) -> Intervals:
    """Intervals for the topics and the controls."""
    shape, size, separated = fit.estimate.shape, fit.estimate.size, find_separated(sample, fit)
    running_away = _runs_away(fit)
    unbounded = spread_unbounded(sample, separated | running_away)
    baseline = baseline_weights(sample, unbounded)
    contrasts = centring(baseline, shape[-1])

    if fit.slopes is None:
        estimate, back = contrasts @ fit.estimate.ravel(), np.eye(size)
    else:
        step: np.ndarray = np.zeros(size) if fit.start is None else fit.step
        estimate, contrasts, back = ratio_step(fit.scored_at, step, contrasts, *fit.slopes)
    covariance, sandwich, parts = _covariance(
        sample, fit, contrasts, influence.covariance, bool(unbounded.any())
    )
    df = sandwich.df[:size]
    if sample.family.known_variance:  # a rare outcome is as informative as its few occurrences
        df = np.minimum(df, np.repeat(np.maximum(_occurrences(sample), 1), shape[-1]))

    n_topics = shape[-1] - len(sample.control_scale) - 1
    units = np.resize(sample.y_scale / np.r_[np.ones(n_topics), sample.control_scale, 1], size)
    # The documents kept for response topics' intervals can lack a rare control altogether.
    varies = np.resize(np.r_[np.ones(n_topics, bool), np.ptp(sample.free, axis=0) > 0, True], size)
    visible = sandwich.visible[:size] >= _LEAST_VISIBLE
    known = (np.diag(covariance)[:size] > 0) & visible & ~fit.unknown & varies
    back[:size] *= (known * units)[:, None]
    covariance = back @ covariance @ back.T
    covariance[np.diag_indices(size)] += np.where(known, 0, np.inf)

    reported = np.arange(size).reshape(shape)[..., :-1]  # all but the intercepts
    slopes = probabilities = None
    if fit.slopes is not None:
        own = size + reported // shape[-1]
        slopes = Slopes(covariance[reported, own], covariance[own, own])
        # A finite estimate too has open intervals, if its slope cannot be told from zero.
        quantiles = special.stdtrit(df[reported], 0.975)
        vague = np.atleast_2d(slopes.variance * quantiles**2 >= 1)[:, :n_topics].any(1)
        if not unbounded.all():
            running_away |= vague
    if sample.is_categorical:
        probabilities = make_probabilities(sample, fit, draws, parts, sandwich.correction[:size])
    return Intervals(
        estimate=(estimate * units)[reported],
        covariance=covariance[np.ix_(reported.ravel(), reported.ravel())],
        df=df[reported],
        unbounded=unbounded.reshape(shape[:-1]),
        sparse=fit.n_active is not None,
        converged=fit.converged,
        slopes=slopes,
        probabilities=probabilities,
        baseline=baseline if sample.family.relative else None,
        causes=_causes(sample, fit, separated, running_away),
        decisive_row=influence.decisive,
    )


def _causes(sample: Sample, fit: Fit, separated: np.ndarray, running_away: np.ndarray) -> list[str]:
    """Why each output's intervals are open-ended; see `Intervals.causes`."""
    is_open, has_draws = separated | running_away, len(fit.debiased.draw_shifts) > 0
    rare = is_open & (_occurrences(sample) <= fit.design.shape[1])
    uncertain = running_away & ~separated & has_draws
    return np.select([rare, uncertain, is_open], ["rare", "uncertain", "separated"], "").tolist()
