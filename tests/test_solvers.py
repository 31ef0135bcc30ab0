import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize

from stmjax.solvers import admm, iterate, proximal_gradient, soft_threshold, zero_sum_threshold

pytestmark = pytest.mark.usefixtures("x64")


def shrink(values, threshold):
    return np.sign(values) * np.maximum(abs(values) - threshold, 0)


def test_the_loop_reports_a_limit_and_stops_at_nan():
    _, limited = iterate(lambda x: (x + 1, x + 1), 0.0, tol=0.5, max_iter=7)
    _, broken = iterate(lambda x: (x - 1, jnp.sqrt(x) + 1), 1.0, tol=0.5, max_iter=7)
    assert (limited.n_iter, limited.converged, limited.residual) == (7, False, 7)
    assert (broken.n_iter, broken.converged) == (3, False)


@pytest.mark.parametrize("threshold", [0.0, 0.01, 0.5, 1.0, 50.0])
def test_zero_sum_threshold_matches_a_search_for_the_shift(threshold):
    rng = np.random.default_rng(0)
    points = np.vstack([rng.normal(3, 1, (30, 7)), rng.integers(-2, 3, (30, 7)), np.ones((1, 7))])
    results = np.asarray(jax.jit(zero_sum_threshold)(points, threshold))
    for point, result in zip(points, results, strict=True):
        shift = optimize.brentq(
            lambda shift, point=point: shrink(point - shift, threshold).sum(), -99, 99, xtol=1e-14
        )
        expected = shrink(point - shift, threshold)
        assert_allclose(result, expected, atol=1e-12)
        assert not result[abs(point - shift) < threshold - 1e-9].any()


def test_zero_sum_threshold_has_the_projection_onto_its_support_as_derivative():
    jacobian = jax.jit(jax.jacobian(zero_sum_threshold))(jnp.array([4.0, 0.5, -2.0]), 1.0)
    assert_allclose(jacobian, [[0.5, 0, -0.5], [0, 0, 0], [-0.5, 0, 0.5]])


def test_proximal_gradient_is_accelerated():
    curvatures, target = np.geomspace(1e-6, 1, 20), np.linspace(-3, 3, 20)
    solution, info = proximal_gradient(
        lambda x: curvatures * (x - target),
        lambda x, step: soft_threshold(x, step * 1e-6),
        jnp.zeros(20),
        step_size=1.0,
        tol=1e-12,
        max_iter=50_000,  # without momentum this takes over ten million
    )
    assert info.converged
    assert_allclose(solution, shrink(target, 1e-6 / curvatures), atol=1e-5)


@pytest.mark.parametrize("step_size", [1e-3, 1e3])
def test_admm_solves_non_negative_least_squares_from_any_step_size(step_size):
    rng = np.random.default_rng(0)
    matrix, target = rng.normal(size=(30, 10)), rng.normal(size=30)
    gram, moment = matrix.T @ matrix, matrix.T @ target

    def solve(max_iter):
        return admm(
            lambda x, step: jnp.linalg.solve(jnp.eye(10) + step * gram, x + step * moment),
            lambda x, step: jnp.maximum(x, 0),
            lambda state: abs(gram @ state.primal - moment + state.dual).max(),
            jnp.zeros(10),
            step_size=step_size,
            tol=1e-9,
            max_iter=max_iter,
        )

    (state, info), (_, stopped) = map(jax.jit(solve), (5000, 7))
    assert info.converged
    assert_allclose(state.primal, optimize.nnls(matrix, target)[0], atol=1e-8)
    assert (stopped.n_iter, stopped.converged) == (7, False)
