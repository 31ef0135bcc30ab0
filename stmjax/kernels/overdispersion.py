"""Learning each word's dispersion, by empirical Bayes.

The log-dispersions are normal about a line in the words' log-frequencies. The line and the spread
maximise the marginal likelihood, so a word departs from the others as far as its counts show.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.corpus import einsum, sum_segments
from stmjax.kernels.negative_binomial import (
    LOWEST_LEVEL,
    N_LEVELS,
    Dispersion,
    SplitCounts,
    common_terms,
    cubic_weights,
    level_exposures,
    levels,
    log_density_ratio,
)

_STEPS = 8  # points between two levels at which the posterior is evaluated
_N_SHARES = 9
_SPREAD_RANGE = 0.1, 4.0  # in powers of two


class Profile(NamedTuple):
    """Log-likelihoods along the dispersion's parameters. Shards' profiles add up."""

    by_level: Float[Array, "words levels"]
    by_share: Float[Array, " shares"]
    """Along the multiplicative share, at the current dispersions."""


def _share(places: Array) -> Array:
    """From a place among the profile's shares to the share; it turns back at both ends."""
    return jnp.sin((places - 1) / (_N_SHARES - 3) * jnp.pi / 2) ** 2


def profile_dispersion(
    counts: SplitCounts,
    weights: Float[Array, "documents topics"],
    words: Float[Array, "words topics"],
    dispersion: Dispersion,
) -> Profile:
    """The likelihood of each word's dispersion, given a draw of the weights and the topics."""
    nodes, n_topics = levels(words.dtype), words.shape[1]

    def term(counts: Array, own: Array, other: Array) -> Array:
        lengths = jnp.maximum(other[..., n_topics], 1e-6)
        probabilities = jnp.maximum(einsum("sk,sek->se", own, other), 1e-12)
        tried = nodes[:, None, None]
        return log_density_ratio(counts, probabilities * (1 / tried), lengths * tried).sum(2).T

    # The lengths ride along as a last column, which the words' column of zeros keeps out of p.
    partners = jnp.concatenate([weights, counts.lengths], 1)
    by_level = sum_segments(counts.rare.T, term, jnp.pad(words, ((0, 0), (0, 1))), partners)
    by_level -= einsum("jk,ik,iq->jq", words, weights, level_exposures(counts.lengths))

    probabilities = einsum("jk,ik->ji", words[dispersion.common], weights)
    own = dispersion.by_word[dispersion.common]

    def common(pair: tuple[Array, Array]) -> Array:
        by_word, share = pair
        constant, slope = by_word * (1 - share), by_word * share / dispersion.frequencies
        return common_terms(counts, probabilities, constant[:, None], slope[:, None])[0].sum(1)

    tried = jnp.concatenate([nodes[:, None] + 0 * own, jnp.tile(own, (_N_SHARES, 1))])
    shares = _share(jnp.arange(_N_SHARES, dtype=words.dtype))
    shares = jnp.concatenate([jnp.full_like(nodes, dispersion.multiplicative), shares])
    values = jax.lax.map(common, (tried, shares))
    by_level = by_level.at[dispersion.common].set(values[:N_LEVELS].T)
    return Profile(by_level, (values[N_LEVELS:] - values[-1]).sum(1))


def _between_nodes(values: Array) -> tuple[Array, Array]:
    """Finely spaced places among the last axis's nodes, and the values there."""
    n_nodes = values.shape[-1]
    places = jnp.linspace(1, n_nodes - 2, (n_nodes - 3) * _STEPS + 1, dtype=values.dtype)
    values -= values.max(-1, keepdims=True)
    return places, einsum("...q,pq->...p", values, cubic_weights(places, n_nodes))


def fit_overdispersion(
    profile: Profile, frequencies: Float[Array, " words"], dispersion: Dispersion, n_steps: int = 20
) -> Dispersion:
    """The dispersion that a profile supports: each word's posterior mean of the logarithm."""
    places, log_likelihood = _between_nodes(profile.by_level)
    logs = jnp.log(frequencies)
    design = jnp.stack([jnp.ones_like(logs), logs - frequencies @ logs], 1)

    def posterior(prior: Array) -> tuple[Array, Array]:
        """Each word's posterior mean, and its score in the line and in the log of the spread."""
        spread = jnp.exp(prior[2])
        centres = jnp.clip((design * prior[:2]).sum(1), places[0], places[-1])
        z = (places - centres[:, None]) / spread
        before, after = jax.nn.softmax(-(z**2) / 2), jax.nn.softmax(log_likelihood - z**2 / 2)
        shift, stretch = ((after - before) * z).sum(1), ((after - before) * z**2).sum(1)
        scores = jnp.concatenate([design * shift[:, None] / spread, stretch[:, None]], 1)
        return (after * places).sum(1), scores

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # Scoring with the outer products of the scores (Berndt, Hall, Hall and Hausman, 1974).
        prior, (means, scores) = state[0], posterior(state[0])
        information = einsum("ja,jb->ab", scores, scores) + jnp.eye(3, dtype=scores.dtype)
        move = jnp.linalg.solve(information, scores.sum(0))
        prior += 0.7 * move / jnp.maximum(abs(move).max(), 1)
        return prior.at[2].set(jnp.clip(prior[2], *jnp.log(jnp.array(_SPREAD_RANGE)))), means

    pooled = places[log_likelihood.sum(0).argmax()]
    start = jnp.stack([pooled, 0 * pooled, 0 * pooled]), jnp.zeros_like(logs)
    means = jax.lax.fori_loop(0, n_steps, step, start)[1]
    shares, by_share = _between_nodes(profile.by_share)
    return dispersion._replace(
        by_word=2 ** (means + LOWEST_LEVEL), multiplicative=_share(shares[by_share.argmax()])
    )
