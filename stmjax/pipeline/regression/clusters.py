"""Sandwich errors that stay right when clusters are few or uneven.

This is Bell and McCaffrey's (2002) CR2 with Satterthwaite's degrees of freedom, in the linear model
that a GLM's last Newton step solves. Without groups each document is a cluster, which gives HC2.
With few clusters, `few_clusters` refines the degrees of freedom.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from stmjax.pipeline.regression.few_clusters import Projections, calibrate, effect_ratio

_FITTED_EXACTLY = 0.999  # a leverage beyond which no residual is left
_FEW_CLUSTERS = 100
_BATCH_ENTRIES = 2_000_000


def _batches(groups: np.ndarray, entries_per_row: int) -> Iterator[np.ndarray]:
    """The rows of clusters of one size, as (clusters, size), in batches of bounded memory."""
    sizes = np.bincount(groups)
    order = np.lexsort([groups, sizes[groups]])
    for size in np.unique(sizes[sizes > 0]):
        members = order[sizes[groups[order]] == size].reshape(-1, size)
        length = max(1, _BATCH_ENTRIES // (size * entries_per_row))
        yield from (members[start : start + length] for start in range(0, len(members), length))


def _square_roots(curvature: np.ndarray) -> np.ndarray:
    """For each row's curvature V, a matrix R with R'R = V."""
    if curvature.shape[1] == 1:
        return np.sqrt(np.maximum(curvature, 0))
    values, vectors = np.linalg.eigh(curvature)
    return np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.mT


def _orthogonal_rows(blocks: np.ndarray) -> np.ndarray:
    """Rotate each block's rows until they are orthogonal, and no more than its columns."""
    if blocks.shape[1] == 1:
        return blocks
    if blocks.shape[1] <= blocks.shape[2]:
        return np.linalg.eigh(blocks @ blocks.mT)[1].mT @ blocks
    values, vectors = np.linalg.eigh(blocks.mT @ blocks)
    return np.sqrt(np.maximum(values, 0))[:, :, None] * vectors.mT


class Sandwich(NamedTuple):
    """The sandwich's filling, and what to make of each parameter's variance from it."""

    meat: np.ndarray
    df: np.ndarray
    correction: np.ndarray  # a factor for the variance, from the working model
    visible: np.ndarray  # its share that residuals can reveal; less than one if one cluster decides


def cluster_sandwich(
    design: np.ndarray,
    curvature: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    contrasts: np.ndarray,
) -> Sandwich:
    """Add up the clusters' scores, having undone the fit's shrinking of their residuals.

    Parameters
    ----------
    design : (rows, columns), the intercept last
    curvature : (rows, outputs, outputs), weighted
    scores : (rows, outputs * columns), weighted
    groups : (rows,) integers
    contrasts : (combinations, parameters), the combinations that will be reported
    """
    (n_rows, n_columns), n_outputs, size = design.shape, curvature.shape[1], scores.shape[1]
    weighted = (curvature[:, c, :, None] * design[:, None] for c in range(n_outputs))
    values, vectors = np.linalg.eigh(
        np.vstack([design.T @ w.reshape(n_rows, -1) for w in weighted])
    )
    kept = values > 1e-12 * values[-1]
    whiten, colour = (vectors[:, kept] * values[kept] ** power for power in (-0.5, 0.5))
    by_output, contrasts = whiten.reshape(n_outputs, n_columns, -1), contrasts @ whiten
    intercepts = slice(n_columns - 1, None, n_columns)

    few, projections, order = len(np.unique(groups)) <= _FEW_CLUSTERS, [], []
    meat, (shares, squares) = np.zeros((size, size)), np.zeros((2, len(contrasts)))
    for members in _batches(groups, n_outputs * size):
        rows = members.ravel()
        block = _square_roots(curvature[rows]) @ (design[rows] @ by_output).swapaxes(0, 1)
        block = block.reshape(len(members), -1, block.shape[-1])
        block = _orthogonal_rows(block)
        leverage = (block**2).sum(-1)
        left = leverage < _FITTED_EXACTLY
        inflation = left / np.sqrt(np.where(left, 1 - leverage, 1))

        total = scores[members].sum(1)
        along = (block @ (total @ whiten)[:, :, None])[..., 0]
        extra = along * (inflation - 1) / np.maximum(leverage, 1e-12)
        total += (extra[:, None] @ block)[:, 0] @ colour.T
        meat += total.T @ total

        loadings = (block.reshape(-1, block.shape[-1]) @ contrasts.T).reshape(*left.shape, -1)
        share = (left[:, :, None] * loadings**2).sum(1)
        shares += share.sum(0)
        squares += (share**2).sum(0)
        if few:
            adjusted, effect = (inflation[:, :, None] * loadings).mT, block @ colour[intercepts].T
            projections.append((adjusted @ block, effect.mT @ block, adjusted @ effect, share))
            order.append(groups[members[:, 0]])

    # Clusters' residuals are correlated through the shared fit; among many, that is negligible.
    df, correction = shares**2 / np.maximum(squares, 1e-300), np.ones(len(contrasts))
    if few:
        parts = Projections(*map(np.concatenate, zip(*projections, strict=True)))
        renumbered = np.argsort(np.concatenate(order))[np.unique(groups, return_inverse=True)[1]]
        ratio = effect_ratio(scores[:, intercepts], curvature, renumbered, parts.effects)
        df, correction = calibrate(parts, contrasts, ratio)
    visible = shares / np.maximum((contrasts**2).sum(1), 1e-300)
    return Sandwich(meat, np.maximum(df, 0.5), correction, visible)
