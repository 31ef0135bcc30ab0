"""Move topics to lower any differentiable loss, with any optax optimiser."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from stmjax.solvers import SolverInfo, iterate


class TunedTopics(NamedTuple):
    """The best point that `tune_topics` reached.

    Attributes
    ----------
    topics
    params
        The loss's other parameters, or None.
    history
        The validation loss, or else the loss, at the start and after each step; NaN once stopped.

    Examples
    --------
    >>> tuned, _ = tune_topics(lambda t: t[0, 0], jnp.full((1, 2), 0.5), optax.sgd(1.0), max_iter=1)
    >>> [round(value, 2) for value in tuned.history.tolist()]
    [0.5, 0.38]
    """

    topics: Float[Array, "topics words"]
    params: Any
    history: Float[Array, " steps"]


def tune_topics(
    loss: Callable[..., Float[Array, ""]],
    topics: Float[Array, "topics words"],
    optimizer: optax.GradientTransformation,
    *,
    params: Any = None,
    validation: Callable[..., Float[Array, ""]] | None = None,
    patience: int = 10,
    tol: float = 0.0,
    max_iter: int = 100,
) -> tuple[TunedTopics, SolverInfo]:
    """Refine topics end to end, through whichever kernels `loss` calls.

    The optimiser moves the logarithms of the words' probabilities, measured from their start. So
    rows stay distributions, zeros stay zero, and weight decay pulls towards the given topics.

    Parameters
    ----------
    loss
        `loss(topics)`, or `loss(topics, params)` if `params` is given.
    topics : array of shape (n_topics, n_words)
    optimizer
        Such as `optax.adam(0.05)` or `optax.lbfgs()`.
    params : pytree of floating arrays, optional
        Further parameters to fit along with the topics.
    validation : callable, optional
        Called like `loss`, on other documents. It then decides when to stop and which step is
        best. Topics have so many parameters that a response's loss soon overfits without it.
    patience, tol
        Stop once `patience` steps have bettered the best value by no more than `tol`.
    max_iter
        The most steps. Static under `jit`.

    Returns
    -------
    tuned : TunedTopics
    info : SolverInfo
        Not converged if the steps ran out, or a value became NaN.

    Examples
    --------
    Make the first document three quarters the first topic:

    >>> from stmjax.kernels import fit_proportions
    >>> counts, start = jnp.array([[6.0, 4.0]]), jnp.array([[0.9, 0.1], [0.2, 0.8]])
    >>> def share(topics):
    ...     return fit_proportions(counts, topics)[0][0, 0]
    >>> tuned, _ = tune_topics(lambda topics: (share(topics) - 0.75) ** 2, start, optax.sgd(5.0))
    >>> round(float(share(tuned.topics)), 2)
    0.75
    """
    if patience < 1:
        raise ValueError(f"patience must be at least one step, not {patience}.")
    start, optimizer = jnp.asarray(topics), optax.with_extra_args_support(optimizer)
    Point = tuple[Array, Any]

    def tilt(logs: Array) -> Array:
        return jax.nn.softmax(jnp.log(jnp.where(start > 0, start, 1)) + logs, where=start > 0)

    def evaluate(function: Callable[..., Array], point: Point) -> Array:
        return function(tilt(point[0])) if params is None else function(tilt(point[0]), point[1])

    def objective(point: Point) -> Array:
        return evaluate(loss, point)

    def step(state: tuple[Point, Any, Point, Array, Array]) -> tuple[tuple, Array]:
        point, memory, best, history, count = state
        value, gradient = jax.value_and_grad(objective)(point)
        watched = value if validation is None else evaluate(validation, point)
        better = watched < _least(history, count)
        best = jax.tree.map(lambda new, old: jnp.where(better, new, old), point, best)
        history = history.at[count].set(watched.astype(history.dtype))
        gain = _least(history, count + 1 - patience) - _least(history, count + 1)

        moves, memory = optimizer.update(
            gradient, memory, point, value=value, grad=gradient, value_fn=objective
        )
        state = optax.apply_updates(point, moves), memory, best, history, count + 1
        return state, jnp.where(jnp.isnan(value + watched), jnp.nan, gain)

    first = jnp.zeros_like(start), jax.tree.map(lambda x: jnp.asarray(x, start.dtype), params)
    blank = jnp.full(max_iter + 1, jnp.nan, start.dtype)
    state = first, optimizer.init(first), first, blank, jnp.zeros((), jnp.int32)
    (_, _, best, history, _), info = iterate(step, state, tol=tol, max_iter=max_iter + 1)
    return TunedTopics(tilt(best[0]), best[1], history), info._replace(n_iter=info.n_iter - 1)


def _least(history: Array, length: Array) -> Array:
    return history.min(where=jnp.arange(len(history)) < length, initial=jnp.inf)
