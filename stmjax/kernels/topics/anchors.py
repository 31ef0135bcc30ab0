"""Anchor words: the corners of the simplex that the words' singular vectors fill.

These steps are small dense algebra, which takes longer to compile than to run. So they follow their
input: JAX arrays can be traced, and NumPy arrays are served by NumPy at once.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
from jaxtyping import Array, Bool, Float, Int

from stmjax.kernels.corpus import Counts, multiply

_FREQUENT = 200  # occurrences that locate a word well enough to be an anchor
_SPARE_VECTORS = 10  # speed up the subspace iteration


class WordSpace(NamedTuple):
    """Words' frequencies, and the leading singular vectors of the counts scaled by their roots."""

    vectors: Float[Array, "words topics"]
    singular_values: Float[Array, " topics"]
    frequencies: Float[Array, " words"]
    candidates: Bool[Array, " words"]
    """The words that are frequent enough to be anchors."""


def _repeat(step: Callable[[Any, Any], Any], state: Any, times: int) -> Any:
    if isinstance(jax.tree.leaves(state)[0], jax.Array):
        return jax.lax.fori_loop(0, times, step, state)
    for index in range(times):
        state = step(index, state)
    return state


def document_weights(lengths: Any) -> Any:
    """Weights that even out the documents' sampling noise."""
    xp = lengths.__array_namespace__()
    # Past a few times the usual length, a document's own departure from the model outweighs its
    # sampling noise, so it earns no more weight.
    longest = 4 * xp.nanmedian(xp.where(lengths > 0, lengths, xp.nan))
    return 1 / xp.maximum(lengths, 1e-30) / xp.maximum(lengths / longest, 1)


def frequent_words(word_totals: Any, n_topics: int) -> Any:
    """Which words are frequent enough to be anchors."""
    xp = word_totals.__array_namespace__()
    fewest = min(len(word_totals), max(100, 5 * n_topics))
    bar = xp.minimum(_FREQUENT, xp.sort(word_totals)[-fewest])
    return (word_totals >= bar) & (word_totals > 0)


def embed_words(
    counts: Counts,
    start: Float[Array, "words vectors"],
    n_topics: int,
    *,
    n_iter: int = 6,
) -> WordSpace:
    """Truncated SVD of the scaled counts, by subspace iteration from the random matrix `start`.

    `start` needs at least `n_topics` columns; `subspace_size` gives a good number.
    """
    xp = start.__array_namespace__()
    word_totals = multiply(counts.T, xp.ones((counts.shape[0], 1), dtype=start.dtype))[:, 0]
    lengths = multiply(counts, xp.ones_like(start[:, :1]))
    weights = document_weights(lengths)
    frequencies = multiply(counts.T, weights * lengths)[:, 0]
    scale = xp.where(frequencies > 0, 1 / xp.sqrt(xp.where(frequencies > 0, frequencies, 1)), 0)

    def gram(vectors: Array) -> Array:
        projections = weights * multiply(counts, scale[:, None] * vectors)
        return scale[:, None] * multiply(counts.T, projections)

    def step(_: int, basis: Array) -> Array:
        return xp.linalg.qr(gram(basis))[0]

    basis = _repeat(step, start, n_iter)
    values, rotation = xp.linalg.eigh(multiply(basis.T, gram(basis)))
    vectors = multiply(basis, rotation[:, ::-1][:, :n_topics])
    vectors = vectors * xp.where(vectors.sum(0) < 0, -1, 1).astype(vectors.dtype)

    return WordSpace(
        vectors,
        xp.sqrt(xp.maximum(values[::-1][:n_topics], 0)),
        frequencies / frequencies.sum(),
        frequent_words(word_totals, n_topics),
    )


def subspace_size(n_topics: int, n_words: int) -> int:
    """How many columns to give the start of `embed_words`."""
    return min(n_topics + _SPARE_VECTORS, n_words)


def locate_words(space: WordSpace) -> Float[Array, "words topics"]:
    """Each word as a point in a simplex whose corners are the topics; zero if it never occurs.

    The first singular vector is the root of the frequencies. Dividing by that, rather than by its
    estimate, stays right when groups of documents share no word and the leading values tie.
    """
    xp = space.vectors.__array_namespace__()
    roots = xp.sqrt(xp.where(space.frequencies > 0, space.frequencies, 1))
    return space.vectors / roots[:, None]


def successive_projection(
    points: Float[Array, "points dimensions"], n_corners: int
) -> Int[Array, " corners"]:
    """Take the longest point, project it out of the others, and repeat (Gillis and Vavasis, 2014).

    Examples
    --------
    >>> import jax.numpy as jnp
    >>> successive_projection(jnp.array([[1.0, 0.5], [2.0, 0.0], [0.0, 1.0]]), 2).tolist()
    [1, 2]
    """
    xp = points.__array_namespace__()

    def step(index: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        residuals, corners = state
        norms = (residuals**2).sum(1)
        corner = xp.argmax(norms)
        unit = residuals[corner] / xp.sqrt(xp.maximum(norms[corner], 1e-30))
        residuals = residuals - multiply(residuals, unit[:, None]) * unit
        return residuals, xp.where(xp.arange(n_corners) == index, corner, corners)

    return _repeat(step, (points, xp.zeros(n_corners, dtype=int)), n_corners)[1]


def find_anchors(space: WordSpace) -> Int[Array, " topics"]:
    """One anchor word a topic, by successive projection among the frequent words."""
    points = locate_words(space) * space.candidates[:, None]
    return successive_projection(points, points.shape[1])


def topics_from_corners(
    space: WordSpace, corners: Float[Array, "topics topics"]
) -> Float[Array, "topics words"]:
    """Starting topics: each word's barycentric coordinates, times its frequency.

    `corners` has one row a topic, such as `locate_words(space)[find_anchors(space)]`.
    """
    xp = corners.__array_namespace__()
    shares = xp.maximum(multiply(locate_words(space), xp.linalg.pinv(corners)), 0)
    topics = shares.T * space.frequencies
    topics = topics / xp.maximum(topics.sum(1, keepdims=True), 1e-30)
    # Multiplicative updates could never revive a zero.
    topics = topics + 0.05 * space.frequencies
    return topics / topics.sum(1, keepdims=True)
