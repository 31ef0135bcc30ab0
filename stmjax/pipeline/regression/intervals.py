"""Debiased coefficients with their uncertainty."""

from dataclasses import dataclass

import numpy as np
from scipy import special


@dataclass(frozen=True)
class Intervals:
    """One response's debiased fit. Columns are the topics, then the controls.

    Attributes
    ----------
    estimate : ndarray of shape (n_columns,) or (n_classes, n_columns)
    covariance : ndarray
        Of `estimate.ravel()`. What the data cannot tell has infinite variance.
    df : ndarray
        Each estimate's degrees of freedom.
    unbounded : ndarray of shape () or (n_classes,)
        The class is separated from the rest, so the data bound its effects' sizes only from below.
        Either all classes are, or a minority; estimates are then centred over the majority.
    sparse : bool
        Documents were too few for the exact inverse, so the intervals rest on few topics mattering.
    converged : bool
    uses_alternative : bool
        The alternative covariate fitted clearly better, and these intervals are for it.
    """

    estimate: np.ndarray
    covariance: np.ndarray
    df: np.ndarray
    unbounded: np.ndarray
    sparse: bool
    converged: bool
    uses_alternative: bool = False

    @property
    def std_errors(self) -> np.ndarray:
        """Standard errors, shaped like `estimate`."""
        return np.sqrt(np.diag(self.covariance)).reshape(self.estimate.shape)

    @property
    def pvalues(self) -> np.ndarray:
        """Two-sided p-values against zero."""
        return 2 * special.stdtr(self.df, -abs(self.estimate) / self.std_errors)

    def conf_int(self, *, level: float = 0.95) -> np.ndarray:
        """Lower and upper ends, along a last axis."""
        if not 0 < level < 1:
            raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level!r}.")
        margin = special.stdtrit(self.df, (1 + level) / 2) * self.std_errors
        ends = np.stack([self.estimate - margin, self.estimate + margin], -1)
        # Under separation any multiple of the fit above one fits as well, or better.
        outward = self.unbounded[..., None, None] & (ends * [-1, 1] > 0)
        return np.where(outward, [-np.inf, np.inf], ends)
