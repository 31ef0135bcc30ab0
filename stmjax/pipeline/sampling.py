"""Run the posterior sampler over shards: tune, draw, and go on while the chain has not settled."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import linalg, sparse

from stmjax.kernels.chain import WINDOW, split_rhat, start_chain, tune_documents
from stmjax.kernels.prior import to_proportions
from stmjax.kernels.sampler import Evidence, Setting, Shared, move_documents, move_shared
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.progress import progress
from stmjax.pipeline.refinement import Refined
from stmjax.pipeline.shards import Shards, add_up

MAX_TOKENS = 5000
"""Longer documents are thinned to about this, which fixes their proportions to a hundredth."""

SETTLED = 1.2
"""The split R-hat below which the chain stops."""

_TUNING_WINDOWS = 4
_SWEEPS = 500
_DRAW_BUDGET = 2**25  # numbers

_move_documents = quick_jit(move_documents)
_to_proportions = quick_jit(to_proportions)


@quick_jit
def _move_shared(shared: Shared, evidence: list[Evidence]) -> Shared:
    return move_shared(shared, add_up(evidence))


class Posterior(NamedTuple):
    """The kept part of a chain."""

    topics: np.ndarray
    draws: np.ndarray
    history: np.ndarray
    mixing: float
    has_zeros: bool


def thin_long_documents(counts: sparse.csr_array) -> sparse.csr_array:
    """Keep a random sample of each long document's tokens, which follows the same model.

    Beyond that length a document's posterior is so narrow that it would pin the topics in place.
    """
    lengths = counts.sum(1)
    if lengths.max() <= MAX_TOKENS:
        return counts
    shares = np.repeat(np.minimum(MAX_TOKENS / lengths, 1), np.diff(counts.indptr))
    whole, thinned = np.floor(counts.data), counts.astype(float)
    kept = np.random.default_rng(0).binomial(whole.astype(np.int64), shares)
    thinned.data = kept + (counts.data - whole) * shares
    # A word with no token left would have no posterior, so it keeps one.
    lost = np.flatnonzero((thinned.sum(0) == 0)[counts.indices] & (counts.data > 0))
    thinned.data[lost[np.unique(counts.indices[lost], return_index=True)[1]]] = 1
    thinned.eliminate_zeros()
    return thinned


def _orthonormal_design(controls: np.ndarray | None, n_documents: int) -> np.ndarray:
    constant = np.full((n_documents, 1), n_documents**-0.5)
    if controls is None or not controls.size:
        return constant
    centred = controls - controls.mean(0)
    return np.column_stack([constant, linalg.orth(centred / np.maximum(centred.std(0), 1e-300))])


class _Chain:
    """The sampler's state, spread over shards."""

    def __init__(self, shards: Shards, start: Refined, design: np.ndarray) -> None:
        self.shards, self.lengths = shards, shards.counts.sum(1)[:, None]
        given: list[Any] = [start.topics, start.proportions, self.lengths, design]
        key: Any = np.zeros(2, np.uint32)
        documents, setting, self.shared = start_chain(key, *(x.astype(np.float32) for x in given))
        self.documents = [type(documents)(*rows) for rows in _split_all(shards, documents)]
        self.settings = [
            Setting(*rows, index=np.int32(index))  # type: ignore[misc, arg-type]
            for index, rows in enumerate(_split_all(shards, setting[:-1]))
        ]
        self.history: list[Any] = []

    def draws(self, n_draws: int, n_sweeps: int, advance: Callable[[], None]) -> Iterator[Any]:
        """Yield proportions at even intervals, and leave the mean topics in `self.words`."""
        self.words = np.zeros(self.shared.words.shape)
        for count in np.diff(np.linspace(0, n_sweeps, n_draws + 1).astype(int)):
            for _ in range(count):
                self.documents, evidence = self.shards.sweep(
                    _move_documents, [self.documents, self.settings], self.shared
                )
                self.shared = _move_shared(self.shared, evidence)
                self.history.append(self.shared.log_likelihood)
                advance()
            self.words += np.asarray(self.shared.words) / n_draws
            shape = self.shared.prior.shape
            yield self.shards.join([_to_proportions(d.latent, shape) for d in self.documents])

    def reseed(self, seed: int) -> None:
        """Draw from here on with random numbers that depend on `seed`."""
        key = np.random.SeedSequence([seed, len(self.history)]).generate_state(2)
        self.shared = self.shared._replace(key=jax.device_put(key))

    def tune(self, typical: Any) -> None:
        """Set the masses from a stretch of the chain whose mean proportions were `typical`."""
        tuned = map(tune_documents, self.documents, self.settings, self.shards.split(typical))
        self.documents, self.settings = map(list, zip(*jax.device_put(list(tuned)), strict=True))


def _split_all(shards: Shards, arrays: tuple[Any, ...]) -> Iterator[tuple[Any, ...]]:
    return zip(*map(shards.split, arrays), strict=True)


def sample(
    shards: Shards,
    start: Refined,
    controls: np.ndarray | None,
    *,
    seed: int,
    max_iter: int,
    verbose: bool | None,
) -> Posterior:
    """Sample for 900 sweeps; then, until it settles or `max_iter`, twice as long as last time."""
    n_documents, n_topics = start.proportions.shape
    chain = _Chain(shards, start, _orthonormal_design(controls, n_documents))
    n_windows = min(_TUNING_WINDOWS, max_iter // (2 * WINDOW))
    n_sweeps = max(4, min(_SWEEPS, max_iter - n_windows * WINDOW))
    n_draws = min(100, n_sweeps, max(8, _DRAW_BUDGET // (n_documents * n_topics))) // 2 * 2
    draws = np.empty((n_draws, n_documents, n_topics), np.float32)

    label = "Sampling topics"
    while True:
        with progress(label, n_windows * WINDOW + n_sweeps, verbose) as advance:
            for _ in range(n_windows):
                chain.tune(sum(chain.draws(10, WINDOW, advance)) / 10)
            # Tuning is the same for every seed, so that seeds describe the same set of topics.
            chain.reseed(seed)
            for index, draw in enumerate(chain.draws(n_draws, n_sweeps, advance)):
                draws[index] = draw
        # A sample of the documents is enough for a pooled statistic.
        covariates: Any = np.log(draws[:, :: 1 + n_documents // 5000] + 0.2 / n_topics)
        mixing = float(split_rhat(covariates).max()) if n_topics > 1 else 1.0
        label, n_windows, n_sweeps = "Sampling for longer", 1, 2 * n_sweeps
        if mixing <= SETTLED or len(chain.history) + WINDOW + n_sweeps > max_iter:
            break
    # Below a power of one, zeros shade into very small proportions, and stand in for them.
    has_zeros = float(chain.shared.prior.shape[0]) > 1 and bool((draws[-1] == 0).mean() > 0.05)
    history = np.array(jax.device_get(chain.history), float)
    return Posterior(chain.words.T, draws, history, mixing, has_zeros)
