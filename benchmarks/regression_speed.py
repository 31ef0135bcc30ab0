"""Time the intervals, and all the m_k at K=200 beside SciPy's HiGHS."""

import os
import time

os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"

import jax
import numpy as np
from regression_coverage import publish, respond
from scipy.optimize import linprog

from stmjax import fit_intervals, kernels


def timed(function):
    start = time.perf_counter()
    result = jax.block_until_ready(function())
    return result, time.perf_counter() - start


def stage(family, n_draws, n=4000, k=20):
    rng = np.random.default_rng(0)
    x = np.log(rng.dirichlet(np.full(k, 0.5), n) + 0.2 / k)
    draws = (x + 0.3 * rng.normal(size=(n_draws, n, k))).astype(np.float32)
    y, _ = respond(rng, family, x[:, 0] - x[:, 1])
    jax.clear_caches()
    cold, warm = (timed(lambda: fit_intervals(draws, y, family=family))[1] for _ in range(2))
    return {
        "Family": family,
        "Draws": n_draws,
        "First fit, s": f"{cold:.2f}",
        "Later, s": f"{warm:.2f}",
    }


def directions(n, k=200):
    rng, targets = np.random.default_rng(0), np.eye(k) - 1 / k
    x = np.log(rng.dirichlet(np.full(k, 0.5), n) + 0.2 / k) @ targets
    fisher, bound = np.cov(x.T), 0.25 * np.sqrt(np.log(k) / n)
    sides = np.block([[fisher, -fisher], [-fisher, fisher]])
    norms, theirs = timed(
        lambda: [linprog(np.ones(2 * k), sides, np.r_[bound + t, bound - t]).fun for t in targets]
    )
    jax.clear_caches()
    with jax.enable_x64():
        solve = jax.jit(lambda fisher: kernels.solve_clime(fisher, bound=bound, tol=0.01)[0])
        (ours, cold), (_, warm) = (timed(lambda: np.asarray(solve(fisher))) for _ in range(2))
    return {
        "n": n,
        "HiGHS, s": f"{theirs:.1f}",
        "stmjax, s": f"{cold:.2f}",
        "Without compiling, s": f"{warm:.2f}",
        "Times as fast": f"{theirs / cold:.0f}",
        "Worst objective": f"{(abs(ours).sum(1) / norms).max() - 1:+.2%}",
        "Largest error / bound": f"{abs(ours @ fisher - targets).max() / bound:.6f}",
    }


if __name__ == "__main__":
    cases = [("gaussian", 1), ("gaussian", 100), ("binomial", 100), ("multinomial", 100)]
    publish("stage", [stage(*case) for case in cases], "speed.md")
    publish("directions", [directions(n) for n in (1000, 300)], "speed.md")
