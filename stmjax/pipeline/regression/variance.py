"""Add up a debiased fit's sources of variance, and return to the user's units."""

import numpy as np

from stmjax.pipeline.regression.clusters import cluster_sandwich
from stmjax.pipeline.regression.debiasing import Fit
from stmjax.pipeline.regression.intervals import Intervals
from stmjax.pipeline.regression.sample import Sample
from stmjax.pipeline.regression.separation import centring, find_unbounded

_LEAST_VISIBLE = (
    0.95  # of an estimate's variance; the rest lies in clusters that are fitted exactly
)


def _sandwich(
    sample: Sample, fit: Fit, contrasts: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sampling covariance, the degrees of freedom, and where the residuals cannot tell."""
    rows, score = np.flatnonzero(fit.used), fit.debiased.score
    groups = np.arange(len(rows)) if sample.groups is None else sample.groups[rows]
    scores = np.asarray(score.rows)[rows].reshape(len(rows), -1)
    directions = contrasts @ fit.debiased.directions
    if fit.n_active is None:
        curvature = np.asarray(score.curvature).swapaxes(0, 1)[rows]
        meat, df, correction, visible = cluster_sandwich(
            fit.design[rows], curvature, scores, groups, contrasts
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
    return directions @ meat @ directions.T, df, visible < _LEAST_VISIBLE


def _positive_part(matrix: np.ndarray) -> np.ndarray:
    values, vectors = np.linalg.eigh(matrix)
    return (vectors * np.maximum(values, 0)) @ vectors.T


def make_intervals(sample: Sample, fit: Fit) -> Intervals:
    """Intervals for the topics and the controls."""
    shape, unbounded = fit.estimate.shape, find_unbounded(sample, fit)
    contrasts = centring(unbounded, shape[-1])
    sampling, df, hidden = _sandwich(sample, fit, contrasts)
    model, topic, prior = (
        contrasts @ part @ contrasts.T
        for part in (
            fit.debiased.model_covariance,
            fit.debiased.topic_covariance,
            fit.prior_covariance,
        )
    )

    # Residuals vanish as classes separate or grow rare, and the sandwich with them, so the family's
    # own variance is a floor. The noisy estimate from groups would hit it too often by chance.
    variance = np.diag(sampling)
    if sample.family.known_variance and (sample.groups is None or unbounded.any()):
        variance = np.maximum(variance, np.diag(model))
    variance = variance + np.diag(prior) + np.maximum(np.diag(topic), 0)

    if sample.family.known_variance:  # a rare outcome is as informative as its few occurrences
        events = (sample.outputs > 0).sum(0)
        if sample.is_categorical:
            events = np.minimum(events, len(sample.rows) - events)
        df = np.minimum(df, np.repeat(np.maximum(events, 1), shape[-1]))

    # The parts' sum gives the correlations.
    total = sampling + prior + _positive_part(topic)
    n_topics = shape[-1] - len(sample.control_scale) - 1
    units = np.resize(
        sample.y_scale / np.r_[np.ones(n_topics), sample.control_scale, 1], len(total)
    )
    # The documents kept for response topics' intervals can lack a rare control altogether.
    varies = np.r_[np.ones(n_topics, bool), np.ptp(sample.free, axis=0) > 0, True]
    known = (np.diag(total) > 0) & ~hidden & ~fit.unknown & np.resize(varies, len(total))
    scale = known * units * np.sqrt(abs(variance) / np.where(known, np.diag(total), 1))
    covariance = total * np.outer(scale, scale) + np.diag(np.where(known, 0, np.inf))

    reported = np.arange(len(total)).reshape(shape)[..., :-1]  # all but the intercepts
    return Intervals(
        estimate=(contrasts @ fit.estimate.ravel() * units)[reported],
        covariance=covariance[np.ix_(reported.ravel(), reported.ravel())],
        df=df[reported],
        unbounded=unbounded.reshape(shape[:-1]),
        sparse=fit.n_active is not None,
        converged=fit.converged,
    )
