"""How much more than Poisson counts a word's counts vary."""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax.scipy.special import digamma
from jaxtyping import Array, Float, Int

from stmjax.kernels.corpus import einsum
from stmjax.kernels.inverse import least_curvature
from stmjax.kernels.words import OverdispersedWords
from stmjax.solvers import SolverInfo, iterate

DISPERSION_LIMITS = 1e-6, 1e4


def fit_dispersion(
    words: OverdispersedWords,
    coef: Float[Array, "words columns"],
    levels: Float[Array, "levels words"],
    frequencies: Float[Array, "levels words"],
    *,
    tol: float = 1e-4,
    max_iter: int = 50,
) -> tuple[Float[Array, " words"], SolverInfo]:
    """Maximise each word's negative binomial likelihood in its dispersion, by bisection.

    Parameters
    ----------
    words : OverdispersedWords
        Its own dispersion is not read.
    coef : array of shape (n_words, n_columns)
    levels, frequencies : arrays of shape (n_levels, n_words)
        Each word's distinct counts and how many documents have them, padded with zeros. The
        costly special functions are then taken a few times a word, not once a document.
    tol : float
        The relative error allowed.
    max_iter : int
    """
    expected = words.expected(coef.T)

    def halve(bracket: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        low, high = bracket
        middle = jnp.sqrt(low * high)
        shape = 1 / middle
        dense = (expected - words.counts) / (shape + expected) - jnp.log1p(middle * expected)
        sparse = frequencies * (digamma(levels + shape) - digamma(shape))
        too_high = dense.sum(0) + sparse.sum(0) > 0  # the slope in the gamma's shape
        low, high = jnp.where(too_high, low, middle), jnp.where(too_high, middle, high)
        return (low, high), jnp.log(high / low).max()

    low, high = (jnp.full_like(words.totals, limit) for limit in DISPERSION_LIMITS)
    (low, high), info = iterate(halve, (low, high), tol=tol, max_iter=max_iter)
    return jnp.sqrt(low * high), info


def expected_information(
    words: OverdispersedWords, coef: Float[Array, "words columns"]
) -> Float[Array, "words columns columns"]:
    """The mean of each loss's Hessian. The Hessian itself all but vanishes where counts are zero."""
    hessian = replace(words, counts=words.expected(coef.T)).expand(coef.T).hessian
    return hessian.T + least_curvature(coef) * jnp.eye(coef.shape[1], dtype=coef.dtype)


def score_variances(
    words: OverdispersedWords,
    coef: Float[Array, "words columns"],
    direction: Float[Array, "words columns"],
    groups: Int[Array, " documents"],
) -> tuple[Float[Array, " words"], Float[Array, " words"]]:
    """Two estimates of the variance of each word's score along `direction`.

    Returns
    -------
    sandwich
        The sum over groups of their squared scores.
    pooled
        The variance if every group's residual had one multiple of its model variance.
    """
    expected = words.expected(coef.T)
    damping = 1 + words.dispersion * expected
    residuals, weights = (words.counts - expected) / damping, expected / damping
    contrast = einsum("rc,wc->rw", words.attributes, direction)

    def by_group(values: Array) -> Array:
        return jax.ops.segment_sum(values, groups, len(groups))

    group_weights = by_group(weights)
    spread = by_group(weights * contrast) ** 2 / jnp.where(group_weights > 0, group_weights, 1)
    inflation = (by_group(residuals) ** 2).sum(0) / weights.sum(0)
    return (by_group(residuals * contrast) ** 2).sum(0), inflation * spread.sum(0)
