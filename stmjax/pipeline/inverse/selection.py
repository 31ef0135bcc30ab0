"""Each word's path, and the step on it that an information criterion picks."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import gammainc

from stmjax.kernels.inverse.loadings import LoadingPaths, Loadings, fit_loading_paths
from stmjax.pipeline.inverse.blocks import Block


@dataclass(frozen=True)
class Settings:
    """How to fit; `DistributedMultinomialRegression` describes each setting."""

    alpha: float | None = None
    gamma: float = 0.0
    gamma_scale: str = "standard"
    criterion: str = "aicc"
    n_alphas: int = 100
    min_alpha_ratio: float = 0.01
    shift: str = "fixed"
    random_effects: bool = False
    keep_paths: bool = False
    tol: float = 1e-10
    max_iter: int = 200


class WordPaths(NamedTuple):
    """Every step of every word's path. The first two axes are words and steps."""

    alphas: np.ndarray
    coef: np.ndarray
    intercept: np.ndarray
    df: np.ndarray
    deviance: np.ndarray
    criterion: np.ndarray


class WordFits(NamedTuple):
    """Every word's selected fit. The first axis is the words."""

    coef: np.ndarray
    intercept: np.ndarray
    deviance: np.ndarray
    converged: np.ndarray
    n_iter: np.ndarray  # Newton steps, which a block's words take together
    penalty: np.ndarray  # on each standardised column, in the units of the kernels
    dispersion: np.ndarray
    alpha: np.ndarray
    alpha_max: np.ndarray
    step: np.ndarray
    df: np.ndarray
    paths: WordPaths | None


def information_criterion(name: str, deviance: np.ndarray, df: np.ndarray, n: int) -> np.ndarray:
    """AIC, BIC, or corrected AIC, which is infinite without a spare degree of freedom."""
    if name != "aicc":
        return deviance + df * (2 if name == "aic" else np.log(n))
    spare = n - df - 1
    return np.where(spare > 0, deviance + 2 * df * n / np.where(spare > 0, spare, 1), np.inf)


def _original_scale(block: Block, fit: Loadings | LoadingPaths) -> tuple[np.ndarray, np.ndarray]:
    design = block.design
    coef = np.asarray(fit.coef)[..., : len(design.spread)] / design.spread
    baseline = np.log(block.totals / design.sizes.sum()) - coef @ design.centre
    return coef, baseline + block.intercept(fit.coef, fit.loss)


def _degrees_of_freedom(
    block: Block, paths: LoadingPaths, summed_penalty: np.ndarray, gamma: float
) -> np.ndarray:
    penalised = np.flatnonzero(~block.problem.free)
    zero = np.asarray(paths.coef)[..., penalised] == 0
    if gamma == 0:
        shares = ~zero
    else:
        # Taddy's heuristic: the chance that the gradient, last seen with the loading at zero, beats
        # a penalty drawn from its gamma prior.
        steps = np.arange(len(zero))[:, None, None]
        latest = np.maximum.accumulate(np.where(zero, steps, 0))
        pull = np.take_along_axis(abs(np.asarray(paths.gradient)[..., penalised]), latest, 0)
        shape = np.maximum(summed_penalty[..., None] / gamma, np.finfo(float).tiny)
        shares = gammainc(shape, pull * block.scale[:, None] / gamma)
    return 1.0 + block.problem.free.sum() + shares.sum(axis=-1)


def _steps_to_fit(settings: Settings, n_penalised: int) -> np.ndarray:
    # A lone lasso loading never returns to zero, and its deviance only falls: an end must win.
    if n_penalised == 1 and settings.gamma == 0 and not settings.keep_paths:
        return np.array([0, settings.n_alphas - 1])
    return np.arange(settings.n_alphas)


def select(block: Block, settings: Settings) -> WordFits:
    """Fit a block's paths and keep each word's best step, solved to the full tolerance."""
    free, n_documents = block.problem.free, len(block.design.sizes)
    steps = _steps_to_fit(settings, int((~free).sum()))
    ratios = settings.min_alpha_ratio ** (steps / (settings.n_alphas - 1))
    units = block.design.spread if settings.gamma_scale == "original" else np.ones(len(free))
    paths, info = block.run(
        fit_loading_paths,
        block.loss,
        ratios,
        block.widen(free, True),
        block.widen(settings.gamma / units),
        tol=settings.tol,
        max_iter=settings.max_iter,
    )
    alphas = ratios[:, None] * paths.largest * block.scale / n_documents
    df = _degrees_of_freedom(block, paths, n_documents * alphas, settings.gamma)
    deviance = block.deviance(paths.loss)
    criterion = information_criterion(settings.criterion, deviance, df, n_documents)
    best = criterion.argmin(axis=0), np.arange(len(block.words))

    kept = None
    if settings.keep_paths:
        parts = alphas, *_original_scale(block, paths), df, deviance, criterion
        kept = WordPaths(*(np.swapaxes(part, 0, 1) for part in parts))
    fit, solved = block.solve(paths.penalty[best], paths.coef[best])
    return WordFits(
        *_original_scale(block, fit),
        deviance=block.deviance(fit.loss),
        converged=solved.converged & info.converged,
        n_iter=np.full(len(block.words), solved.n_iter + info.n_iter),
        penalty=paths.penalty[best][:, : len(free)],
        dispersion=block.dispersion,
        alpha=alphas[best],
        alpha_max=alphas[0],
        step=steps[best[0]],
        df=df[best],
        paths=kept,
    )


def refit(block: Block, earlier: WordFits) -> WordFits:
    """Solve a block again at the penalties of `earlier`, which holds all words."""
    own = jax.tree.map(lambda values: values[block.words], earlier._replace(paths=None))
    fit, solved = block.solve(block.widen(own.penalty), block.widen(own.coef * block.design.spread))
    coef, intercept = _original_scale(block, fit)
    return own._replace(
        coef=coef,
        intercept=intercept,
        deviance=block.deviance(fit.loss),
        converged=solved.converged,
        n_iter=own.n_iter + solved.n_iter,
    )


def fit_at(block: Block, alpha: float) -> WordFits:
    """Fit a block at one lasso penalty for all words."""
    free, ones = block.problem.free, np.ones(len(block.words))
    penalty = np.outer(alpha * len(block.design.sizes) / block.scale, ~free)
    fit, solved = block.solve(block.widen(penalty), np.zeros(block.loss.shape))
    coef, intercept = _original_scale(block, fit)
    return WordFits(
        coef,
        intercept,
        deviance=block.deviance(fit.loss),
        converged=solved.converged,
        n_iter=np.full(len(ones), solved.n_iter),
        penalty=penalty,
        dispersion=block.dispersion,
        alpha=alpha * ones,
        alpha_max=alpha * ones,
        step=np.zeros(len(ones), int),
        df=1.0 + ((coef != 0) | free).sum(axis=1),
        paths=None,
    )
