"""Topics by maximum likelihood: word by word given the proportions, or jointly with them.

Joint refinement is EM with momentum in the logs. A sweep has a step for the documents, which any
number of shards can take side by side, and a step for the words, which joins them.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.corpus import Counts, likelihood_gradient, multiply, normalise
from stmjax.kernels.proportions import fit_proportions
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
    momentum: Float[Array, ""]
    log_likelihood: Float[Array, ""]
    """Per token."""
    gain: Float[Array, ""]
    """The recent change in the log-likelihood, per token and sweep."""


class Evidence(NamedTuple):
    """What a shard of documents tells the words. Shards' evidence adds up."""

    word_gradient: Float[Array, "words topics"]
    log_likelihood: Float[Array, ""]
    tokens: Float[Array, ""]


def _advance(factor: Factor, expected: Array, momentum: Array, axis: int) -> Factor:
    value = jnp.maximum(expected / jnp.maximum(expected.sum(axis, keepdims=True), 1e-30), _FLOOR)
    ahead = value * jnp.exp(momentum * jnp.log(value / factor.value))
    return Factor(value, jnp.maximum(normalise(ahead, axis), _FLOOR))


def start_refinement(topics: Float[Array, "topics words"]) -> Refinement:
    """The shared state before the first sweep, in the kind of array that `topics` is."""
    xp = topics.__array_namespace__()
    words = xp.maximum(topics.T, _FLOOR)
    momentum, log_likelihood, gain = (xp.asarray(x, dtype=words.dtype) for x in (0, -xp.inf, 1))
    return Refinement(Factor(words, words), momentum, log_likelihood, gain)


def refine_documents(
    counts: Counts, documents: Factor, shared: Refinement
) -> tuple[Factor, Evidence]:
    """Move the proportions, then gather what the words need for their move."""
    values, gradient = likelihood_gradient(counts, documents.ahead, shared.words.ahead)
    expected = documents.ahead * gradient
    documents = _advance(documents, expected, shared.momentum, axis=1)
    _, word_gradient = likelihood_gradient(counts.T, shared.words.ahead, documents.ahead)
    return documents, Evidence(word_gradient, values.sum(), expected.sum())


def refine_words(shared: Refinement, evidence: Evidence) -> Refinement:
    """Move the topics. Momentum builds while the likelihood rises, and restarts when it falls."""
    log_likelihood = evidence.log_likelihood / evidence.tokens
    change = log_likelihood - shared.log_likelihood
    faster = jnp.minimum(1 / (2 - shared.momentum), _MAX_MOMENTUM)
    momentum = jnp.where(change < 0, 0, faster)
    words = _advance(shared.words, shared.words.ahead * evidence.word_gradient, momentum, axis=0)
    # One slow sweep, as after a restart, is not convergence.
    gain = jnp.maximum(jnp.minimum(abs(change), 1), shared.gain * 0.7)
    return Refinement(words, momentum, log_likelihood, gain)


def refine_topics(
    counts: Counts,
    topics: Float[Array, "topics words"],
    *,
    tol: float = 1e-4,
    max_iter: int = 500,
) -> tuple[tuple[Float[Array, "topics words"], Float[Array, "documents topics"]], SolverInfo]:
    """Raise the likelihood in the topics and the proportions together, from the given topics.

    Stops when sweeps gain less than `tol` in log-likelihood a token.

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

    start = Factor(even, even), start_refinement(jnp.asarray(topics))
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
