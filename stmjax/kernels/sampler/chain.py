"""Starting and tuning the sampler's chain.

`start_chain` and `tune_documents` follow their input, NumPy or JAX, so the host compiles nothing.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from stmjax.kernels.corpus import Counts, multiply, normalise
from stmjax.kernels.sampler.moves import (
    Documents,
    Setting,
    Shared,
    move_documents,
    move_shared,
    topic_weights,
)
from stmjax.kernels.sampler.overdispersion import Profile, fit_overdispersion, profile_dispersion
from stmjax.kernels.sampler.prior import Prior, to_proportions
from stmjax.kernels.sampler.word_prior import word_roots
from stmjax.kernels.topics.negative_binomial import Dispersion, SplitCounts

WINDOW = 100
"""Sweeps between tunings. Masses that followed the state more closely would bias the chain."""

DISPERSION_SWEEPS = 0, 10, 20, 40, 70, 100, 200, 300
"""While the chain is tuned, the dispersion is learnt again after these numbers of sweeps."""

_POWER = 0.3
_CONCENTRATION = 0.5


def start_chain(
    key: PRNGKeyArray,
    topics: Float[Array, "topics words"],
    proportions: Float[Array, "n topics"],
    lengths: Float[Array, "n 1"],
    design: Float[Array, "n columns"],
    common: Int[Array, " common"],
) -> tuple[Documents, Setting, Shared]:
    """A chain at rest near a point estimate, such as that of `refine_topics`.

    `design` has orthonormal columns, of which the first is constant. The `common` words have
    multiplicative noise.
    """
    xp = topics.__array_namespace__()
    dtype, (n_documents, n_topics) = topics.dtype, proportions.shape
    typical = normalise(proportions * lengths + 0.5)
    heights = typical**_POWER
    deviation = xp.maximum(heights.std(), 0.1 * heights.mean())
    latent = (heights - heights.mean()) / deviation
    shape = xp.stack([xp.asarray(_POWER), xp.atan(deviation / heights.mean()) / _POWER])
    coef = multiply(design.T, latent)
    variances = (latent - multiply(design, coef)).var(0) + 0.1
    level = xp.arange(n_documents, dtype=dtype) * 0.618034 % 1 * 1.98 - 0.99
    documents = Documents(
        latent,
        0 * lengths,
        xp.zeros((n_documents, n_topics + 1), dtype),
        level,
        xp.zeros_like(level),
        lengths,
    )
    numbers = xp.arange(n_documents, dtype="int32")
    setting = Setting(design, typical, xp.ones_like(lengths), numbers)

    tokens = (typical * lengths).sum(0)
    claimed = topics.T * tokens
    frequencies = normalise(claimed.sum(1, keepdims=True), axis=0)
    softened = (claimed + _CONCENTRATION) / (1 + _CONCENTRATION / frequencies / tokens)

    tilt = xp.zeros_like(coef[1:])

    def scalar(value: float) -> Array:
        return xp.asarray(value, dtype=dtype)

    shared = Shared(
        key,
        roots=word_roots(softened),
        root_velocity=xp.zeros_like(softened),
        units=tokens + 0 * softened,
        words=normalise(softened, axis=0),
        concentration=scalar(_CONCENTRATION),
        dispersion=Dispersion(xp.full_like(frequencies[:, 0], 1e-5), common, frequencies[:, 0]),
        stale_masses=xp.asarray(True),
        prior=Prior(shape.astype(dtype), coef, xp.eye(n_topics, dtype=dtype) / variances, tilt),
        shape_velocity=xp.zeros(2, dtype=dtype),
        shape_mass=xp.eye(2, dtype=dtype) * (lengths.sum() + 100),
        tilt_velocity=tilt,
        tilt_mass=multiply(design.T[1:] ** 2, typical * lengths),
        stiffness=scalar(1),
        step=scalar(0.4),
        persistence=scalar(0.7),
        log_likelihood=scalar(0),
    )
    return documents, setting, shared


def tune_documents(
    documents: Documents, setting: Setting, typical: Float[Array, "n topics"]
) -> tuple[Documents, Setting]:
    """After a window: take its mean proportions, and slow the documents that it mostly refused."""
    xp = typical.__array_namespace__()
    refused = xp.asarray(documents.rejections)[:, None] / WINDOW
    pace = xp.minimum(xp.asarray(setting.pace) * xp.clip(1.4 - refused, 0.4, 1.1), 1)
    fresh = documents._replace(rejections=xp.zeros_like(refused[:, 0]))
    return fresh, setting._replace(typical=typical, pace=pace)


def survey_dispersion(
    counts: SplitCounts, documents: Documents, setting: Setting, shared: Shared
) -> Profile:
    """What a shard's counts say of the dispersion, given the chain's state."""
    weights = topic_weights(documents, setting, shared.prior)
    return profile_dispersion(counts, weights, shared.words, shared.dispersion)


def tune_dispersion(shared: Shared, profile: Profile, n_sweeps: ArrayLike) -> Shared:
    """Take the dispersion that a survey supports. Later ones are averaged, to cut their noise."""
    dispersion = shared.dispersion
    found = fit_overdispersion(profile, dispersion.frequencies)
    by_word = jnp.where(jnp.greater(n_sweeps, WINDOW), jnp.sqrt(found * dispersion.by_word), found)
    return shared._replace(
        dispersion=dispersion._replace(by_word=by_word), stale_masses=jnp.asarray(True)
    )


def split_rhat(draws: Float[Array, "draws n topics"]) -> Float[Array, " topics"]:
    """Each topic's split R-hat, with the variances within and between halves pooled over documents.

    Examples
    --------
    >>> draws = jax.random.normal(jax.random.key(0), (100, 500, 1))
    >>> round(float(split_rhat(draws)[0]), 1), round(float(split_rhat(draws.sort(0))[0]), 1)
    (1.0, 2.1)
    """
    half = len(draws) // 2
    early, late = draws[:half], draws[-half:]
    within = (early.var(0, ddof=1) + late.var(0, ddof=1)).mean(0) / 2
    between = ((early.mean(0) - late.mean(0)) ** 2).mean(0) / 2
    return ((half - 1) / half + between / (within + 1e-12)) ** 0.5


def sample_posterior(
    key: PRNGKeyArray,
    counts: Counts,
    topics: Float[Array, "topics words"],
    proportions: Float[Array, "documents topics"],
    *,
    n_draws: int = 100,
    thinning: int = 5,
    n_windows: int = 4,
) -> tuple[Float[Array, "topics words"], Float[Array, "draws documents topics"]]:
    """Sample from a point estimate on: return the mean topics, and draws of the proportions.

    This is one chain, in which every word may come in bursts. Every document and every word must
    have a count. `monte_carlo_error` says whether the chain settled.

    Parameters
    ----------
    key : JAX random key
    counts : array of shape (n_documents, n_words), or a packed corpus
    topics, proportions
        The start, such as the result of `refine_topics`.
    n_draws, thinning : int
        Keep `n_draws` sweeps, `thinning` apart.
    n_windows : int
        Windows of 100 sweeps that tune the chain first.

    Examples
    --------
    >>> counts = jnp.tile(jnp.array([[80.0, 20.0, 1.0], [1.0, 20.0, 80.0]]), (10, 1))
    >>> start = normalise(counts[:2]), normalise(counts[:, ::2])
    >>> topics, draws = sample_posterior(jax.random.key(0), counts, *start, n_draws=10)
    >>> draws.shape, int(topics[1].argmax())
    ((10, 20, 2), 2)
    """
    lengths = multiply(counts, jnp.ones_like(topics[:1].T))
    design = jnp.full_like(lengths, len(lengths) ** -0.5)
    split = SplitCounts(counts, lengths.T[:0], lengths)
    Chain = tuple[Documents, Setting, Shared]

    def sweep(_: int, chain: Chain) -> Chain:
        documents, evidence = move_documents(split, *chain)
        return documents, chain[1], move_shared(chain[2], evidence)

    def run(chain: Chain, n_draws: int, thinning: int) -> tuple[Chain, Array, Array]:
        def draw(carry: tuple[Chain, Array], _: None) -> tuple[tuple[Chain, Array], Array]:
            documents, _, shared = chain = jax.lax.fori_loop(0, thinning, sweep, carry[0])
            mean = carry[1] + shared.words / n_draws
            return (chain, mean), to_proportions(documents.latent, shared.prior.shape)

        carry, draws = jax.lax.scan(draw, (chain, jnp.zeros_like(chain[2].words)), length=n_draws)
        return *carry, draws

    def window(index: int, chain: Chain) -> Chain:
        def stretch(chain: Chain, n_sweeps: Array) -> tuple[Chain, Array]:
            shared = jax.lax.cond(
                jnp.isin(n_sweeps, jnp.array(DISPERSION_SWEEPS)),
                lambda: tune_dispersion(chain[2], survey_dispersion(split, *chain), n_sweeps),
                lambda: chain[2],
            )
            chain, _, draws = run((*chain[:2], shared), 1, 10)
            return chain, draws[0]

        starts = index * WINDOW + jnp.arange(0, WINDOW, 10)
        (documents, setting, shared), draws = jax.lax.scan(stretch, chain, starts)
        return *tune_documents(documents, setting, draws.mean(0)), shared

    chain = start_chain(key, jnp.asarray(topics), proportions, lengths, design, jnp.zeros(0, int))
    words, draws = run(jax.lax.fori_loop(0, n_windows, window, chain), n_draws, thinning)[1:]
    return words.T, draws
