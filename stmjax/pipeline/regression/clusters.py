"""Sandwich errors that stay right when clusters are few or uneven.

This is Bell and McCaffrey's (2002) CR2 with Satterthwaite's degrees of freedom, in the linear model
that a GLM's last Newton step solves. Without groups each document is a cluster, which gives HC2.
"""

from collections.abc import Iterator

import numpy as np

_FITTED_EXACTLY = 0.999  # a leverage beyond which no residual is left
_FEW_CLUSTERS = 200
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


def adjust_scores(
    design: np.ndarray, curvature: np.ndarray, scores: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Undo the shrinking of each cluster's residuals by the fit.

    Parameters
    ----------
    design : (rows, columns)
    curvature : (rows, outputs, outputs), weighted
    scores : (rows, outputs * columns), weighted
    groups : (rows,) integers

    Returns
    -------
    meat
        The sum of the adjusted cluster scores' outer products.
    df
        Each parameter's degrees of freedom.
    visible
        The share of each parameter's variance that differences between clusters can reveal. It is
        below one for an effect that a single cluster decides, such as that cluster's own indicator.
    """
    n_outputs, size = curvature.shape[1], scores.shape[1]
    gram = np.vstack(
        [
            design.T @ (curvature[:, output, :, None] * design[:, None]).reshape(len(design), -1)
            for output in range(n_outputs)
        ]
    )
    values, vectors = np.linalg.eigh(gram)
    kept = values > 1e-12 * values[-1]
    whiten, colour = (vectors[:, kept] * values[kept] ** power for power in (-0.5, 0.5))
    by_output = whiten.reshape(n_outputs, design.shape[1], -1)

    few = len(np.unique(groups)) <= _FEW_CLUSTERS
    meat, shares, squares, overlaps = np.zeros((size, size)), np.zeros(size), np.zeros(size), []
    for members in _batches(groups, n_outputs * size):
        rows = members.ravel()
        block = _square_roots(curvature[rows]) @ (design[rows] @ by_output).swapaxes(0, 1)
        block = block.reshape(len(members), -1, block.shape[-1])
        if block.shape[1] > 1:  # make its rows orthogonal
            _, lengths, axes = np.linalg.svd(block, full_matrices=False)
            block = lengths[:, :, None] * axes
        leverage = (block**2).sum(-1)
        left = leverage < _FITTED_EXACTLY
        inflation = left / np.sqrt(np.where(left, 1 - leverage, 1))

        total = scores[members].sum(1)
        along = (block @ (total @ whiten)[:, :, None])[..., 0]
        extra = along * (inflation - 1) / np.maximum(leverage, 1e-300)
        total += (extra[:, None] @ block)[:, 0] @ colour.T
        meat += total.T @ total

        loadings = (block.reshape(-1, block.shape[-1]) @ whiten.T).reshape(*left.shape, size)
        share = (left[:, :, None] * loadings**2).sum(1)
        shares += share.sum(0)
        squares += (share**2).sum(0)
        if few:
            overlaps.append((inflation[:, :, None] * loadings).mT @ block)

    # Clusters' residuals are correlated through the shared fit; among many, that is negligible.
    if few:
        for parameter, overlap in enumerate(np.concatenate(overlaps).swapaxes(0, 1)):
            products = overlap @ overlap.T
            squares[parameter] += (products**2).sum() - (np.diag(products) ** 2).sum()
    df = np.maximum(shares**2 / np.maximum(squares, 1e-300), 1)
    return meat, df, shares / np.maximum((whiten**2).sum(1), 1e-300)
