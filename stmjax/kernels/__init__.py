"""Pure statistical kernels."""

from stmjax.kernels.clime import solve_clime
from stmjax.kernels.debias import Debiased, debias, debias_fully
from stmjax.kernels.families import Family
from stmjax.kernels.glm import GLMParams, cross_validate_glm, fit_glm, fit_glm_path

__all__ = [
    "Debiased",
    "Family",
    "GLMParams",
    "cross_validate_glm",
    "debias",
    "debias_fully",
    "fit_glm",
    "fit_glm_path",
    "solve_clime",
]
