"""Choose and run the debiasing that suits a sample."""

from typing import NamedTuple

import jax
import numpy as np

from stmjax.kernels.regression.classes import mean_slopes
from stmjax.kernels.regression.debias import Debiased, debias, debias_fully
from stmjax.kernels.regression.defaults import MAX_STEPS, most_steps, prior_precision
from stmjax.kernels.regression.directions import sparse_inverse
from stmjax.pipeline.regression.draws import Draws
from stmjax.pipeline.regression.lasso import search_path
from stmjax.pipeline.regression.sample import Sample
from stmjax.runtime.compiling import quick_jit

_ROWS_PER_COLUMN = 3  # with fewer, the m_k take over from the exact inverse

_SETTLED = 0.02  # the last step's length, in standard errors
LARGEST_PULL = 0.5  # standard errors by which a prior may move an estimate that counts as bounded

_debias = quick_jit(debias, static_argnames="extrapolate")
_debias_fully = quick_jit(debias_fully, static_argnames="firth")
_mean_slopes = quick_jit(mean_slopes)
_sparse_inverse = quick_jit(sparse_inverse, static_argnames=("n_topics", "n_outputs"))


class SampleFit(NamedTuple):
    """A debiased fit on the host, and how it came about."""

    debiased: Debiased
    design: np.ndarray  # the mean over draws, with the controls and the intercept
    used: np.ndarray  # the rows that the score summed
    precision: np.ndarray
    unknown: np.ndarray
    converged: bool
    n_active: int | None = None  # the lasso's parameters, where the directions are the m_k
    start: np.ndarray | None = None  # where the score was taken, if one step from the estimate
    on_mean: "SampleFit | None" = None  # gave the start, when the draws allowed no finite estimate
    slopes: tuple[np.ndarray, np.ndarray] | None = None  # `mean_slopes` where the score was taken

    @property
    def estimate(self) -> np.ndarray:
        """Topics, controls and intercept, with a leading axis of classes if there is one."""
        coef, intercept, free = self.debiased.params
        return np.concatenate([coef, free, intercept[..., None]], -1)

    @property
    def scored_at(self) -> np.ndarray:
        """Where the score was taken, as (outputs, columns)."""
        return np.atleast_2d(self.estimate if self.start is None else self.start)

    @property
    def step(self) -> np.ndarray:
        """The debiasing step from where the score was taken, without Firth's term or the prior."""
        if self.start is not None:
            return (self.estimate - self.start).ravel()
        return np.asarray(self.debiased.directions) @ self.debiased.score.rows.sum(0).ravel()

    def pulls(self, contrasts: np.ndarray) -> np.ndarray:
        """By how many standard errors the prior moved each contrast, as (outputs, columns)."""
        directions = np.asarray(self.debiased.directions)
        shift = contrasts @ (directions @ (self.precision * self.estimate).ravel())
        covariance = directions * np.resize(self.precision, len(directions)) @ directions.T
        covariance += self.debiased.model_covariance
        variances = np.maximum(np.vecdot(contrasts @ covariance, contrasts), 1e-20)
        return (abs(shift) / np.sqrt(variances)).reshape(-1, len(self.precision))


def debias_sample(sample: Sample, draws: Draws, split: bool, seed: int) -> SampleFit:
    """Debias. With enough documents the step is repeated, so that the lasso drops out."""
    family, n_outputs = sample.family, sample.outputs.shape[1]
    x, mean = draws.select(sample)
    n_rows, n_topics = mean.shape
    design = np.column_stack([mean - mean.mean(1, keepdims=True), sample.free, np.ones(n_rows)])

    first = second = np.ones(n_rows, bool)
    if split:  # the paper's Algorithm 2: directions from one half, the score from the other
        first = np.random.default_rng(seed).permutation(n_rows) < n_rows // 2
        second = ~first
    sparse = n_topics > 1 and first.sum() < _ROWS_PER_COLUMN * design.shape[1]
    precision = np.array(prior_precision(family, design.shape[1]))
    unknown = np.zeros(n_outputs * design.shape[1], bool)

    def repeat(x: jax.Array | np.ndarray, max_iter: int) -> SampleFit:
        options = {"precision": precision, "firth": family.known_variance, "max_iter": max_iter}
        with jax.enable_x64():
            fit, info = jax.device_get(_debias_fully(x, **sample.arguments(), **options))
        return SampleFit(fit, design, second, precision, unknown, bool(info.residual < _SETTLED))

    def with_slopes(fit: SampleFit) -> SampleFit:
        columns = sample.pad(sample.free), sample.pad(sample.weights)
        with jax.enable_x64():
            slopes = _mean_slopes(fit.scored_at, x, *columns, family)
        return fit._replace(slopes=jax.device_get(slopes))

    if not (split or sparse):
        result = repeat(x, most_steps(family, len(x)))
        if not sample.is_categorical:
            if all(np.isfinite(part).all() for part in jax.tree.leaves(result.debiased)):
                return result
            # One vast count can leave every other row without curvature. The first step is still
            # finite, which is enough to name that row, and nothing is known of the coefficients.
            return repeat(x, 1)._replace(unknown=~unknown, converged=False)
        if len(x) == 1 or (
            result.converged and result.pulls(np.eye(len(unknown))).max() <= LARGEST_PULL
        ):
            return with_slopes(result)
        # Labels can be more predictable than uncertain covariates allow at any finite size. The fit
        # on their mean is finite, and serves as the start of one step with the draws' own score.
        on_mean = repeat(sample.pad(mean)[None], MAX_STEPS)
        options = {"precision": precision, "extrapolate": True}
        with jax.enable_x64():
            fit = _debias(on_mean.debiased.params, x, **sample.arguments(), **options)
        start = on_mean.estimate
        result = on_mean._replace(debiased=jax.device_get(fit), start=start, on_mean=on_mean)
        return with_slopes(result)

    params, lasso = search_path(sample, mean, seed=seed)
    with jax.enable_x64():
        fit = jax.device_get(_debias(params, x, **sample.arguments(first), precision=precision))
        directions = fit.directions
        if sparse:
            inverse = _sparse_inverse(fit.score.information, n_topics, first.sum(), n_outputs)
            directions, unknown = jax.device_get(inverse)
        directions = directions * (sample.weights @ first) / (sample.weights @ second)
        fit = jax.device_get(_debias(params, x, **sample.arguments(second), directions=directions))
    n_active = None
    if sparse:
        entered = np.count_nonzero(params.coef) / n_outputs
        n_active = round(max(entered - 1, 0)) + sample.free.shape[1] + 1
    start = np.concatenate([params.coef, params.free, params.intercept[..., None]], -1)
    return SampleFit(fit, design, second, precision, unknown, lasso.converged, n_active, start)
