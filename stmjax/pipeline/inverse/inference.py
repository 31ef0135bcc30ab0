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
    block: Block, fit: Loadings, column: int, included: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Where an unpenalised Newton step from `fit` takes a loading, and its standard error."""
    hessian = np.where(included & included[:, None], fit.hessian, np.eye(len(included)))
    direction = np.linalg.solve(hessian, np.eye(len(included))[column])
    estimate = np.asarray(fit.coef)[:, column] - (direction * fit.gradient).sum(axis=1)

    # The sandwich alone is right in the limit, but far too small for a word that a small class
    # happens not to use. The pooled variance guards that case, and the model's a perfect fit.
    sandwich, pooled = block.variances(fit, direction, groups)
    variance = np.maximum(np.maximum(sandwich, pooled) / block.scale, direction[:, column])
    return estimate, np.sqrt(variance / block.scale)


def _assess_block(
    block: Block, factors: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    tested = np.flatnonzero(~block.problem.free)
    light = np.outer(_LIGHT_PENALTY / np.sqrt(block.scale), block.widen(~block.problem.free))
    estimates, errors, scores = np.zeros((3, len(block.words), len(tested)))
    fit, fitted_with = None, None
    for place, column in enumerate(tested):
        # A level is compared with all the other levels together, so they leave its model.
        included = block.widen(factors != factors[column], True)
        included[column] = True
        penalty = np.where(included, light, np.inf)
        if fit is None or (included != fitted_with).any():
            fit, fitted_with = block.solve(penalty, np.zeros_like(light))[0], included
        estimates[:, place], errors[:, place] = _one_step(block, fit, column, included, groups)

        # A Wald test fails for rare words, whose estimates are far from normal. A score test needs
        # only the fit without the attribute.
        null_penalty = np.where(np.arange(len(included)) == column, np.inf, penalty)
        null = block.solve(null_penalty, np.asarray(fit.coef))[0]
        scores[:, place] = np.divide(*_one_step(block, null, column, included, groups))
    spread = block.design.spread[tested]
    return estimates / spread, errors / spread, scores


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
    with jax.enable_x64(), progress("Testing words", int(seen.sum()), verbose) as advance:
        estimate, std_error, z = problem.map_blocks(
            partial(_assess_block, factors=factors, groups=groups),
            dispersion=dispersion,
            dense=groups is not None,
            advance=advance,
        )
    std_error[~seen] = np.inf
    p_value = 2 * reference.sf(abs(z))
    q_value = np.ones_like(p_value)
    q_value[seen] = stats.false_discovery_control(p_value[seen], axis=0)
    return WordTests(estimate, std_error, z, p_value, q_value)
