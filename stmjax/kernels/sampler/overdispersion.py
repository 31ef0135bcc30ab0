"""Learning each word's dispersion, by empirical Bayes.

The log-dispersions are normal about a line in the words' log-frequencies. The line and the spread
maximise the marginal likelihood, so a word departs from the others as far as its counts show.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from stmjax.kernels.corpus import einsum, sum_segments
from stmjax.kernels.topics.negative_binomial import (
    LOWEST_LEVEL,
    Dispersion,
    SplitCounts,
    cubic_weights,
    level_exposures,
    levels,
    log_density_ratio,
)

_STEPS = 8  # points between two levels at which the posterior is evaluated
_SPREAD_RANGE = 0.1, 4.0  # in powers of two
_TINY = 1e-12

Profile = Float[Array, "words levels"]
"""Each word's log-likelihood at each level of dispersion. Shards' profiles add up."""


def _dense_profile(counts: Array, means: Array, unit_excess: Array) -> Profile:
    """For counts of shape (words, documents), whose excess is `unit_excess` times the level."""

    def at(level: Array) -> Array:
        excess = jnp.maximum(level * unit_excess, _TINY**2)
        shape = means / excess
        return (log_density_ratio(counts, shape, excess) - shape * jnp.log1p(excess)).sum(1)

    means, unit_excess = jnp.maximum(means, _TINY), jnp.maximum(unit_excess, _TINY)
    return jax.lax.map(at, levels(means.dtype)).T


def profile_dispersion(
    counts: SplitCounts,
    weights: Float[Array, "documents topics"],
    words: Float[Array, "words topics"],
    dispersion: Dispersion,
) -> Profile:
    """The likelihood of each word's dispersion, given a draw of the weights and the topics."""
    tried, n_topics = levels(words.dtype)[:, None, None], words.shape[1]

    def term(counts: Array, own: Array, other: Array) -> Array:
        lengths = jnp.maximum(other[..., n_topics], 1)
        probabilities = jnp.maximum(einsum("sk,sek->se", own, other), _TINY)
        return log_density_ratio(counts, probabilities * (1 / tried), lengths * tried).sum(2).T

    # The lengths ride along as a last column, which the words' column of zeros keeps out of p.
    partners = jnp.concatenate([weights, counts.lengths], 1)
    rare = sum_segments(counts.by_word, term, jnp.pad(words, ((0, 0), (0, 1))), partners)
    rare -= einsum("jk,ik,iq->jq", words, weights, level_exposures(counts.lengths))
    means = einsum("jk,ik->ji", words[dispersion.common], weights * counts.lengths)
    unit_excess = means / dispersion.frequencies[dispersion.common, None]
    return rare.at[dispersion.common].set(_dense_profile(counts.common, means, unit_excess))


def _between_levels(profile: Profile) -> tuple[Array, Array]:
    """Finely spaced places among the levels, and the profile there."""
    n_levels, top = profile.shape[1], profile.max(1, keepdims=True)
    places = jnp.linspace(1, n_levels - 2, (n_levels - 3) * _STEPS + 1, dtype=profile.dtype)
    return places, top + einsum("jq,pq->jp", profile - top, cubic_weights(places, n_levels))


def multiplicative_gains(
    counts: Float[Array, "words documents"],
    probabilities: Float[Array, "words documents"],
    lengths: Float[Array, " documents"],
) -> Float[Array, " words"]:
    """How much likelier each word's counts are under multiplicative noise than under bursts."""
    relative = probabilities / probabilities.mean(1, keepdims=True)

    def best(unit_excess: Array) -> Array:
        profile = _dense_profile(counts, lengths * probabilities, unit_excess)
        return _between_levels(profile)[1].max(1)

    bursts, noise = jax.lax.map(best, lengths * jnp.stack([jnp.ones_like(relative), relative]))
    return noise - bursts


def excess_grows_with_mean(
    counts: Float[Array, "words documents"],
    probabilities: Float[Array, "words documents"],
    lengths: Float[Array, " documents"],
) -> Bool[Array, ""]:
    """Whether the words' excess variance is nearer to proportional to their mean than to constant.

    Each word's documents are split at its mean probability, and the two parts' excesses compared.
    """
    relative, means = probabilities / probabilities.mean(1, keepdims=True), lengths * probabilities
    parts = jnp.stack([relative > 1, relative <= 1])
    tokens = jnp.maximum((parts * means).sum(2), _TINY)
    excess = (parts * ((counts - means) ** 2 - counts)).sum(2) / tokens
    high, low = (excess / (1 + abs(excess).mean(0))).sum(1)
    above, below = ((parts * means * relative).sum(2) / tokens).mean(1)
    return high * jnp.sqrt(below) > low * jnp.sqrt(above)


def fit_overdispersion(
    profile: Profile, frequencies: Float[Array, " words"], n_steps: int = 20
) -> Float[Array, " words"]:
    """Each word's dispersion, at the posterior mean of its logarithm."""
    places, log_likelihood = _between_levels(profile - profile.max(1, keepdims=True))
    logs = jnp.log(frequencies)
    design = jnp.stack([jnp.ones_like(logs), logs - (frequencies * logs).sum()], 1)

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
    return 2 ** (jax.lax.fori_loop(0, n_steps, step, start)[1] + LOWEST_LEVEL)
