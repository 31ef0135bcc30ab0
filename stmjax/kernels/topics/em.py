"""Topics by maximum likelihood: word by word given the proportions, or jointly with them.

Joint refinement is EM with momentum in the logs. A sweep has a step for the documents, which any
number of shards can take side by side, and a step for the words, which joins them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.corpus import Counts, likelihood_gradient, multiply, normalise
from stmjax.kernels.topics.proportions import fit_proportions
from stmjax.solvers import SolverInfo, iterate

_FLOOR = 1e-10  # leaves a way back from zero, and keeps products clear of underflow
_MAX_MOMENTUM = 0.9


class Factor(NamedTuple):
    """One side of the factorisation, with topics as columns."""

    value: Float[Array, "rows topics"]
    ahead: Float[Array, "rows topics"]
    """The value, extrapolated along its last step."""


class Refinement(NamedTuple):
    """What all documents share during joint refinement."""

    words: Factor
    smoothing: Float[Array, " 2"]
    """Tokens added to each topic's expected count, in a document and in a word.

    The first may be negative: up to so many are then taken away, and small counts stay positive.
    """
    momentum: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    """Per token."""
    objective: Float[Array, ""]
    """The same, plus the log-prior that the smoothing stands for."""
    gain: Float[Array, ""]
    """The recent change in the objective, per sweep."""


class Evidence(NamedTuple):
    """What a shard of documents tells the words. Shards' evidence adds up."""

    word_gradient: Float[Array, "words topics"]
    log_likelihood: Float[Array, ""]
    log_prior: Float[Array, ""]
    tokens: Float[Array, ""]


def _advance(factor: Factor, expected: Array, momentum: Array, axis: int) -> Factor:
    value = jnp.maximum(expected / jnp.maximum(expected.sum(axis, keepdims=True), 1e-30), _FLOOR)
    ahead = value * jnp.exp(momentum * jnp.log(value / factor.value))
    return Factor(value, jnp.maximum(normalise(ahead, axis), _FLOOR))


def start_refinement(
    topics: Float[Array, "topics words"], smoothing: tuple[float, float] = (0.0, 0.0)
) -> Refinement:
    """The shared state before the first sweep, in the kind of array that `topics` is."""
    xp = topics.__array_namespace__()
    words = xp.maximum(topics.T, _FLOOR)
    rest = (xp.asarray(x, dtype=words.dtype) for x in (smoothing, 0, -xp.inf, -xp.inf, 1))
    return Refinement(Factor(words, words), *rest)


def refine_documents(
    counts: Counts,
    documents: Factor,
    shared: Refinement,
    heard: Float[Array, "rows 1"] | float = 1.0,
) -> tuple[Factor, Evidence]:
    """Move the proportions, then gather what the words need for their move.

    The words learn nothing from a document where `heard` is zero.
    """
    values, gradient = likelihood_gradient(counts, documents.ahead, shared.words.ahead)
    expected = documents.ahead * gradient
    added, taken = jnp.maximum(shared.smoothing[0], 0), jnp.maximum(-shared.smoothing[0], 0)
    log_prior = added * jnp.log(documents.ahead).sum()
    smoothed = expected * (1 - taken / (expected + 2 * taken + _FLOOR)) + added
    documents = _advance(documents, smoothed, shared.momentum, axis=1)
    _, word_gradient = likelihood_gradient(counts.T, shared.words.ahead, heard * documents.ahead)
    return documents, Evidence(word_gradient, values.sum(), log_prior, expected.sum())


def refine_words(shared: Refinement, evidence: Evidence) -> Refinement:
    """Move the topics. Momentum builds while the objective rises, and restarts when it falls."""
    log_likelihood = evidence.log_likelihood / evidence.tokens
    log_prior = evidence.log_prior + shared.smoothing[1] * jnp.log(shared.words.ahead).sum()
    objective = log_likelihood + log_prior / evidence.tokens
    change = objective - shared.objective
    faster = jnp.minimum(1 / (2 - shared.momentum), _MAX_MOMENTUM)
    momentum = jnp.where(change < 0, 0, faster)
    expected = shared.words.ahead * evidence.word_gradient + shared.smoothing[1]
    words = _advance(shared.words, expected, momentum, axis=0)
    # One slow sweep, as after a restart, is not convergence.
    gain = jnp.maximum(jnp.minimum(abs(change), 1), shared.gain * 0.7)
    return Refinement(words, shared.smoothing, momentum, log_likelihood, objective, gain)


def refine_topics(
    counts: Counts,
    topics: Float[Array, "topics words"],
    *,
    smoothing: tuple[float, float] = (0.0, 0.0),
    tol: float = 1e-4,
    max_iter: int = 500,
) -> tuple[tuple[Float[Array, "topics words"], Float[Array, "documents topics"]], SolverInfo]:
    """Raise the likelihood in the topics and the proportions together, from the given topics.

    Stops when sweeps gain less than `tol` in log-likelihood a token. `smoothing` adds tokens to
    each topic's expected count, in a document and in a word.

    Examples
    --------
    >>> counts = jnp.array([[8.0, 2.0, 0.0], [0.0, 2.0, 8.0], [4.0, 2.0, 4.0]])
    >>> start = jnp.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]])
    >>> (topics, proportions), info = refine_topics(counts, start)
    >>> [round(float(p), 2) for p in topics[0]], bool(info.converged)
    ([0.8, 0.2, 0.0], True)
    """
    even = jnp.full((counts.shape[0], len(topics)), 1 / len(topics), topics.dtype)

    def sweep(state: tuple[Factor, Refinement]) -> tuple[tuple[Factor, Refinement], Array]:
        documents, evidence = refine_documents(counts, *state)
        shared = refine_words(state[1], evidence)
        return (documents, shared), shared.gain

    start = Factor(even, even), start_refinement(jnp.asarray(topics), smoothing)
    (documents, shared), info = iterate(sweep, start, tol=tol, max_iter=max_iter)
    return (normalise(shared.words.value.T), normalise(documents.value)), info


def fit_topics_by_word(
    counts: Counts,
    exposures: Float[Array, "documents topics"],
    *,
    tol: float | None = None,
    max_iter: int = 100,
) -> tuple[Float[Array, "topics words"], SolverInfo]:
    """The paper's row-wise constrained MLE: split each word's occurrences among the topics.

    `exposures` is proportional, within a topic, to each document's tokens of that topic: the counts
    of the topic's anchor words, or its proportion times the document's length.

    Examples
    --------
    >>> counts = jnp.array([[8.0, 2.0, 0.0], [0.0, 2.0, 8.0]])
    >>> topics, _ = fit_topics_by_word(counts, counts[:, ::2])
    >>> [round(float(p), 2) for p in topics[0]]
    [0.8, 0.2, 0.0]
    """
    shares, info = fit_proportions(counts.T, normalise(exposures.T), tol=tol, max_iter=max_iter)
    return normalise((shares * multiply(counts.T, jnp.ones_like(exposures[:, :1]))).T), info
