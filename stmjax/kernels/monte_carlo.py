"""The uncertainty that a chain's draws show, and the error that its finite length leaves."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.corpus import einsum

_N_BATCHES = 4
# The halves of one chain share its past. On film reviews, independent chains lay twice as far apart
# as halves did.
_HALVES_UNDERSTATE = 2.0


def chain_deviations(draws: Float[Array, "draws *shape"]) -> Float[Array, "terms *shape"]:
    """Terms whose outer products add up to the posterior covariance and the Monte Carlo error.

    Draws are in time order. Of several chains, all the early halves come first, then all the late
    halves, so the batches below are chains or groups of chains.
    """
    half, centred = len(draws) // 2, draws - draws.mean(0)
    # A slow chain's mean is off by about half the gap between its halves, and its variance falls
    # short by as much again.
    terms = [
        centred / (len(draws) - 1) ** 0.5,
        (draws[:half] - draws[-half:]).mean(0)[None] / 2**0.5,
    ]
    if size := half // _N_BATCHES:
        folded = (centred[:half] + centred[-half:])[: size * _N_BATCHES] / 2
        batches = folded.reshape(_N_BATCHES, size, *draws.shape[1:]).mean(1)
        terms.append(batches / (_N_BATCHES * (_N_BATCHES - 1) / 2) ** 0.5)
    return jnp.concatenate(terms)


def _mean_errors(halves: Float[Array, "2 chains *shape"]) -> Float[Array, "terms *shape"]:
    """Terms whose squares add up to the Monte Carlo variance of the mean over all draws."""
    n_chains, drift = halves.shape[1], (halves[0] - halves[1]).mean(0)[None] / 2
    if n_chains == 1:
        return drift
    between = halves.mean(0) - halves.mean((0, 1))
    return jnp.concatenate([drift, between / (n_chains * (n_chains - 1)) ** 0.5])


def monte_carlo_error(
    covariates: Float[Array, "draws n topics"], n_chains: int = 1
) -> Float[Array, " topics"]:
    """Each coefficient's Monte Carlo error, in standard errors.

    It is the root mean square over all linear responses of which the topics explain half, so one
    figure serves every response. A trend that the chains share counts as error.

    Parameters
    ----------
    covariates
        Draws in time order; of several chains, all the early halves and then all the late ones.
    n_chains

    Examples
    --------
    >>> import jax
    >>> x = jax.random.normal(jax.random.key(0), (500, 3))
    >>> draws = x + 0.3 * jax.random.normal(jax.random.key(1), (100, 500, 3))
    >>> drifting = draws + jnp.linspace(0, 0.5, 100)[:, None, None] * x[:, ::-1]
    >>> [bool(monte_carlo_error(d).max() < 0.5) for d in (draws, drifting)]
    [True, False]
    """
    _, n_documents, n_topics = covariates.shape
    halves = covariates.reshape(2, n_chains, -1, n_documents, n_topics).mean(2)
    level = jnp.eye(n_topics, dtype=halves.dtype) - 1 / n_topics
    mean = halves.mean((0, 1))
    x = einsum("ik,kl->il", mean - mean.mean(0), level)
    gram = einsum("ik,il->kl", x, x)
    size = jnp.trace(gram) / n_topics + 1e-12
    inverse = jnp.linalg.solve(gram + size * (1e-5 * level + 1 / n_topics), level)
    noise, directions = jnp.trace(gram) / n_documents, einsum("ik,kl->il", x, inverse)

    def through_signal(moves: Array) -> Array:
        return (einsum("ik,til,lm->tkm", directions, moves, level) ** 2).sum((0, 2))

    errors = _mean_errors(halves)
    through_noise = einsum("tik,kl->til", errors - errors.mean(1, keepdims=True), inverse) ** 2
    error = through_signal(errors) + noise * through_noise.sum((0, 1))
    variance = noise * jnp.diag(inverse) + through_signal(covariates - mean) / len(covariates)
    return jnp.sqrt(error / (variance + 1e-20)) * (_HALVES_UNDERSTATE if n_chains == 1 else 1)


def topic_error(roots: Float[Array, "2 chains topics words"]) -> Float[Array, " topics"]:
    """Each topic's Monte Carlo error over its posterior spread, in Hellinger's distance.

    `roots` holds the mean of the topics' square roots in each half of each chain.
    """
    spread = 1 - (roots.mean((0, 1)) ** 2).sum(-1)
    return jnp.sqrt((_mean_errors(roots) ** 2).sum((0, 2)) / jnp.maximum(spread, 1e-5))


def split_rhat(draws: Float[Array, "draws n topics"]) -> Float[Array, " topics"]:
    """Each topic's split R-hat, with the variances within and between halves pooled over documents.

    Examples
    --------
    >>> import jax
    >>> draws = jax.random.normal(jax.random.key(0), (100, 500, 1))
    >>> round(float(split_rhat(draws)[0]), 1), round(float(split_rhat(draws.sort(0))[0]), 1)
    (1.0, 2.1)
    """
    half = len(draws) // 2
    early, late = draws[:half], draws[-half:]
    within = (early.var(0, ddof=1) + late.var(0, ddof=1)).mean(0) / 2
    between = ((early.mean(0) - late.mean(0)) ** 2).mean(0) / 2
    return ((half - 1) / half + between / (within + 1e-12)) ** 0.5
