import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from stmjax import kernels, pack_corpus
from stmjax.datasets import make_paper_corpus
from stmjax.pipeline.covariates import (
    correct_proportions,
    estimate_covariates,
    estimate_proportions,
)

fit = jax.jit(kernels.fit_proportions)


@pytest.fixture(scope="module")
def corpus():
    return make_paper_corpus(24, n_topics=6, n_tokens=300, support=3, random_state=0)


def slsqp(row, topics, smoothing):
    def loss(w):
        return -(row @ np.log(w @ topics) + np.sum(smoothing * np.log(w))) / row.sum()

    constraint = {"type": "eq", "fun": lambda w: w.sum() - 1}
    start, bounds = np.full(len(topics), 1 / len(topics)), [(1e-12, 1)] * len(topics)
    settings = {"method": "SLSQP", "tol": 1e-14}
    return optimize.minimize(loss, start, bounds=bounds, constraints=constraint, **settings).x


def violation(counts, topics, proportions):
    """How far the gains are from equal on the support, and no larger off it."""
    gains = counts / np.maximum(proportions @ topics, 1e-300) @ topics.T / counts.sum(1)[:, None]
    return abs(np.minimum(proportions, 1 - gains)).max()


@pytest.mark.parametrize("smoothing", [0.0, 0.5, np.linspace(0.1, 3, 6)], ids=str)
def test_proportions_agree_with_slsqp(x64, corpus, smoothing):
    counts = corpus.counts.toarray().astype(float)
    found, info = fit(counts, corpus.topics, smoothing=np.broadcast_to(smoothing, 6))
    assert info.converged
    assert_allclose(found, [slsqp(row, corpus.topics, smoothing) for row in counts], atol=2e-5)


@pytest.mark.parametrize("case", ["plain", "twin topics", "two tokens", "a billion tokens"])
def test_the_mle_meets_its_optimality_conditions_with_exact_zeros(x64, corpus, case):
    rng, topics = np.random.default_rng(1), corpus.topics.copy()
    if case == "twin topics":
        topics[1] = 0.999 * topics[0] + 0.001 * topics[1]
    length = {"two tokens": 2, "a billion tokens": 10**9}.get(case, 300)
    counts = rng.multinomial(length, corpus.proportions @ topics).astype(float)
    found, info = jax.device_get(fit(counts, topics, smoothing=np.zeros(6)))
    assert info.converged
    assert violation(counts, topics, found) < 1e-7
    assert (found == 0).any()
    assert_allclose(found.sum(1), 1)


def test_packed_float32_under_vmap_matches_float64(corpus):
    topics = np.stack([corpus.topics, corpus.topics[::-1]]).astype(np.float32)
    found, info = jax.jit(jax.vmap(kernels.fit_proportions, (None, 0)))(
        pack_corpus(corpus.counts), topics
    )
    exact = estimate_proportions(corpus.counts.astype(float), corpus.topics)
    assert found.dtype == np.float32
    assert info.converged.all()
    assert_allclose(found, [exact, exact[:, ::-1]], atol=2e-3)


def test_the_covariance_matches_repeated_sampling(x64, corpus):
    truth = np.array([0.4, 0.3, 0.1, 0.1, 0.05, 0.05])
    counts = np.random.default_rng(2).multinomial(20_000, truth @ corpus.topics, 2000) * 1.0
    found, _ = fit(counts, corpus.topics)
    covariance = jax.jit(kernels.proportion_covariance)(counts, corpus.topics, found)
    empirical = np.cov(found.T)
    assert_allclose(covariance.mean(0), empirical, atol=0.08 * empirical.max())
    assert_allclose(covariance.sum(1), 0, atol=1e-12)


def test_z_hat_removes_most_of_the_logarithms_bias():
    truth, topics = np.array([0.1, 0.9]), np.array([[0.9, 0.1], [0.02, 0.98]])
    counts = sparse.csr_array(
        np.random.default_rng(3).multinomial(200, truth @ topics, 20_000) * 1.0
    )
    found = estimate_proportions(counts, topics)
    plain = np.log(found[:, 0] / truth[0]).mean()
    corrected = (correct_proportions(counts, topics, found)[:, 0] - np.log(truth[0])).mean()
    assert plain < -0.02
    assert abs(corrected) < abs(plain) / 4


@pytest.mark.parametrize(("method", "offset"), [("mle", 0.03), ("mle", 0.0), ("paper", 0.0)])
def test_a_document_gets_one_answer_in_any_batch(corpus, method, offset):
    counts = sparse.vstack([corpus.counts, sparse.csr_array((1, 100))], "csr", float)
    given, settings = (
        (corpus.topics, corpus.proportions.mean(0)),
        {"method": method, "offset": offset},
    )
    together = estimate_covariates(counts, *given, **settings)
    for whole, alone in zip(
        together, estimate_covariates(counts[3:4], *given, **settings), strict=True
    ):
        assert_allclose(alone[0], whole[3], atol=1e-8)
    assert_allclose(together[0][-1], given[1])
