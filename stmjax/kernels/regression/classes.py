"""Classes on the scale of probability, where effects stay bounded even if the log odds do not.

As classes separate, or grow more predictable than uncertain covariates allow, the coefficients run
away along a ray while the probabilities settle. Means of probabilities are nearly linear in the
score, so one debiasing step on their scale is enough, from any reasonable fit.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from stmjax.kernels.backend import einsum
from stmjax.kernels.regression.families import Family, map_outputs
from stmjax.kernels.regression.glm import regression_data
from stmjax.kernels.topics.covariates import log_covariates


def mean_slopes(
    stacked: Float[Array, "outputs columns"],
    x: Float[ArrayLike, "draws rows k"],
    free: Float[ArrayLike, "rows free"],
    weights: Float[ArrayLike, " rows"],
    family: Family,
) -> tuple[Float[Array, " outputs"], Float[Array, "outputs outputs columns"]]:
    """Each class's mean `p (1 - p)`, and its gradient in `stacked`.

    It is the mean slope of the probability in the log odds, and falls as fast as coefficients grow.
    """
    data = regression_data(x, weights, free, weights, None)
    shares = data.weights[:, None] / (data.weights.sum() * len(data.x))
    probabilities = family.mean(data.predictor(stacked))
    rates = shares * probabilities * (1 - 2 * probabilities)

    def gradient(output: Array | int) -> Array:
        own = jnp.arange(len(stacked)) == output
        by_predictor = rates[..., output, None] * (own - probabilities)
        topics = einsum("tic,tik->ck", by_predictor, data.x)
        return jnp.concatenate([topics, einsum("tic,ik->ck", by_predictor, data.free)], 1)

    slopes = (shares * probabilities * (1 - probabilities)).sum((0, 1))
    return slopes, map_outputs(gradient, len(stacked))


def _proportions(x: Array, offset: ArrayLike) -> Array:
    # Without an offset, zero stands for an absent topic.
    return jnp.where((offset == 0) & (x == 0), 0, jnp.maximum(jnp.exp(x) - offset, 0))


def marginal_effects(
    stacked: Float[Array, "outputs columns"],
    x: Float[ArrayLike, "draws rows k"],
    free: Float[ArrayLike, "rows free"],
    weights: Float[ArrayLike, " rows"],
    family: Family,
    *,
    offset: ArrayLike,
) -> Float[Array, "draws outputs k"]:
    """In each draw, the mean slope of each class's probability in each topic's log odds."""
    data = regression_data(x, weights, free, weights, None)
    coef, shares = stacked[:, : data.x.shape[-1]], data.weights / data.weights.sum()

    def in_draw(covariates: Array) -> Array:
        probabilities = family.mean(data._replace(x=covariates).predictor(stacked))
        present = _proportions(covariates, offset)
        elasticity = present / jnp.exp(covariates)
        weighted, average = (
            shares[:, None] * probabilities,
            einsum("ic,ck->ik", probabilities, coef),
        )
        own = coef * einsum("ic,ik->ck", weighted, elasticity)
        own -= einsum("ic,ik->ck", weighted, elasticity * average)
        # What a topic gains, all topics lose in proportion.
        all_topics = einsum("ik,ck->ic", elasticity, coef) - (elasticity * average).sum(1)[:, None]
        total = present.sum(1, keepdims=True)
        all_topics /= jnp.where(total > 0, total, 1)
        return own - einsum("ic,ik->ck", weighted * all_topics, present)

    return jax.lax.map(in_draw, data.x)


def multiply_odds(
    x: Float[Array, "rows k"], topic: ArrayLike, factor: ArrayLike, offset: ArrayLike
) -> Float[Array, "rows k"]:
    """The covariates once a topic's odds are `factor` times theirs, the others in proportion."""
    before = _proportions(x, offset)
    after = before * jnp.where(jnp.arange(x.shape[1]) == topic, factor, 1)
    totals = before.sum(1, keepdims=True), after.sum(1, keepdims=True)
    after *= totals[0] / jnp.where(totals[1] > 0, totals[1], 1)
    return x + log_covariates(after, offset) - log_covariates(before, offset)


class ProbabilityChanges(NamedTuple):
    """For each topic and class, the change in probability: its mean and variance over rows."""

    mean: Float[Array, "k outputs"]
    variance: Float[Array, "k outputs"]
    gradient: Float[Array, "k outputs parameters"]  # of the mean


def probability_changes(
    stacked: Float[Array, "outputs columns"],
    x: Float[ArrayLike, "rows k"],
    free: Float[ArrayLike, "rows free"],
    weights: Float[ArrayLike, " rows"],
    family: Family,
    *,
    factor: ArrayLike,
    offset: ArrayLike,
) -> ProbabilityChanges:
    """What multiplying each topic's odds by `factor` does to each class's probability.

    `x` is `log_covariates(proportions, offset)`, and `stacked` is `GLMParams.stack()`.
    """
    data = regression_data(x, weights, free, weights, None)
    shares = data.weights[:, None] / data.weights.sum()

    def evaluate(covariates: Array) -> tuple[Array, Array]:
        moved = data._replace(x=covariates)
        probabilities, design = family.mean(moved.predictor(stacked)), shares * moved.design

        def gradient(output: Array | int) -> Array:
            own = jnp.arange(len(stacked)) == output
            by_predictor = probabilities[:, output, None] * (own - probabilities)
            return einsum("ic,ik->ck", by_predictor, design).ravel()

        return probabilities, map_outputs(gradient, len(stacked))

    before, gradient_before = evaluate(data.x)

    def change(topic: Array) -> ProbabilityChanges:
        after, gradient = evaluate(multiply_odds(data.x, topic, factor, offset))
        mean = (shares * (after - before)).sum(0)
        variance = (shares * (after - before - mean) ** 2).sum(0)
        return ProbabilityChanges(mean, variance, gradient - gradient_before)

    return jax.lax.map(change, jnp.arange(data.x.shape[1]))
