"""Response families. A family is its loss: scores and information come from differentiating it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from stmjax.kernels.backend import einsum


@jax.tree_util.register_static
@dataclass(frozen=True)
class Family:
    """How a response depends on its linear predictor.

    Attributes
    ----------
    name
    loss
        `loss(predictor, y)`: minus the log-likelihood, entry by entry, convex in the predictor. The
        last axis holds the outputs: one, or one a class.
    mean
        The expected response, from the predictor.
    known_variance
        The link is canonical and the mean fixes the variance. That allows Firth's correction, and
        puts a floor under the standard errors.
    quadratic
        The loss is quadratic, so one Newton step is exact.
    relative
        Only the differences between outputs matter.

    Examples
    --------
    Positive responses with a log link:

    >>> gamma = Family("gamma", lambda predictor, y: predictor + y * jnp.exp(-predictor), jnp.exp)
    >>> gamma.residual(jnp.zeros(1), jnp.array([3.0])).tolist()
    [2.0]
    """

    name: str
    loss: Callable[[Array, Array], Array]
    mean: Callable[[Array], Array]
    known_variance: bool = False
    quadratic: bool = False
    relative: bool = False

    def residual(self, predictor: Array, y: Array) -> Array:
        """Minus the loss's gradient in the predictor: `y - mean` under a canonical link."""
        return jax.grad(lambda value: -self.loss(value, y).sum())(predictor)

    def curvature(self, predictor: Array, y: Array) -> Callable[[Array | int], Array]:
        """A function from an output to its row of the loss's Hessian in the predictor."""
        _, derivative = jax.linearize(lambda value: self.residual(value, y), predictor)

        def row(output: Array | int) -> Array:
            unit = (jnp.arange(predictor.shape[-1]) == output).astype(predictor.dtype)
            return derivative(jnp.broadcast_to(-unit, predictor.shape))

        return row


# The means take NumPy arrays as they are, so that predicting compiles nothing.
def _exp(predictor: Array) -> Array:
    return predictor.__array_namespace__().exp(predictor)


def _sigmoid(predictor: Array) -> Array:
    return _exp(-predictor.__array_namespace__().logaddexp(0, -predictor))


def _softmax(predictor: Array) -> Array:
    odds = _exp(predictor - predictor.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


GAUSSIAN = Family("gaussian", lambda eta, y: (y - eta) ** 2 / 2, lambda eta: eta, quadratic=True)
BINOMIAL = Family(
    "binomial", lambda eta, y: jax.nn.softplus(eta) - y * eta, _sigmoid, known_variance=True
)
POISSON = Family("poisson", lambda eta, y: jnp.exp(eta) - y * eta, _exp, known_variance=True)
MULTINOMIAL = Family(
    "multinomial",
    lambda eta, y: -y * jax.nn.log_softmax(eta),
    _softmax,
    known_variance=True,
    relative=True,
)
FAMILIES = {family.name: family for family in (GAUSSIAN, BINOMIAL, POISSON, MULTINOMIAL)}


def get_family(family: Family | str) -> Family:
    """A family, given as itself or by name."""
    if isinstance(family, Family):
        return family
    if family not in FAMILIES:
        raise ValueError(f"Unknown family {family!r}: choose one of {', '.join(FAMILIES)}.")
    return FAMILIES[family]


def saturated_loss(family: Family, y: Float[Array, "rows 1"]) -> Float[Array, "rows 1"]:
    """Each row's least loss over all predictors, for a family with one output."""

    def advance(_: int, predictor: Array) -> Array:
        curvature = jnp.maximum(family.curvature(predictor, y)(0), jnp.finfo(y.dtype).tiny)
        reach = 1 + abs(predictor) / 8  # Newton's step overshoots where the loss is nearly straight
        return predictor + jnp.clip(family.residual(predictor, y) / curvature, -reach, reach)

    return family.loss(jax.lax.fori_loop(0, 50, advance, jnp.zeros_like(y)), y)


def map_outputs(function: Callable[[Array | int], Any], n_outputs: int) -> Any:
    """Stack `function(output)` one at a time, so that memory does not grow as classes squared."""
    if n_outputs == 1:
        return jax.tree.map(lambda leaf: leaf[None], function(0))
    return jax.lax.map(function, jnp.arange(n_outputs))


def weighted_gram(
    design: Float[Array, "rows columns"], weights: Float[Array, "outputs rows outputs"]
) -> Float[Array, "outputs columns outputs columns"]:
    """The sum over rows of each row's outer product, times its matrix of weights."""

    def block(output: Array | int) -> Array:
        return einsum("ij,ick->jck", design, weights[output][:, :, None] * design[:, None])

    return map_outputs(block, len(weights))
