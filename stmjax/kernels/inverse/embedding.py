"""Poisson embeddings: vectors for words and contexts, from how often they meet.

A context seen `N_c` times meets word w a Poisson number of times, with mean
`N_c f_w exp(a_c + b_w + gamma_c . lambda_w)`, where `f_w` is the word's overall frequency. The
pseudo-likelihood is the product over all pairs, those that never met included.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from stmjax.kernels.corpus import Counts, einsum, multiply
from stmjax.kernels.tiles import cut_tiles, sum_tiles
from stmjax.solvers import SolverInfo, iterate

_LOG_CAP = 1.0  # no fitted probability is this high, but an optimiser's step can be


class Embedding(NamedTuple):
    """The vectors `gamma` and `lambda`, each with its intercept as a last column."""

    contexts: Float[Array, "contexts k+1"]
    words: Float[Array, "words k+1"]


class EmbeddingState(NamedTuple):
    """A fit in progress. `drift` is the recent change in `loss` a step."""

    embedding: Embedding
    optimizer_state: optax.OptState
    loss: Float[Array, ""]
    drift: Float[Array, ""]


def _margins(counts: Counts, dtype: jnp.dtype) -> tuple[Array, Array]:
    sides = counts, counts.T
    return tuple(multiply(side, jnp.ones((side.shape[1], 1), dtype))[:, 0] for side in sides)  # type: ignore[return-value]


def _loss(
    counts: Counts, margins: tuple[Array, Array], embedding: Embedding, alpha: float, tile: int
) -> tuple[Array, Embedding]:
    (contexts, words), (sizes, totals) = embedding, margins
    gamma, lambda_ = contexts[:, :-1], words[:, :-1]
    offsets = jnp.log(totals / totals.sum()) + words[:, -1]

    # With a column of ones, the products also add the intercepts and take the plain sums.
    by_word = jnp.column_stack([lambda_, jnp.ones_like(offsets), offsets])
    by_context = jnp.column_stack([contexts, jnp.ones_like(sizes)])

    def term(vectors: Array, size: Array) -> tuple[Array, tuple[Array, Array]]:
        linear = einsum("ck,wk->cw", vectors, by_word)
        rates = jnp.exp(jnp.minimum(linear, _LOG_CAP))
        excess = math.exp(_LOG_CAP) * jnp.maximum(linear - _LOG_CAP, 0).sum(1)
        sums = einsum("ck,cw->kw", size[:, None] * vectors, rates)
        return sums, (size * excess, size[:, None] * einsum("cw,wk->ck", rates, by_word))

    word_sums, by_row = sum_tiles(term, cut_tiles(by_context, tile), cut_tiles(sizes, tile))
    excess, context_sums = (rows[: len(sizes)] for rows in by_row)
    word_pull, word_rates = word_sums[:-2].T, word_sums[-1]
    context_pull, context_rates = context_sums[:, :-2], context_sums[:, -2]

    partners = multiply(counts, lambda_)
    observed = (partners * gamma).sum() + (sizes * contexts[:, -1]).sum()
    observed += (totals * words[:, -1]).sum()
    prior = alpha / 2 * ((gamma**2).sum() + (lambda_**2).sum())
    gradient = Embedding(
        jnp.column_stack([context_pull - partners + alpha * gamma, context_rates - sizes]),
        jnp.column_stack(
            [word_pull - multiply(counts.T, gamma) + alpha * lambda_, word_rates - totals]
        ),
    )
    return (context_rates + excess).sum() - observed + prior, gradient


def embedding_loss(
    counts: Counts, embedding: Embedding, alpha: float = 0.0, *, tile: int = 256
) -> tuple[Float[Array, ""], Embedding]:
    """The negative log pseudo-likelihood plus a ridge on the vectors, and its gradient.

    `counts` is contexts by words. The sum over all pairs is taken `tile` contexts at a time, so
    memory follows the non-zeros. Terms that no parameter enters are left out.

    Examples
    --------
    >>> zeros = Embedding(jnp.zeros((2, 3)), jnp.zeros((2, 3)))
    >>> float(embedding_loss(jnp.array([[3.0, 1.0], [1.0, 3.0]]), zeros)[0])
    8.0
    """
    return _loss(counts, _margins(counts, embedding.words.dtype), embedding, alpha, tile)


def start_embedding(
    key: PRNGKeyArray,
    shape: tuple[int, int],
    n_components: int,
    optimizer: optax.GradientTransformation,
) -> EmbeddingState:
    """Small random vectors for counts of this shape; see `fit_embedding` for an example."""
    vectors = 0.1 * jax.random.normal(key, (sum(shape), n_components)) / n_components**0.25
    embedding = Embedding(*jnp.split(jnp.pad(vectors, ((0, 0), (0, 1))), [shape[0]]))
    one = jnp.ones((), vectors.dtype)
    return EmbeddingState(embedding, optimizer.init(embedding), one, one)


def fit_embedding(
    counts: Counts,
    state: EmbeddingState,
    optimizer: optax.GradientTransformation,
    alpha: float = 1.0,
    *,
    tile: int = 256,
    tol: float = 1e-4,
    max_iter: int = 500,
) -> tuple[EmbeddingState, SolverInfo]:
    """Descend `embedding_loss` until it changes by under `tol` a token and step.

    Parameters
    ----------
    counts : array or Corpus of shape (n_contexts, n_words)
    state : EmbeddingState
        From `start_embedding`, or from an earlier call, to go on.
    optimizer : optax.GradientTransformation
        It is given the gradient of the summed loss.
    alpha : float
        The precision of the normal prior on the vectors.
    tile, tol, max_iter

    Examples
    --------
    >>> counts, adam = jnp.array([[30.0, 30.0, 1.0], [1.0, 1.0, 60.0]]), optax.adam(0.1)
    >>> state = start_embedding(jax.random.key(0), counts.shape, 1, adam)
    >>> words = fit_embedding(counts, state, adam)[0].embedding.words[:, 0]
    >>> bool(words[0] * words[1] > 0 > words[0] * words[2])
    True
    """
    margins = _margins(counts, state.loss.dtype)

    def step(state: EmbeddingState) -> tuple[EmbeddingState, Array]:
        loss, gradient = _loss(counts, margins, state.embedding, alpha, tile)
        updates, optimizer_state = optimizer.update(
            gradient, state.optimizer_state, state.embedding
        )
        loss = loss / margins[0].sum()
        # Averaged, since momentum makes the loss pause on its way down.
        drift = 0.75 * state.drift + 0.25 * abs(loss - state.loss)
        embedding = Embedding(*optax.apply_updates(state.embedding, updates))
        return EmbeddingState(embedding, optimizer_state, loss, drift), drift

    return iterate(step, state, tol=tol, max_iter=max_iter)
