"""Random numbers that belong to a document, however the corpus is cut into shards."""

import jax
import jax.numpy as jnp
from jax.extend.random import threefry_2x32
from jaxtyping import Array, Float, Int, PRNGKeyArray


def normal_by_row(
    key: PRNGKeyArray, numbers: Int[Array, " n"], size: int
) -> Float[Array, "n size"]:
    """Standard normal rows, each determined by the key and its number.

    One flat pass of Threefry over (number, column) is several times faster than a key a row.
    """
    pairs = -(-size // 2)
    counters = jnp.stack(jnp.broadcast_arrays(numbers[:, None], jnp.arange(pairs)))
    bits = threefry_2x32(jax.random.bits(key, (2,), "uint32"), counters.astype("uint32"))
    centred = ((bits >> 9).astype("float32") + 0.5) / 2**22 - 1  # exact, and inside (-1, 1)
    return 2**0.5 * jnp.concatenate(list(jax.lax.erf_inv(centred)), axis=1)[:, :size]
