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


def _can_be_baseline(sample: Sample, unbounded: np.ndarray) -> bool:
    """Whether the bounded classes are enough to measure the others against."""
    return (~unbounded).sum() > 1 and sample.class_shares @ ~unbounded > 0.5


def baseline_weights(sample: Sample, unbounded: np.ndarray) -> np.ndarray:
    """Each class's part in the average class. They go by size, so that a rare one has little say.

    An average with an unbounded class in it is unbounded too, so those are left out if they can be.
    """
    if not sample.family.relative:
        return np.zeros(1)
    shares = sample.class_shares
    if _can_be_baseline(sample, unbounded):
        shares = shares * ~unbounded
    return shares / shares.sum()


def centring(baseline: np.ndarray, n_columns: int) -> np.ndarray:
    """The contrasts that measure each class's parameters against the average class's."""
    return np.kron(np.eye(len(baseline)) - baseline, np.eye(n_columns))


def find_separated(sample: Sample, fit: Fit) -> np.ndarray:
    """The outputs that the mean covariates tell without error, or that only the prior holds."""
    fit, separated = fit.on_mean or fit, np.zeros(sample.outputs.shape[1], bool)
    if not sample.family.known_variance:
        return separated
    if sample.is_categorical:
        fitted = np.asarray(fit.debiased.fitted)[: len(sample.rows)]
        # With nearly as many columns as rows, some plane always separates.
        design = fit.design if fit.n_active is None else None
        for output, members in enumerate(sample.outputs.T > 0):
            separated[output] = _is_separated(members, fitted[:, output], design)

    while not separated.all():
        contrasts = centring(baseline_weights(sample, separated), fit.design.shape[1])
        pulls = fit.pulls(contrasts).max(1) * ~separated
        if pulls.max() <= LARGEST_PULL:
            break
        separated[pulls.argmax()] = True
    return separated


def spread_unbounded(sample: Sample, unbounded: np.ndarray) -> np.ndarray:
    """If the average class is unbounded, so is every class that is measured against it."""
    return unbounded if _can_be_baseline(sample, unbounded) else unbounded | unbounded.any()
