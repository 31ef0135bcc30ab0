"""Run the posterior sampler over shards: one chain, and more while the results still move."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy import linalg

from stmjax.kernels.sampler.chain import (
    DISPERSION_SWEEPS,
    WINDOW,
    start_chain,
    survey_dispersion,
    tune_dispersion,
    tune_documents,
)
from stmjax.kernels.sampler.moves import (
    Documents,
    Evidence,
    Setting,
    Shared,
    move_documents,
    move_shared,
)
from stmjax.kernels.sampler.overdispersion import Profile
from stmjax.kernels.sampler.prior import Prior, tilts, to_proportions
from stmjax.kernels.topics.negative_binomial import N_LEVELS, Dispersion
from stmjax.pipeline.pooling import Pool
from stmjax.pipeline.refinement import Refined
from stmjax.runtime.checkpoint import Checkpoint
from stmjax.runtime.compiling import quick_jit
from stmjax.runtime.devices import add_up, from_leader
from stmjax.runtime.progress import progress
from stmjax.runtime.shards import Shards, shard_jit

SETTLED = 0.6
"""The Monte Carlo error, in standard errors, that the worst topic may have."""

_MOST_CHAINS = 8
_TUNING_WINDOWS = 4
_SWEEPS = 500
_DRAWS = 96
_DRAW_BUDGET = 2**25  # numbers

_move_documents = shard_jit(move_documents)
_shapes = partial(jax.eval_shape, move_documents)


@shard_jit
def _survey(*state: Any) -> tuple[None, Profile]:
    return None, survey_dispersion(*state)


@quick_jit
def _to_proportions(documents: Documents, setting: Setting, prior: Prior) -> Array:
    return to_proportions(documents.latent, prior.shape, tilts(setting.design, prior))


@quick_jit
def _move_shared(shared: Shared, evidence: list[Evidence]) -> Shared:
    return move_shared(shared, add_up(evidence))


@quick_jit
def _tune_dispersion(shared: Shared, profiles: list[Profile], n_sweeps: int) -> Shared:
    return tune_dispersion(shared, add_up(profiles), n_sweeps)


class Posterior(NamedTuple):
    """What is kept of the chains."""

    topics: np.ndarray
    draws: np.ndarray
    dispersion: Dispersion
    history: np.ndarray
    n_chains: int
    monte_carlo_error: float
    has_zeros: bool


class _Plan(NamedTuple):
    """The length of each chain, the draws that all chains share, and the most chains."""

    n_windows: int
    n_kept: int
    n_draws: int
    most_chains: int

    @property
    def n_sweeps(self) -> int:
        return self.n_windows * WINDOW + self.n_kept


def _plan(max_iter: int | None, tokens_per_entry: float, draw_size: int) -> _Plan:
    # Topics that rest on few tokens are most of the uncertainty, and are the slowest to explore.
    n_windows, n_kept = _TUNING_WINDOWS, int(_SWEEPS * np.clip(4 / tokens_per_entry, 1, 2))
    length = n_windows * WINDOW + n_kept
    max_iter = max_iter or _MOST_CHAINS * length
    if max_iter < length:
        n_windows = min(n_windows, max_iter // (2 * WINDOW))
        n_kept = max(4, max_iter - n_windows * WINDOW)
    elif (stretch := max_iter / _MOST_CHAINS / length) > 1:
        n_windows, n_kept = int(n_windows * stretch), int(n_kept * stretch)
    n_draws = min(_DRAWS, n_kept, max(8, _DRAW_BUDGET // draw_size)) // 2 * 2
    room = max(max_iter // (n_windows * WINDOW + n_kept), 1)
    return _Plan(n_windows, n_kept, n_draws, min(room, n_draws // 2, _MOST_CHAINS))


def _orthonormal_design(controls: np.ndarray | None, n_documents: int) -> np.ndarray:
    constant = np.full((n_documents, 1), n_documents**-0.5)
    if controls is None or not controls.size:
        return constant
    centred = controls - controls.mean(0)
    return np.column_stack([constant, linalg.orth(centred / np.maximum(centred.std(0), 1e-300))])


class _Sampler:
    """The current chain's state, spread over shards, and the pool that finished chains went to."""

    def __init__(self, shards: Shards, start: Refined, design: np.ndarray, plan: _Plan) -> None:
        self.shards, self.plan, self.start, self.design = shards, plan, start, design
        self.pool, self.history = Pool.empty(), list[Any]()
        self.restart()

    def restart(self) -> None:
        """Begin another chain. Tuning is the same for every seed, so that seeds agree."""
        lengths, common = self.shards.counts.sum(1)[:, None], self.shards.common
        given = self.start.topics, self.start.proportions, lengths, self.design
        key = np.array([0, self.pool.n_chains], np.uint32)
        arguments: list[Any] = [key, *(x.astype(np.float32) for x in given), common]
        documents, setting, shared = start_chain(*arguments)
        self.shared = from_leader(lambda: shared)
        self.documents, self.settings = self.shards.split(documents), self.shards.split(setting)
        # The chains share the draws evenly.
        n_draws = self.plan.n_draws // 2 // (self.pool.n_chains + 1) * 2
        self.draws = np.zeros((n_draws, *self.start.proportions.shape), np.float32)
        self.moments = np.zeros((2, 2, *self.start.topics.shape))
        self.n_sweeps = 0

    def snapshot(self) -> tuple[Any, ...]:
        """All that the rest of the run depends on."""
        by_document = self.shards.join(self.documents), self.shards.join(self.settings)
        records = self.draws, self.moments, np.array(self.history), self.n_sweeps
        return *by_document, self.shared, self.pool, *records

    def resume(self, checkpoint: Checkpoint) -> None:
        """Take up the checkpoint's snapshot, if it has one."""
        like = self.documents[0], self.settings[0], self.shared, self.pool, 0, 0, 0, 0
        if saved := checkpoint.restore("sampling", like):
            self.documents, self.settings = map(self.shards.split, saved[:2])
            self.shared, self.pool = saved[2:4]
            self.draws, self.moments = saved[4].copy(), saved[5].copy()
            self.history, self.n_sweeps = list(saved[6]), int(saved[7])

    def compile(self) -> None:
        """Compile a sweep's programs side by side."""
        own, n_shards = (self.documents[0], self.settings[0], self.shared), len(self.shards)
        profile = np.zeros((len(self.shared.words), N_LEVELS), np.float32)

        def compile_shared() -> None:
            shapes = self.shards.call(_shapes, 0, *own)[1]
            evidence = jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)
            _move_shared(self.shared, [evidence] * n_shards)

        tasks = (
            lambda: self.shards.call(_move_documents, 0, *own),
            lambda: self.shards.call(_survey, 0, *own),
            lambda: _tune_dispersion(self.shared, [profile] * n_shards, 0),
            compile_shared,
        )
        self.shards.run(lambda task: task(), tasks)

    def draw(self, until: int, advance: Callable[..., None]) -> np.ndarray:
        """The proportions once the chain has made so many sweeps."""
        while self.n_sweeps < until:
            by_shard = self.documents, self.settings
            if self.n_sweeps in DISPERSION_SWEEPS and self.n_sweeps <= self.plan.n_windows * WINDOW:
                profiles = self.shards.sweep(_survey, by_shard, self.shared)[1]
                self.shared = _tune_dispersion(self.shared, profiles, self.n_sweeps)
            self.documents, evidence = self.shards.sweep(_move_documents, by_shard, self.shared)
            self.shared = _move_shared(self.shared, evidence)
            self.history.append(np.float32(self.shared.log_likelihood))
            self.n_sweeps += 1
            advance()
        convert = partial(_to_proportions, prior=jax.device_get(self.shared.prior))
        return self.shards.join(self.shards.run(convert, self.documents, self.settings))

    def run_chain(self, seed: int, checkpoint: Checkpoint, advance: Callable[..., None]) -> None:
        """Finish the current chain, and pool it. Tuning sums its draws in the first slot."""
        tuning, n_draws = self.plan.n_windows * WINDOW, len(self.draws)
        while self.n_sweeps < tuning:
            self.draws[0] += self.draw(self.n_sweeps + WINDOW // 10, advance) / 10
            if self.n_sweeps % WINDOW == 0:
                joined = self.shards.join(self.documents), self.shards.join(self.settings)
                typical: Any = self.draws[0].copy()
                tuned = tune_documents(*joined, typical)
                self.documents, self.settings = map(self.shards.split, tuned)
                self.draws[0] = 0
            checkpoint.offer("sampling", self.snapshot)
        if self.n_sweeps == tuning:
            key = np.random.SeedSequence([seed, self.pool.n_chains]).generate_state(2)
            self.shared = self.shared._replace(key=key)
        for slot in range(n_draws):
            if self.n_sweeps < (until := tuning + (slot + 1) * self.plan.n_kept // n_draws):
                self.draws[slot] = self.draw(until, advance)
                topics = np.asarray(self.shared.words).T
                self.moments[2 * slot // n_draws] += np.stack([topics, topics**0.5]) * 2 / n_draws
                checkpoint.offer("sampling", self.snapshot)
        checkpoint.offer("sampling", self.snapshot, now=True)
        shared = jax.device_get(self.shared)
        self.pool = self.pool.add(self.draws, self.moments, shared.dispersion, shared.prior)


def sample(
    shards: Shards,
    start: Refined,
    controls: np.ndarray | None,
    *,
    seed: int,
    max_iter: int | None,
    verbose: bool | None,
    checkpoint: Checkpoint,
) -> Posterior:
    """Add chains from one start until the results settle, or more would pass `max_iter` sweeps."""
    tokens_per_entry = shards.counts.sum(1).sum() / start.topics.size
    plan = _plan(max_iter, tokens_per_entry, start.proportions.size)
    sampler = _Sampler(shards, start, _orthonormal_design(controls, len(start.proportions)), plan)
    sampler.resume(checkpoint)
    while True:
        number = sampler.pool.n_chains + 1
        label = "Sampling topics" if number == 1 else f"Not yet settled: chain {number}"
        with progress(label, plan.n_sweeps, verbose) as advance:
            advance(sampler.n_sweeps)
            sampler.compile()
            sampler.run_chain(seed, checkpoint, advance)
        error = from_leader(sampler.pool.monte_carlo_error)
        if error <= SETTLED or number == plan.most_chains:
            break
        sampler.restart()
    pool = sampler.pool
    dispersion = jax.device_get(sampler.shared.dispersion)._replace(by_word=pool.dispersion())
    history = np.array(sampler.history, float)
    return Posterior(
        pool.topics(), pool.draws, dispersion, history, number, error, pool.has_zeros()
    )
