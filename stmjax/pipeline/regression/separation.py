"""Classes that the covariates tell apart without error, whose effects have no upper bound."""

import numpy as np
from scipy.optimize import linprog

from stmjax.pipeline.regression.debiasing import LARGEST_PULL, Fit
from stmjax.pipeline.regression.sample import Sample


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
    unbounded = np.full(sample.outputs.shape[1], fit.shrunk)
    if fit.shrunk or not sample.family.known_variance:
        return unbounded
    if sample.is_categorical:
        fitted = np.asarray(fit.debiased.fitted)[: len(sample.rows)]
        # With nearly as many columns as rows, some plane always separates.
        design = fit.design if fit.n_active is None else None
        for output, members in enumerate(sample.outputs.T > 0):
            unbounded[output] = _is_separated(members, fitted[:, output], design)

    # So are those that only the weak prior holds back.
    while unbounded.mean() < 0.5:
        pulls = fit.pulls(centring(unbounded, fit.design.shape[1])).max(1) * ~unbounded
        if pulls.max() <= LARGEST_PULL:
            return unbounded
        unbounded[pulls.argmax()] = True
    return np.ones_like(unbounded)  # too few classes are left to measure the others against
