"""The m_k, for when documents are too few to invert the information."""

import jax
import numpy as np

from stmjax.kernels.regression.clime import solve_clime
from stmjax.runtime.compiling import quick_jit

_BOUND_MULTIPLE = 0.25  # of sqrt(log K / n)
_LARGEST_BOUND = 0.4  # beyond it a direction no longer singles out its topic
_GROWTH = 1.4
_TOL = 0.01
_MAX_ITER = 2_000

_solve_clime = quick_jit(solve_clime)


def sparse_inverse(
    information: np.ndarray, n_topics: int, n_outputs: int, n_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """An approximate inverse of the information, exact in the unpenalised columns.

    Returns it with a mask of the parameters for which no useful direction exists.
    """
    is_topic = np.tile(np.arange(len(information) // n_outputs) < n_topics, n_outputs)
    topic, free = np.flatnonzero(is_topic), np.flatnonzero(~is_topic)
    information = (information + information.T) / 2
    free_inverse = np.linalg.pinv(information[np.ix_(free, free)], rtol=1e-10, hermitian=True)
    loadings = information[np.ix_(topic, free)] @ free_inverse
    fisher = information[np.ix_(topic, topic)] - loadings @ information[np.ix_(free, topic)]
    over_outputs = np.eye(n_outputs) - (n_outputs > 1) / n_outputs
    targets = np.kron(over_outputs, np.eye(n_topics) - 1 / n_topics)

    # Any vector v that the information annuls shows that a bound below t'v / |v|_1 is infeasible.
    values, vectors = np.linalg.eigh(fisher)
    kept = values > 1e-10 * np.diag(information).max()
    fisher = (vectors[:, kept] * values[kept]) @ vectors[:, kept].T
    annulled = targets @ vectors[:, ~kept] @ vectors[:, ~kept].T
    least = (annulled**2).sum(1) / np.maximum(abs(annulled).sum(1), 1e-6)
    bounds = np.maximum(_BOUND_MULTIPLE * np.sqrt(np.log(n_topics) / n_rows), _GROWTH * least)
    while True:
        with jax.enable_x64():
            solved, _ = _solve_clime(
                fisher, bound=bounds, targets=targets, tol=_TOL, max_iter=_MAX_ITER
            )
        directions = np.asarray(solved)
        infeasible = abs(directions @ fisher - targets).max(1) > 1.1 * bounds
        if not (infeasible & (bounds < _LARGEST_BOUND)).any():
            break
        bounds = np.where(infeasible, _GROWTH * bounds, bounds)

    lift = np.zeros((len(information), len(topic)))
    lift[topic], lift[free] = targets, -loadings.T @ targets
    inverse = lift @ directions @ lift.T
    inverse[np.ix_(free, free)] += free_inverse
    unknown = np.zeros(len(information), bool)
    unknown[topic] = bounds >= _LARGEST_BOUND * np.diag(targets)
    return inverse, unknown
