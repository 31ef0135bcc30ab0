"""Pure optimisation that knows nothing of text."""

from stmjax.solvers.loop import SolverInfo, iterate

__all__ = ["SolverInfo", "iterate"]
