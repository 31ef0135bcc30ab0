import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from stmjax import kernels
from stmjax.runtime.compiling import quick_jit

pytestmark = pytest.mark.usefixtures("x64")

K = 20
TARGETS = np.eye(K) - 1 / K
solve_clime = quick_jit(kernels.solve_clime)


def make_fisher(n_rows, correlation=0.0, spread=0.0):
    rng = np.random.default_rng(0)
    root = np.linalg.cholesky(correlation ** abs(np.arange(K) - np.arange(K)[:, None]))
    x = (rng.normal(size=(n_rows, K)) @ root.T * np.exp(spread * rng.normal(size=K))) @ TARGETS
    return x.T @ x / n_rows


def highs_norms(fisher, bound):
    sides = np.block([[fisher, -fisher], [-fisher, fisher]])
    results = [linprog(np.ones(2 * K), sides, np.r_[bound + t, bound - t]) for t in TARGETS]
    return np.array([result.fun if result.success else np.inf for result in results])


@pytest.mark.parametrize(
    ("fisher", "bound"),
    [
        (make_fisher(200), 0.1),
        (make_fisher(200), 0.005),
        (make_fisher(200) * 1e4, 0.1),
        (make_fisher(25), 0.05),
        (make_fisher(14), 0.3),
        (make_fisher(40, correlation=0.99, spread=1.0), 0.1),
    ],
    ids=["plain", "tight", "rescaled", "few rows", "singular", "ill-conditioned"],
)
def test_directions_are_feasible_and_reach_the_optimum_of_highs(fisher, bound):
    directions, info = map(np.asarray, solve_clime(fisher, bound=bound, tol=1e-4, max_iter=200_000))
    assert info[0].all()
    assert abs(directions @ fisher - TARGETS).max() <= bound * (1 + 1e-4)
    assert_allclose(abs(directions).sum(1), highs_norms(fisher, bound), rtol=1e-3)


def test_infeasible_programmes_are_reported_and_do_not_spoil_the_others():
    fisher = make_fisher(14)
    feasible, with_room = (np.isfinite(highs_norms(fisher, bound)) for bound in (0.12, 0.11))
    directions, info = solve_clime(fisher, bound=0.12, tol=1e-3, max_iter=10_000)
    assert 0 < with_room.sum() <= feasible.sum() < K and np.isfinite(directions).all()
    assert info.converged[with_room].all() and not info.converged[~feasible].any()


def test_a_loose_bound_gives_zero_and_a_tight_one_the_inverse():
    fisher = make_fisher(200)
    loose, tight = (solve_clime(fisher, bound=b, tol=1e-3, max_iter=5000)[0] for b in (1.0, 1e-5))
    assert not loose.any()
    assert_allclose(tight @ TARGETS, np.linalg.pinv(fisher, rtol=1e-10), atol=1e-3)


def test_float32_keeps_its_type():
    fisher = make_fisher(200)
    directions, info = solve_clime(fisher.astype(np.float32), bound=0.1)
    assert directions.dtype == np.float32 and info.converged.all()
    assert_allclose(abs(directions).sum(1), highs_norms(fisher, 0.1), rtol=2e-3)
