"""Classes that the covariates tell apart without error, whose effects have no upper bound."""

import numpy as np
from scipy.optimize import linprog

from stmjax.pipeline.regression.debiasing import Fit
from stmjax.pipeline.regression.sample import Sample

_LARGEST_PULL = 0.5  # standard errors by which the weak prior may move a bounded estimate


def _is_separated(members: np.ndarray, fitted: np.ndarray, design: np.ndarray | None) -> bool:
    """Whether the fit, or any plane in `design`, parts the `members` from all the others."""
    inside, outside = fitted[members], fitted[~members]
    if not len(inside):
        return True
    overlap = min((inside <= outside.max()).sum(), (outside >= inside.min()).sum())
    # A regularised fit of separated classes can misplace a few rows, but not many.
    if design is None or not 0 < overlap <= 2 * design.shape[1]:
        return not overlap
    signed, margins = np.where(members[:, None], -design, design), -np.ones(len(design))
    return bool(linprog(np.zeros(design.shape[1]), signed, margins, bounds=(None, None)).success)


def centring(unbounded: np.ndarray, n_columns: int) -> np.ndarray:
    """Centre over the bounded classes, since an average with any other in it is unbounded too."""
    over_classes = np.eye(len(unbounded))
    if (~unbounded).sum() > 1:
        over_classes -= ~unbounded / (~unbounded).sum()
    return np.kron(over_classes, np.eye(n_columns))


def find_unbounded(sample: Sample, fit: Fit) -> np.ndarray:
    """Which outputs' effects the data bound only from below."""
    unbounded = np.zeros(sample.outputs.shape[1], bool)
    if not sample.family.known_variance:
        return unbounded
    if sample.is_categorical:
        fitted = np.asarray(fit.debiased.fitted)[: len(sample.rows)]
        # With nearly as many columns as rows, some plane always separates.
        design = fit.design if fit.n_active is None else None
        for output, members in enumerate(sample.outputs.T > 0):
            unbounded[output] = _is_separated(members, fitted[:, output], design)

    # Labels can also be more predictable than uncertain covariates allow at any finite size. Then
    # only the prior holds the estimate back.
    shift, covariance = fit.prior_effects()
    covariance = covariance + fit.debiased.model_covariance
    while (~unbounded).sum() > sample.family.relative:
        contrasts = centring(unbounded, fit.design.shape[1])
        variances = np.maximum(np.vecdot(contrasts @ covariance, contrasts), 1e-300)
        pulls = (abs(contrasts @ shift) / np.sqrt(variances)).reshape(len(unbounded), -1).max(1)
        if pulls[~unbounded].max() <= _LARGEST_PULL:
            return unbounded
        unbounded[np.where(unbounded, 0, pulls).argmax()] = True
    return np.ones_like(unbounded)
