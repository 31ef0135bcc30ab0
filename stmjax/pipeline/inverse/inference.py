"""Debiased loadings, robust standard errors and score tests."""

from functools import partial
from typing import NamedTuple

import jax
import numpy as np
from scipy import stats

from stmjax.kernels.inverse.loadings import Loadings
from stmjax.pipeline.inverse.blocks import Block, WordProblem
from stmjax.runtime.progress import progress

# In standard errors: too little to bias a loading once it is debiased, but it keeps the loading of
# a word that one class never uses finite.
_LIGHT_PENALTY = 0.1
_NULL_TOLERANCE = 1e-5  # of that penalty; it leaves z right to about three digits


class WordTests(NamedTuple):
    """What the data say of each word (rows) and attribute (columns)."""

    estimate: np.ndarray
    std_error: np.ndarray
    z: np.ndarray
    p_value: np.ndarray
    q_value: np.ndarray


def _one_step(
    block: Block, fit: Loadings, columns: np.ndarray, groups: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where an unpenalised scoring step from `fit` takes some loadings, with standard errors.

    Also the rows of the inverse information. The first two axes are the columns and the words.
    """
    directions = np.linalg.inv(block.information(fit)).transpose(1, 0, 2)[columns]
    estimates = np.asarray(fit.coef).T[columns] - (directions * fit.gradient).sum(axis=-1)

    # The sandwich alone is right in the limit, but far too small for a word that a small class
    # happens not to use. The pooled variance guards that case, and the model's a perfect fit.
    robust = np.maximum(*block.variances(fit, directions, groups)) / block.scale
    variances = np.maximum(robust, directions[np.arange(len(columns)), :, columns])
    return estimates, np.sqrt(variances / block.scale), directions


def _assess_block(block: Block, tested: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Estimates, standard errors and scores, as (words, 3, tested columns)."""
    light = np.outer(_LIGHT_PENALTY / np.sqrt(block.scale), block.widen(~block.problem.free))
    fit, scores = block.solve(light, np.zeros_like(light))[0], []
    estimates, std_errors, directions = _one_step(block, fit, tested, groups)
    for column, direction in zip(tested, directions, strict=True):
        # A Wald test fails for rare words, whose estimates are far from normal. A score test needs
        # only the fit without the attribute.
        without = np.where(np.arange(light.shape[1]) == column, np.inf, light)
        guess = fit.coef - direction * (fit.coef[:, column] / direction[:, column])[:, None]
        null, _ = block.solve(without, np.asarray(guess), _NULL_TOLERANCE * light[:, column].min())
        step, std_error, _ = _one_step(block, null, np.array([column]), groups)
        scores.append(step[0] / std_error[0])
    spread = block.design.spread[tested, None]
    return np.array([estimates / spread, std_errors / spread, scores]).transpose(2, 0, 1)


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
    problem: WordProblem,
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
