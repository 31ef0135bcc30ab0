"""The chance that two documents hold the same words."""

import jax
import jax.numpy as jnp
from jax.scipy.special import gammaln
from jaxtyping import Array, Float, Int


def log_match_chance(
    counts: Float[Array, " entries"],
    frequencies: Float[Array, " entries"],
    documents: Int[Array, " entries"],
    n_documents: int,
) -> Float[Array, " documents"]:
    """The log probability that another document of the same length has just these counts.

    An entry is a document's count of a word, with that word's share of the corpus. Words may be
    drawn independently, or repeat as in a Polya urn of mass one: the likelier of the two counts.
    """

    def total(values: Array) -> Array:
        return jax.ops.segment_sum(values, documents, n_documents)

    independent = total(counts * jnp.log(frequencies)) + gammaln(total(counts) + 1)
    repeating = total(gammaln(counts + frequencies) - gammaln(frequencies))
    return jnp.maximum(independent, repeating) - total(gammaln(counts + 1))
