"""The uncertainty that a chain's draws show, and the error that its finite length leaves."""

import jax.numpy as jnp
from jaxtyping import Array, Float


def chain_deviations(draws: Float[Array, "draws *shape"]) -> Float[Array, "terms *shape"]:
    """Terms whose outer products add up to the posterior covariance and the Monte Carlo error."""
    half = len(draws) // 2
    # A slow chain's mean is off by about half the gap between its halves, and its variance falls
    # short by as much again.
    drift = (draws[:half].mean(0) - draws[half:].mean(0)) / 2**0.5
    return jnp.concatenate([(draws - draws.mean(0)) / (len(draws) - 1) ** 0.5, drift[None]])
