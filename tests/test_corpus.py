import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from stmjax import pack_corpus
from stmjax.kernels.corpus import likelihood_gradient, multiply, observed_information


@pytest.fixture(scope="module")
def problem():
    """Rows of every length, from empty to full, and a word that never occurs."""
    rng = np.random.default_rng(0)
    counts = rng.poisson(np.linspace(0, 3, 40)[:, None] ** 3, (40, 90)).astype(np.float32)
    counts[:, 7] = 0
    return counts, rng.random((40, 5), np.float32), rng.random((90, 5), np.float32)


@pytest.mark.parametrize("layout", [jnp.asarray, pack_corpus])
def test_the_hot_loop_matches_the_formulas_on_both_sides(problem, layout):
    counts, own, other = problem

    @jax.jit
    def run(counts):
        return (
            *likelihood_gradient(counts, own, other),
            likelihood_gradient(counts.T, other, own)[1],
            multiply(counts.T, own),
            observed_information(counts, own, other),
        )

    means = own.astype(float) @ other.T
    expected = (
        (counts * np.log(means)).sum(1),
        counts / means @ other,
        (counts / means).T @ own,
        counts.T @ own,
        np.einsum("ij,jk,jl->ikl", counts / means**2, other, other),
    )
    for found, wanted in zip(run(layout(counts)), expected, strict=True):
        assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)


def test_the_gradient_is_the_derivative_of_the_value_under_vmap(problem):
    counts, own, other = problem
    corpus = pack_corpus(counts)

    def both(own):
        automatic = jax.grad(lambda own: likelihood_gradient(corpus, own, other)[0].sum())(own)
        return automatic, likelihood_gradient(corpus, own, other)[1]

    assert_allclose(*jax.jit(jax.vmap(both))(np.stack([own, own**2])), rtol=1e-4)


def test_packed_memory_follows_the_non_zeros():
    counts = sparse.random_array((2000, 200_000), density=2e-4, format="csr", rng=0)
    packed = sum(leaf.nbytes for leaf in jax.tree.leaves(pack_corpus(counts)))
    assert packed < 100 * counts.nnz
