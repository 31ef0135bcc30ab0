"""Debiased loadings, robust standard errors and score tests."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

from stmjax.kernels.inverse import Loadings
from stmjax.pipeline.inverse.blocks import Block, Problem
from stmjax.pipeline.progress import progress

# In standard errors: too little to bias a loading once it is debiased, but it keeps the loading of
# a word that one class never uses finite.
_LIGHT_PENALTY = 0.1


class WordTests(NamedTuple):
    """What the data say of each word (rows) and attribute (columns)."""

    estimate: np.ndarray
    std_error: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def _one_step(
    block: Block, fit: Loadings, column: int, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Where an unpenalised scoring step from `fit` takes a loading, and its standard error."""
    direction = np.linalg.solve(block.information(fit), np.eye(fit.coef.shape[1])[column])
    estimate = np.asarray(fit.coef)[:, column] - (direction * fit.gradient).sum(axis=1)

    # The sandwich alone is right in the limit, but far too small for a word that a small class
    # happens not to use. The pooled variance guards that case, and the model's a perfect fit.
    sandwich, pooled = block.variances(fit, direction, groups)
    variance = np.maximum(np.maximum(sandwich, pooled) / block.scale, direction[:, column])
    return estimate, np.sqrt(variance / block.scale)


def _assess_block(block: Block, tested: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Estimates, standard errors and scores, as (words, 3, tested columns)."""
    light = np.outer(_LIGHT_PENALTY / np.sqrt(block.scale), block.widen(~block.problem.free))
    fit, results = block.solve(light, np.zeros_like(light))[0], []
    for column in tested:
        estimate, std_error = _one_step(block, fit, column, groups)
        # A Wald test fails for rare words, whose estimates are far from normal. A score test needs
        # only the fit without the attribute.
        without = np.where(np.arange(light.shape[1]) == column, np.inf, light)
        null = block.solve(without, np.asarray(fit.coef))[0]
        score = np.divide(*_one_step(block, null, column, groups))
        spread = block.design.spread[column]
        results.append([estimate / spread, std_error / spread, score])
    return np.transpose(results)


def _models(factors: np.ndarray, free: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Masks of the columns to fit together, each with a mask of those that it tests.

    A level is compared with all the other levels together, so they leave its model.
    """
    siblings = (factors == factors[:, None]) & ~np.eye(len(free), dtype=bool)
    is_level = siblings.any(axis=1) & ~free
    models = [
        (~row, ~row & (factors == k))
        for row, k in zip(siblings[is_level], factors[is_level], strict=True)
    ]
    others = ~is_level & ~free
    return models + [(np.ones_like(free), others)] * bool(others.any())


def assess_words(
    problem: Problem,
    dispersion: np.ndarray,
    factors: np.ndarray,
    groups: np.ndarray | None = None,
    verbose: bool | None = None,
) -> WordTests:
    """Test every word against every penalised column.

    Columns that share a number in `factors` are the levels of one category. Documents that share a
    number in `groups` may be dependent. q-values are Benjamini and Hochberg's, column by column.
    """
    seen, reference = problem.totals > 0, stats.norm()
    if groups is not None:
        names, groups = np.unique(groups, return_inverse=True)
        reference = stats.t(max(len(names) - 1, 1))
    models, results = _models(factors, problem.free), np.zeros((len(seen), 3, len(factors)))
    with jax.enable_x64(), progress("Testing words", len(models) * seen.sum(), verbose) as advance:
        for included, tested in models:
            results[..., tested] = problem.restrict(included).map_blocks(
                partial(_assess_block, tested=np.flatnonzero(tested[included]), groups=groups),
                dispersion=dispersion,
                dense=groups is not None,
                advance=advance,
            )
    estimate, std_error, z = np.moveaxis(results[..., ~problem.free], 1, 0)
    std_error[~seen] = np.inf
    p_value = 2 * reference.sf(abs(z))
    q_value = np.ones_like(p_value)
    q_value[seen] = stats.false_discovery_control(p_value[seen], axis=0)
    return WordTests(estimate, std_error, z, p_value, q_value)
