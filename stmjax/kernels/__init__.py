"""Pure statistical kernels."""

from stmjax.kernels.clime import solve_clime
from stmjax.kernels.debias import Debiased, debias, debias_fully
from stmjax.kernels.dispersion import fit_dispersion
from stmjax.kernels.embedding import Embedding, embedding_loss, fit_embedding, start_embedding
from stmjax.kernels.families import Family
from stmjax.kernels.glm import GLMParams, cross_validate_glm, fit_glm, fit_glm_path
from stmjax.kernels.inverse import LoadingPaths, Loadings, fit_loading_paths, fit_loadings
from stmjax.kernels.words import OverdispersedWords, PoissonWords, poisson_words

__all__ = [
    "Debiased",
    "Embedding",
    "Family",
    "GLMParams",
    "LoadingPaths",
    "Loadings",
    "OverdispersedWords",
    "PoissonWords",
    "cross_validate_glm",
    "debias",
    "debias_fully",
    "embedding_loss",
    "fit_dispersion",
    "fit_embedding",
    "fit_glm",
    "fit_glm_path",
    "fit_loading_paths",
    "fit_loadings",
    "poisson_words",
    "solve_clime",
    "start_embedding",
]
