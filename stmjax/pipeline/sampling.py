"""Run the posterior sampler over shards: tune, draw, and go on while the chain has not settled."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array
from scipy import linalg

from stmjax.kernels.chain import WINDOW, split_rhat, start_chain, survey, tune_documents, tune_words
from stmjax.kernels.prior import Prior, tilts, to_proportions
from stmjax.kernels.sampler import Documents, Evidence, Setting, Shared, move_documents, move_shared
from stmjax.pipeline.checkpoint import Checkpoint
from stmjax.pipeline.compiling import quick_jit
from stmjax.pipeline.devices import add_up, from_leader
from stmjax.pipeline.progress import progress
from stmjax.pipeline.refinement import Refined
from stmjax.pipeline.shards import Shards, shard_jit

SETTLED = 1.2
"""The split R-hat at which the chain stops."""

_TUNING_WINDOWS = 4
_SWEEPS = 500
_DRAW_BUDGET = 2**25  # numbers

_move_documents = shard_jit(move_documents)
_shapes = partial(jax.eval_shape, move_documents)


@quick_jit
def _to_proportions(documents: Documents, setting: Setting, prior: Prior) -> Array:
    return to_proportions(documents.latent, prior.shape, tilts(setting.design, prior))


@quick_jit
def _move_shared(shared: Shared, evidence: list[Evidence]) -> Shared:
    return move_shared(shared, add_up(evidence))


_survey = shard_jit(survey)


@quick_jit
def _tune_words(shared, evidence, profiles, earlier, weight, frequencies):
    profile = jax.tree.map(lambda a, b: a + weight * (b - a), earlier, add_up(profiles))
    return tune_words(shared, add_up(evidence), profile, frequencies), profile


class Posterior(NamedTuple):
    """The kept part of a chain."""

    topics: np.ndarray
    draws: np.ndarray
    history: np.ndarray
    mixing: float
    has_zeros: bool
    dispersion: Any


class _Stage(NamedTuple):
    """A stretch of sweeps that ends in a tuning, or whose draws are kept."""

    n_sweeps: int
    kept: bool = False
    slides: bool = False
    """Only the earlier half of the kept draws is replaced."""


def _plan(max_iter: int, tokens_per_entry: float) -> list[_Stage]:
    """Tuning and a first run; then, in case they are needed, ever longer runs."""
    n_windows = min(_TUNING_WINDOWS, max_iter // (2 * WINDOW))
    # Topics that rest on few tokens are most of the uncertainty, and are the slowest to explore.
    wanted = int(_SWEEPS * np.clip(4 / tokens_per_entry, 1, 2))
    n_sweeps = max(4, min(wanted, max_iter - n_windows * WINDOW))
    stages = [_Stage(WINDOW)] * n_windows + [_Stage(n_sweeps, kept=True)]

    def room() -> int:
        return max_iter - sum(stage.n_sweeps for stage in stages)

    # A chain that looks unsettled may only have made one move early on, and then stayed.
    stages += [_Stage(n_sweeps // 2, kept=True, slides=True)] * min(2, room() // (n_sweeps // 2))
    while WINDOW + 2 * n_sweeps <= room():
        n_sweeps *= 2
        stages += [_Stage(WINDOW), _Stage(n_sweeps, kept=True)]
    return stages


def _orthonormal_design(controls: np.ndarray | None, n_documents: int) -> np.ndarray:
    constant = np.full((n_documents, 1), n_documents**-0.5)
    if controls is None or not controls.size:
        return constant
    centred = controls - controls.mean(0)
    return np.column_stack([constant, linalg.orth(centred / np.maximum(centred.std(0), 1e-300))])


class _Chain:
    """The sampler's state, spread over shards, and what it has recorded in this stage."""

    def __init__(self, shards: Shards, start: Refined, design: np.ndarray, n_draws: int) -> None:
        given: list[Any] = [start.topics, start.proportions, shards.counts.sum(1)[:, None], design]
        key: Any = np.zeros(2, np.uint32)
        documents, setting, shared = start_chain(key, *(x.astype(np.float32) for x in given), shards.common)
        self.shards, self.shared = shards, from_leader(lambda: shared)
        self.documents, self.settings = shards.split(documents), shards.split(setting)
        self.draws = np.zeros((n_draws, *start.proportions.shape), np.float32)
        self.words = np.zeros((2, *shared.words.shape))  # the early and the late draws' parts
        self.history: list[Any] = []
        self.stage = self.n_drawn = 0
        from stmjax.kernels.overdispersion import Profile
        self.profile = Profile(np.zeros((len(shared.words), 25), np.float32), np.zeros(9, np.float32))
        totals = shards.counts.sum(0)
        self.frequencies = (totals / totals.sum()).astype(np.float32)

    def snapshot(self) -> tuple[Any, ...]:
        """All that the rest of the run depends on."""
        by_document = self.shards.join(self.documents), self.shards.join(self.settings)
        records = self.draws, self.words, np.array(self.history), self.stage, self.n_drawn
        return *by_document, self.shared, *records

    def resume(self, saved: tuple[Any, ...]) -> None:
        """Take up a snapshot."""
        self.documents, self.settings = map(self.shards.split, saved[:2])
        self.shared, self.draws, self.words = saved[2], saved[3].copy(), saved[4].copy()
        self.history, self.stage, self.n_drawn = list(saved[5]), int(saved[6]), int(saved[7])

    def compile(self) -> None:
        """Compile a sweep's two halves side by side."""
        own = self.documents[0], self.settings[0], self.shared
        shapes = self.shards.call(_shapes, 0, *own)[1]
        evidence = [jax.tree.map(lambda x: np.ones(x.shape, x.dtype), shapes)] * len(self.shards)
        tasks = (
            lambda: self.shards.call(_move_documents, 0, *own),
            lambda: _move_shared(self.shared, evidence),
        )
        self.shards.run(lambda task: task(), tasks)

    def draw(self, n_sweeps: int, advance: Callable[[], None]) -> np.ndarray:
        """The proportions after some more sweeps."""
        for _ in range(n_sweeps):
            by_shard = self.documents, self.settings
            self.documents, evidence = self.shards.sweep(_move_documents, by_shard, self.shared)
            self.shared = _move_shared(self.shared, evidence)
            self.history.append(np.float32(self.shared.log_likelihood))
            if (t := len(self.history)) in (1, 2, 10, 20, 40, 60, 80, 100, 150, 200, 250, 300, 350):
                self.settings, profiles = self.shards.sweep(_survey, (self.documents, self.settings), self.shared)
                self.shared, self.profile = _tune_words(self.shared, evidence, profiles, self.profile, np.float32(1 if t <= 150 else 0.5), self.frequencies)
                import os
                if os.environ.get("DBG"):
                    d = self.shared.dispersion; l = np.log(d.by_word); mu = self.frequencies @ l
                    print(t, "conc %.0f sd %.2f m %.2f M %d" % (np.exp(-mu), (self.frequencies @ (l-mu)**2)**.5, d.multiplicative, len(d.common)), "step %.2f stiff %.2f wc %.2f ll %.4f" % (self.shared.step, self.shared.stiffness, self.shared.concentration, self.history[-1]), self.shared.prior.shape)
            advance()
        convert = partial(_to_proportions, prior=jax.device_get(self.shared.prior))
        return self.shards.join(self.shards.run(convert, self.documents, self.settings))

    def run(self, stage: _Stage, seed: int, checkpoint: Checkpoint, advance: Any) -> None:
        """Finish the current stage. Tuning sums its draws in the first slot."""
        half = len(self.draws) // 2
        if not self.n_drawn and stage.kept:
            # Tuning is the same for every seed, so that seeds describe the same set of topics.
            key = np.random.SeedSequence([seed, self.stage]).generate_state(2)
            self.shared = self.shared._replace(key=key)
        if not self.n_drawn and stage.slides:
            self.draws[:half], self.words[0], self.n_drawn = self.draws[half:], self.words[1], half
            self.words[1] = 0
        elif not self.n_drawn:
            self.draws[0] = self.words[:] = 0
        n_draws, span = len(self.draws) if stage.kept else 10, stage.n_sweeps * (1 + stage.slides)
        for n_sweeps in np.diff(np.arange(n_draws + 1) * span // n_draws)[self.n_drawn :]:
            if stage.kept:
                self.draws[self.n_drawn] = self.draw(n_sweeps, advance)
                self.words[self.n_drawn // half] += np.asarray(self.shared.words) / n_draws
            else:
                self.draws[0] += self.draw(n_sweeps, advance) / n_draws
            self.n_drawn += 1
            checkpoint.offer("sampling", self.snapshot)

    def tune(self) -> None:
        """Set the masses from the tuning stage that has just ended."""
        joined = self.shards.join(self.documents), self.shards.join(self.settings)
        typical: Any = self.draws[0]
        self.documents, self.settings = map(self.shards.split, tune_documents(*joined, typical))

    def mixing(self) -> float:
        """The worst topic's split R-hat, for which a sample of the documents is enough."""
        _, n_documents, n_topics = self.draws.shape
        covariates: Any = np.log(self.draws[:, :: 1 + n_documents // 5000] + 0.2 / n_topics)
        return max(1.0, float(split_rhat(covariates).max()))


def sample(
    shards: Shards,
    start: Refined,
    controls: np.ndarray | None,
    *,
    seed: int,
    max_iter: int,
    verbose: bool | None,
    checkpoint: Checkpoint,
) -> Posterior:
    """Sample until the chain settles, or until a longer run would pass `max_iter` sweeps."""
    stages = _plan(max_iter, shards.counts.sum(1).sum() / start.topics.size)
    first_run = next(stage.n_sweeps for stage in stages if stage.kept)
    n_draws = min(100, first_run, max(8, _DRAW_BUDGET // start.proportions.size)) // 2 * 2
    chain = _Chain(shards, start, _orthonormal_design(controls, len(start.proportions)), n_draws)
    like = chain.documents[0], chain.settings[0], chain.shared, *[0] * 5
    if saved := checkpoint.restore("sampling", like):
        chain.resume(saved)

    ends = np.cumsum([stage.n_sweeps for stage in stages])
    for last in [number for number, stage in enumerate(stages) if stage.kept]:
        if last < chain.stage:
            continue
        label = "Sampling topics" if stages[last].n_sweeps == first_run else "Sampling for longer"
        with progress(label, int(ends[last]), verbose) as advance:
            advance(len(chain.history))
            chain.compile()
            for stage in stages[chain.stage : last]:
                chain.run(stage, seed, checkpoint, advance)
                chain.tune()
                chain.stage, chain.n_drawn = chain.stage + 1, 0
            chain.run(stages[last], seed, checkpoint, advance)
        checkpoint.offer("sampling", chain.snapshot, now=True)
        if (mixing := from_leader(chain.mixing)) <= SETTLED:
            break
        chain.stage, chain.n_drawn = last + 1, 0
    # Below a power of one, zeros shade into very small proportions, and stand in for them.
    power = np.asarray(chain.shared.prior.shape)[0]
    has_zeros = bool(power > 1 and (chain.draws[-1] == 0).mean() > 0.05)
    return Posterior(
        chain.words.sum(0).T, chain.draws, np.array(chain.history, float), mixing, has_zeros, jax.device_get(chain.shared.dispersion)
    )
