"""The distribution of a cluster-robust t statistic when clusters are few.

Under a working model of normal noise plus a random effect for each cluster (Imbens and Kolesar,
2016), the estimate and the clusters' scores are jointly normal, so the statistic's distribution is
known. Satterthwaite's two moments of it are far too cautious below about four degrees of freedom.
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from stmjax.kernels.regression.sandwich import FITTED_EXACTLY, RANK_CUTOFF

FEW_CLUSTERS = 100
"""With more clusters than this, Satterthwaite's degrees of freedom are accurate."""

_LEVEL = 0.05  # where the t distribution is made to agree with the exact one
_SINES = np.sin((np.arange(24) + 0.5) * np.pi / 48)[:, None, None] ** 2
_DFS = np.geomspace(1e3, 0.5, 300)
_QUANTILES = special.stdtrit(_DFS, 1 - _LEVEL / 2)


class _Projections(NamedTuple):
    """How each cluster's adjusted score and its random effect lie in the whitened design."""

    scores: np.ndarray  # (clusters, parameters, rank)
    effects: np.ndarray  # (clusters, outputs, rank)
    crossed: np.ndarray  # (clusters, parameters, outputs): the two's inner products
    shares: np.ndarray  # (clusters, parameters): its part of the variance if rows are independent


def _effect_ratio(
    residuals: np.ndarray, curvature: np.ndarray, groups: np.ndarray, effects: np.ndarray
) -> float:
    """The variance of the clusters' effects over that of the rows' own noise, by moments.

    Clusters are numbered as in `effects`.
    """
    n_groups, n_outputs, _ = effects.shape
    if len(groups) < 2 * n_groups:
        return 0.0
    sums, own = np.zeros((n_groups, n_outputs)), np.zeros((n_groups, n_outputs, n_outputs))
    np.add.at(sums, groups, residuals)
    np.add.at(own, groups, curvature)
    masses = np.maximum(np.einsum("gcc->g", own), 1e-300)
    row_masses = np.einsum("icc->i", curvature)
    within = residuals - sums[groups] * (row_masses / masses[groups])[:, None]
    noise = (within**2).sum() / masses.sum() * len(groups) / (len(groups) - n_groups)

    # What each cluster's effect leaves in each cluster's sum of residuals.
    left = -np.einsum("gcr,hdr->ghcd", effects, effects, optimize=True)
    left[np.diag_indices(n_groups)] += own
    from_noise = (np.einsum("ggcc->g", left) / masses).sum()
    from_effects = ((left**2).sum((1, 2, 3)) / masses).sum()
    if from_noise < 1e-3 or noise <= 0:  # the clusters are among the controls
        return 0.0
    return max(((sums**2).sum(1) / masses).sum() / noise - from_noise, 0) / from_effects


def _critical_values(loadings: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """For each row, the c with `P((b'w)^2 > c^2 sum(weights w^2)) = _LEVEL`, w standard normal.

    `loadings` is b squared. The difference of the two sides is a quadratic form with one positive
    eigenvalue m, so Craig's formula gives its tail as an integral over an angle. The search is on
    `c^2 / m`, from which m follows without a decomposition.
    """
    low, high = np.full((len(weights), 1), -10.0), np.full((len(weights), 1), 25.0)
    for _ in range(22):
        middle = (low + high) / 2
        scaled = np.exp(middle) * weights
        positive = loadings / (1 + scaled)
        deflated = (positive / (_SINES + scaled)).sum(-1) / positive.sum(-1) * _SINES[..., 0]
        tail = (np.exp(-np.log1p(scaled / _SINES).sum(-1) / 2) / np.sqrt(deflated)).mean(0)
        too_low = tail[:, None] > _LEVEL
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return np.sqrt(np.exp(middle[:, 0]) * positive.sum(-1))


def _calibrate(
    parts: _Projections, contrasts: np.ndarray, ratio: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each parameter's degrees of freedom, and the factor for its variance."""
    n_groups, loadings, weights, corrections = len(parts.effects), [], [], []
    for parameter, direction in enumerate(contrasts):
        scores, shares = parts.scores[:, parameter], parts.shares[:, parameter]
        # What each cluster's effect adds to each cluster's score, and to the estimate.
        to_scores = -np.tensordot(scores, parts.effects, (1, 2))
        to_scores[np.diag_indices(n_groups)] += parts.crossed[:, parameter]
        to_scores, to_estimate = (
            to_scores.reshape(n_groups, -1),
            (parts.effects @ direction).ravel(),
        )

        covariance = -scores @ scores.T
        np.fill_diagonal(covariance, shares)
        values, vectors = np.linalg.eigh(covariance + ratio * to_scores @ to_scores.T)
        variance = max(shares.sum() + ratio * to_estimate @ to_estimate, 1e-300)
        values = np.maximum(values / variance, 1e-12)
        explained = (ratio * vectors.T @ (to_scores @ to_estimate) / variance) ** 2 / values
        loadings.append([*explained, max(1 - explained.sum(), 1e-12)])
        weights.append([*values / values.sum(), 0])
        corrections.append(1 / values.sum())
    critical = _critical_values(np.array(loadings), np.array(weights))
    df = np.minimum(np.interp(critical, _QUANTILES, _DFS), max(n_groups - 1, 1))
    # An estimate that moves with its own residuals can have shorter tails than any such t.
    shortfall = np.minimum(critical / special.stdtrit(df, 1 - _LEVEL / 2), 1)
    return df, np.array(corrections) * shortfall**2


def correct_for_few_clusters(
    design: np.ndarray,
    curvature: np.ndarray,
    residuals: np.ndarray,
    groups: np.ndarray,
    contrasts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Each contrast's degrees of freedom, and the factor for its variance from CR2.

    Parameters
    ----------
    design : (rows, columns), the intercept last
    curvature : (rows, outputs, outputs), weighted
    residuals : (rows, outputs), weighted
    groups : (rows,) integers
    contrasts : (contrasts, parameters)
    """
    labels, groups = np.unique(groups, return_inverse=True)
    n_columns, size = design.shape[1], contrasts.shape[1]

    def information(rows: np.ndarray | slice) -> np.ndarray:
        x, weights = design[rows], curvature[rows].swapaxes(0, 1)
        return np.vstack([x.T @ (w[:, :, None] * x[:, None]).reshape(-1, size) for w in weights])

    values, vectors = np.linalg.eigh(information(slice(None)))
    kept = values > RANK_CUTOFF * values[-1]
    whiten, colour = (vectors[:, kept] * values[kept] ** power for power in (-0.5, 0.5))
    contrasts, intercepts = contrasts @ whiten, colour[n_columns - 1 :: n_columns]

    def project(group: int) -> _Projections:
        own = whiten.T @ information(groups == group) @ whiten
        leverage, axes = np.linalg.eigh(own)
        left, along = leverage < FITTED_EXACTLY, contrasts @ axes
        visible = left * np.maximum(leverage, 0)
        scores = along * (visible / np.sqrt(1 - visible)) @ axes.T
        return _Projections(scores, intercepts @ own, scores @ intercepts.T, along**2 @ visible)

    parts = _Projections(*map(np.stack, zip(*map(project, range(len(labels))), strict=True)))
    return _calibrate(parts, contrasts, _effect_ratio(residuals, curvature, groups, parts.effects))
