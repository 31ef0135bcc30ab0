"""How far single rows move a regression's estimate.

These take NumPy arrays as they are, so that the linear fit compiles nothing more for them.
"""

from stmjax.kernels.topics.covariates import Values

_LEAST_RESIDUAL_SHARE = 1e-6


def deletion_steps(
    scores: Values, design: Values, curvature: Values, directions: Values
) -> tuple[Values, Values]:
    """What each row adds to the estimate by one Newton step, and the row's leverage.

    For one output: `scores` and `design` are (rows, columns), `curvature` is (rows,), and
    `directions` is the information's inverse. For a linear model this is the exact jackknife.
    """
    xp = scores.__array_namespace__()
    leverage = curvature * (design @ directions * design).sum(1)
    leverage = xp.clip(leverage, 0, 1 - _LEAST_RESIDUAL_SHARE)
    return scores @ directions.T / (1 - leverage[:, None]), leverage


def variance_shares(steps: Values) -> Values:
    """Each row's share of each column's jackknife variance."""
    xp = steps.__array_namespace__()
    return steps**2 / xp.maximum((steps**2).sum(0), xp.finfo(steps.dtype).tiny)
