"""From texts to context counts, and from those to Poisson embeddings."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice

import jax
import numpy as np
import optax
from scipy import sparse

from stmjax.kernels.corpus import Corpus
from stmjax.kernels.inverse.embedding import EmbeddingState, fit_embedding, start_embedding
from stmjax.runtime.compiling import quick_jit
from stmjax.runtime.packing import on_cpu, pack_both_ways
from stmjax.runtime.progress import progress
from stmjax.solvers import SolverInfo

_TEXTS_AT_ONCE = 2000
_STEPS_AT_ONCE = 5


@dataclass(frozen=True)
class EmbeddingFit:
    """Vectors, and intercepts with which `exp(eta)` is a word's probability in a context."""

    words: np.ndarray
    contexts: np.ndarray
    word_intercept: np.ndarray
    context_intercept: np.ndarray
    n_iter: int
    converged: bool


def count_windows(
    texts: Iterable[str], split: Callable[[str], list[str]], words: Sequence[str], window: int
) -> sparse.csr_array:
    """How often each two words lie within `window` known words of each other in one text."""
    place, shape = {word: i for i, word in enumerate(words)}, (len(words), len(words))
    forward, remaining = sparse.csr_array(shape), iter(texts)
    while batch := list(islice(remaining, _TEXTS_AT_ONCE)):
        known = [[place[word] for word in split(text) if word in place] for text in batch]
        tokens = np.array([token for text in known for token in text], np.int32)
        owners = np.repeat(np.arange(len(known)), [len(text) for text in known])
        for gap in range(1, min(window + 1, len(tokens))):
            together = owners[gap:] == owners[:-gap]
            pairs = tokens[:-gap][together], tokens[gap:][together]
            forward += sparse.csr_array((np.ones(len(pairs[0])), pairs), shape)
    return (forward + forward.T).tocsr()


def _adam(learning_rate: float) -> optax.GradientTransformation:
    # A short memory, or the first steps' huge gradients would slow all the later ones.
    return optax.adam(learning_rate, b1=0.8, b2=0.9)


@partial(quick_jit, static_argnames=("shape", "n_components"))
def _start(seed: int, shape: tuple[int, int], n_components: int) -> EmbeddingState:
    return start_embedding(jax.random.key(seed), shape, n_components, _adam(1.0))


@partial(quick_jit, static_argnames="tile")
def _advance(
    corpus: Corpus, state: EmbeddingState, rate: float, alpha: float, tol: float, n: int, tile: int
) -> tuple[EmbeddingState, SolverInfo]:
    return fit_embedding(corpus, state, _adam(rate), alpha, tile=tile, tol=tol, max_iter=n)


def embed(
    counts: sparse.csr_array,
    n_components: int,
    *,
    alpha: float,
    learning_rate: float,
    seed: int,
    tol: float,
    max_iter: int,
    verbose: bool | None = None,
) -> EmbeddingFit:
    """Fit counts of contexts by words. A context or word without counts gets a zero vector."""
    corpus, state = pack_both_ways(counts), _start(seed, counts.shape, n_components)
    tile = max(8, (1 << (21 if on_cpu() else 27)) >> counts.shape[1].bit_length())
    n_iter, converged, loss = 0, False, np.inf
    with progress("Embedding words", max_iter, verbose) as advance:
        while n_iter < max_iter and not converged:
            n_steps = min(_STEPS_AT_ONCE, max_iter - n_iter)
            state, info = _advance(corpus, state, learning_rate, alpha, tol, n_steps, tile)
            n_iter, converged = n_iter + int(info.n_iter), bool(info.converged)
            # Adam circles a minimum at the distance of its step, so shorten it once that shows.
            if float(state.loss) > loss - n_steps * float(state.drift) / 4:
                learning_rate /= 2
            loss = float(state.loss)
            advance(n_steps)

    contexts, words = (np.array(part, np.float64) for part in state.embedding)
    sizes, totals = counts.sum(axis=1), counts.sum(axis=0)
    contexts[sizes == 0], words[totals == 0] = 0, 0
    with np.errstate(divide="ignore"):
        word_intercept = words[:, -1] + np.log(totals / totals.sum())
    return EmbeddingFit(
        words[:, :-1], contexts[:, :-1], word_intercept, contexts[:, -1], n_iter, converged
    )
