"""The fits that test_scale.py runs in processes of their own: `scale_jobs.py JOB FOLDER [ARGS]`."""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np

import stmjax
from stmjax.datasets import make_corpus
from stmjax.runtime import checkpoint


def simulate():
    corpus = make_corpus(400, 1500, 4, random_state=0)
    noise = np.random.default_rng(0).normal(0, 0.5, 400)
    return corpus.counts, corpus.covariates() @ corpus.coef + noise


def regressor(method, **settings):
    max_iter = 400 if method == "posterior" else None
    return stmjax.SupervisedTopicRegressor(4, method=method, max_iter=max_iter, **settings)


def fit_all(device):
    counts, y = simulate()
    results = {}
    for method in ("mle", "posterior"):
        model = regressor(method, device=device).fit(counts, y)
        results[f"{method} topics"] = model.components_
        results[f"{method} coef"] = model.debiased_coef_
        results[f"{method} errors"] = model.std_errors_
        results[f"{method} predictions"] = model.predict(counts)
    inverse = stmjax.MultinomialInverseRegression(cv=2, device=device)
    results["inverse projections"] = inverse.fit_transform(counts, y)
    results["inverse coef"] = inverse.coef_
    results["inverse z"] = inverse.summary().to_frame().sort_values("word")["z"].to_numpy()
    return results


def devices(folder):
    from stmjax.runtime.shards import Shards

    used, sweep = set(), Shards.sweep

    def watched(*arguments):
        states, sums = sweep(*arguments)
        used.update(device.id for leaf in jax.tree.leaves(states) for device in leaf.devices())
        return states, sums

    Shards.sweep = watched
    np.savez(folder / f"{jax.process_index()}.npz", **fit_all("all"), used=sorted(used))


def processes(folder, address, rank):
    jax.distributed.initialize(address, 2, int(rank), cluster_detection_method="deactivate")
    devices(folder)
    counts, y = simulate()
    model = regressor("mle", device="all", random_state=None).fit(counts, y)
    if rank == "0":
        model.predict(counts)  # needs no other process
    try:
        regressor("mle", device="all").fit(counts[int(rank) :], y[int(rank) :])
    except ValueError as error:
        (folder / f"{rank}.txt").write_text(f"{model.seed_} {error}")


def stalled(folder):
    """Save in the middle of the kept draws, go a little further, and wait to be killed."""
    offer = checkpoint.Checkpoint.offer
    n_offers = 0

    def offer_and_stall(self, stage, state, now=False):
        nonlocal n_offers
        n_offers += stage == "sampling"
        offer(self, stage, state, now=now or n_offers == 55)
        if n_offers == 60:
            print("stalled", flush=True)
            time.sleep(300)

    checkpoint.Checkpoint.offer = offer_and_stall
    regressor("posterior", checkpoint=folder / "fit.checkpoint").fit(*simulate())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    globals()[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
