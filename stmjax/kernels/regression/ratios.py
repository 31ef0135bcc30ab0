"""Fieller's intervals, for a coefficient that is a bounded effect over a positive slope.

All but `ratio_step` take NumPy arrays as they are, so that reading an interval compiles nothing.
"""

import jax.numpy as jnp
from jaxtyping import Array

from stmjax.kernels.topics.covariates import Values

NO_SLOPE = 0.5
"""The share of a slope that one step leaves if the true slope is zero.

With uncertain covariates the score is linear in the slope's square, so the step goes half way.
"""


def centring(baseline: Values, n_columns: int) -> Values:
    """The contrasts that measure each class's parameters against the average class's."""
    xp, dtype = baseline.__array_namespace__(), baseline.dtype
    return xp.kron(xp.eye(len(baseline), dtype=dtype) - baseline, xp.eye(n_columns, dtype=dtype))


def ratio_step(
    start: Array, step: Array, contrasts: Array, slopes: Array, gradient: Array
) -> tuple[Array, Array, Array]:
    """Take a step in the slopes and in coefficient times slope, and then divide.

    Parameters
    ----------
    start : (outputs, columns)
    step : (parameters,)
    contrasts : (parameters, parameters), which give the coefficients
    slopes, gradient : what `mean_slopes` returns at `start`

    Returns
    -------
    estimate : (parameters,)
    bounded : (parameters + outputs, parameters)
        The derivatives of the products and then of the slopes, each over its new slope.
    back : (parameters + outputs, parameters + outputs)
        Takes changes in those to changes in the estimate and in the slopes' logarithms.
    """
    n_outputs, n_columns = start.shape
    relative = gradient.reshape(n_outputs, -1) / slopes[:, None]
    left = jnp.maximum(1 + relative @ step, NO_SLOPE)[:, None]
    owners = jnp.repeat(jnp.eye(n_outputs, dtype=start.dtype), n_columns, axis=0)
    coef = contrasts @ start.ravel()
    products = (contrasts + coef[:, None] * (owners @ relative)) / (owners @ left)
    estimate = coef / (owners @ left)[:, 0] + products @ step
    division = jnp.pad(estimate[:, None] * owners, ((0, n_outputs), (start.size, 0)))
    back = jnp.eye(len(division), dtype=start.dtype) - division
    return estimate, jnp.concatenate([products, relative / left]), back


def null_variance(
    estimate: Values, variance: Values, covariance: Values, slope_variance: Values
) -> Values:
    """The variance that tests a ratio against zero: its numerator's, over the slope squared.

    `variance` is the ratio's by the delta method, `slope_variance` that of the slope's logarithm,
    and `covariance` is between the two.
    """
    return variance + 2 * estimate * covariance + estimate**2 * slope_variance


def fieller_interval(
    estimate: Values, variance: Values, covariance: Values, slope_variance: Values, quantile: Values
) -> Values:
    """The values around `estimate` that the test at `quantile` accepts, ends along a last axis.

    An end is infinite if the slope cannot be told from zero. With a known slope this is Wald's.
    """
    xp = estimate.__array_namespace__()
    # The test accepts `estimate + 1 / u` where this quadratic in u is not negative:
    # variance u^2 - 2 covariance u + slope_variance - 1 / quantile^2.
    known = xp.isfinite(variance) & (variance > 0)
    variance = xp.where(known, variance, 1)
    square = covariance**2 - variance * (slope_variance - quantile**-2.0)
    root = xp.sqrt(xp.where(square > 0, square, 1))
    ends = []
    for side in (-1, 1):
        steepness = root + side * covariance
        bounded = known & (square > 0) & (steepness > 0)
        margin = xp.where(bounded, variance / xp.where(bounded, steepness, 1), xp.inf)
        ends.append(estimate + side * margin)
    return xp.stack(ends, -1)
