"""Topics by maximum likelihood: word by word given the proportions, or jointly with them.

Joint refinement is EM with momentum in the logs. A sweep has a step for the documents, which any
number of shards can take side by side, and a step for the words, which joins them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.corpus import Counts, likelihood_gradient, multiply, normalise
from stmjax.kernels.runner import InOnePiece, Runner
from stmjax.kernels.topics.proportions import fit_proportions
from stmjax.solvers import SolverInfo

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


class ShardSums(NamedTuple):
    """What the words need from a shard of documents. Shards' sums add up."""

    word_gradient: Float[Array, "words topics"]
    log_likelihood: Float[Array, ""]
    log_prior: Float[Array, ""]
    tokens: Float[Array, ""]


class EM(NamedTuple):
    """A fit by EM in progress. Under a runtime, the first two hold a value for each shard."""

    documents: Factor
    is_training: Float[Array, "rows 1"]
    shared: Refinement
    n_sweeps: int

    @property
    def topics(self) -> Float[Array, "topics words"]:
        """The current topics."""
        return normalise(self.shared.words.value.T)

    @property
    def proportions(self) -> Float[Array, "documents topics"]:
        """The current proportions."""
        return normalise(self.documents.value)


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
    is_training: Float[Array, "rows 1"],
    shared: Refinement,
) -> tuple[Factor, ShardSums]:
    """Move the proportions, then gather what the words need for their move.

    A document is held out from the words where `is_training` is zero.
    """
    values, gradient = likelihood_gradient(counts, documents.ahead, shared.words.ahead)
    expected = documents.ahead * gradient
    added, taken = jnp.maximum(shared.smoothing[0], 0), jnp.maximum(-shared.smoothing[0], 0)
    log_prior = added * jnp.log(documents.ahead).sum()
    smoothed = expected * (1 - taken / (expected + 2 * taken + _FLOOR)) + added
    documents = _advance(documents, smoothed, shared.momentum, axis=1)
    _, word_gradient = likelihood_gradient(
        counts.T, shared.words.ahead, is_training * documents.ahead
    )
    return documents, ShardSums(word_gradient, values.sum(), log_prior, expected.sum())


def refine_words(shared: Refinement, sums: ShardSums) -> Refinement:
    """Move the topics. Momentum builds while the objective rises, and restarts when it falls."""
    log_likelihood = sums.log_likelihood / sums.tokens
    log_prior = sums.log_prior + shared.smoothing[1] * jnp.log(shared.words.ahead).sum()
    objective = log_likelihood + log_prior / sums.tokens
    change = objective - shared.objective
    faster = jnp.minimum(1 / (2 - shared.momentum), _MAX_MOMENTUM)
    momentum = jnp.where(change < 0, 0, faster)
    expected = shared.words.ahead * sums.word_gradient + shared.smoothing[1]
    words = _advance(shared.words, expected, momentum, axis=0)
    # One slow sweep, as after a restart, is not convergence.
    gain = jnp.maximum(jnp.minimum(abs(change), 1), shared.gain * 0.7)
    return Refinement(words, shared.smoothing, momentum, log_likelihood, objective, gain)


def start_em(
    topics: Float[Array, "topics words"], n_documents: int, smoothing: tuple[float, float] = (0, 0)
) -> EM:
    """The state before the first sweep, with equal proportions; see `run_em` for an example."""
    xp = topics.__array_namespace__()
    even = xp.full((n_documents, len(topics)), 1 / len(topics), topics.dtype)
    return EM(Factor(even, even), xp.ones_like(even[:, :1]), start_refinement(topics, smoothing), 0)


def run_em(
    state: EM,
    counts: Counts | Runner,
    *,
    tol: float = 1e-4,
    max_iter: int = 500,
    after_sweep: Callable[[EM], EM] = lambda state: state,
) -> tuple[EM, SolverInfo]:
    """Sweep until one gains less than `tol` a token, or the state has had `max_iter` sweeps.

    Parameters
    ----------
    state : EM
        From `start_em`, or from an earlier call, to go on.
    counts : array of shape (n_documents, n_words), a packed corpus, or a runtime's shards
    tol, max_iter
    after_sweep : callable, optional
        Sees the state after each sweep, and may change it.

    Examples
    --------
    >>> counts = jnp.array([[8.0, 2.0, 0.0], [0.0, 2.0, 8.0], [4.0, 2.0, 4.0]])
    >>> state = start_em(jnp.array([[0.5, 0.3, 0.2], [0.2, 0.3, 0.5]]), 3)
    >>> state, info = run_em(state, counts, max_iter=2)
    >>> bool(info.converged), bool(run_em(state, counts)[1].converged)
    (False, True)
    """
    runner = counts if isinstance(counts, Runner) else InOnePiece(counts)

    def unfinished(state: EM) -> Any:
        return (state.shared.gain > tol) & (state.n_sweeps < max_iter)

    def sweep(state: EM) -> EM:
        documents, sums = runner.sweep(refine_documents, state[:2], state.shared)
        shared = runner.update(refine_words, state.shared, sums)
        return after_sweep(EM(documents, state.is_training, shared, state.n_sweeps + 1))

    state = runner.repeat(unfinished, sweep, state)
    return state, SolverInfo._make([state.shared.gain <= tol, state.n_sweeps, state.shared.gain])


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
    start = start_em(jnp.asarray(topics), counts.shape[0], smoothing)
    state, info = run_em(start, counts, tol=tol, max_iter=max_iter)
    return (state.topics, state.proportions), info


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
