"""From covariates and responses to coefficients and intervals, for every method and family."""

from stmjax.pipeline.regression.inference import fit_intervals
from stmjax.pipeline.regression.intervals import Intervals
from stmjax.pipeline.regression.lasso import Lasso
from stmjax.pipeline.regression.sample import Sample, make_sample
from stmjax.pipeline.regression.stage import Covariate, Regression, fit_regressions

__all__ = [
    "Covariate",
    "Intervals",
    "Lasso",
    "Regression",
    "Sample",
    "fit_intervals",
    "fit_regressions",
    "make_sample",
]
