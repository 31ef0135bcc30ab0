"""Pure optimisation that knows nothing of text."""

from stmjax.solvers.admm import admm
from stmjax.solvers.implicit import Optimality, implicit
from stmjax.solvers.loop import SolverInfo, iterate
from stmjax.solvers.proximal import proximal_gradient, soft_threshold, zero_sum_threshold

__all__ = [
    "Optimality",
    "SolverInfo",
    "admm",
    "implicit",
    "iterate",
    "proximal_gradient",
    "soft_threshold",
    "zero_sum_threshold",
]
