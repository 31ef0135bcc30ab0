"""Choose and run the debiasing that suits a sample."""

from typing import NamedTuple

import jax
import numpy as np

from stmjax.kernels.debias import Debiased, debias, debias_fully
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.regression.directions import sparse_inverse
from stmjax.pipeline.regression.lasso import search_path
from stmjax.pipeline.regression.sample import Sample

_ROWS_PER_COLUMN = 3  # with fewer, the m_k take over from the exact inverse

# A prior too weak to move what the data can tell keeps the rest finite, with wide intervals.
_PRECISION = 1e-2
_GAUSSIAN_PRECISION = 1e-6

_debias = quick_jit(debias)
_debias_fully = quick_jit(debias_fully, static_argnames="firth")


class Fit(NamedTuple):
    """A debiased fit on the host, and how it came about."""

    debiased: Debiased
    design: np.ndarray  # the mean over draws, with the controls and the intercept
    used: np.ndarray  # the rows that the score summed
    precision: np.ndarray
    unknown: np.ndarray
    converged: bool
    n_active: int | None = None  # the lasso's parameters, where the directions are the m_k

    @property
    def estimate(self) -> np.ndarray:
        """Topics, controls and intercept, with a leading axis of classes if there is one."""
        coef, intercept, free = self.debiased.params
        return np.concatenate([coef, free, intercept[..., None]], -1)

    def prior_effects(self) -> tuple[np.ndarray, np.ndarray]:
        """How far the weak prior moved the estimate, and the covariance that it leaves."""
        directions = np.asarray(self.debiased.directions)
        weighted = directions * np.resize(self.precision, len(directions))
        return weighted @ self.estimate.ravel(), weighted @ directions.T


def debias_sample(sample: Sample, draws: np.ndarray, split: bool, seed: int) -> Fit:
    """Debias. With enough documents the step is repeated, so that the lasso drops out."""
    if len(sample.rows) < draws.shape[1]:
        draws = draws[:, sample.rows]
    _, n_rows, n_topics = draws.shape
    family, n_outputs = sample.family, sample.outputs.shape[1]
    mean = draws.mean(0).astype(np.float64)
    design = np.column_stack([mean - mean.mean(1, keepdims=True), sample.free, np.ones(n_rows)])

    first = second = np.ones(n_rows, bool)
    if split:  # the paper's Algorithm 2: directions from one half, the score from the other
        first = np.random.default_rng(seed).permutation(n_rows) < n_rows // 2
        second = ~first
    sparse = n_topics > 1 and first.sum() < _ROWS_PER_COLUMN * design.shape[1]
    precision = np.full(design.shape[1], _GAUSSIAN_PRECISION if family.quadratic else _PRECISION)
    precision[-1] = 0
    unknown = np.zeros(n_outputs * design.shape[1], bool)
    x = np.asarray(sample.pad(draws, 1), np.float64)

    if not (split or sparse):
        with jax.enable_x64():
            fit, info = jax.device_get(
                _debias_fully(
                    x, **sample.arguments(), precision=precision, firth=family.known_variance
                )
            )
        return Fit(fit, design, second, precision, unknown, bool(info.converged))

    params, lasso = search_path(sample, mean, seed=seed)
    with jax.enable_x64():
        fit = jax.device_get(_debias(params, x, **sample.arguments(first), precision=precision))
        directions = fit.directions
        if sparse:
            directions, unknown = sparse_inverse(
                fit.score.information, n_topics, n_outputs, first.sum()
            )
        directions = directions * (sample.weights @ first) / (sample.weights @ second)
        fit = jax.device_get(_debias(params, x, **sample.arguments(second), directions=directions))
    n_active = None
    if sparse:
        entered = np.count_nonzero(params.coef) / n_outputs
        n_active = round(max(entered - 1, 0)) + sample.free.shape[1] + 1
    return Fit(fit, design, second, precision, unknown, lasso.converged, n_active)
