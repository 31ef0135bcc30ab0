"""Responses with extreme values, and rows that are copies."""

import re

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, special, stats

import stmjax
from stmjax import report
from stmjax.cli.responses import _suggest_poisson
from stmjax.kernels.regression.families import POISSON, Family, saturated_loss
from stmjax.kernels.regression.repeats import log_match_chance
from stmjax.pipeline.regression import fit_intervals, make_sample
from stmjax.pipeline.regression.contrasts import adjust_topics
from stmjax.pipeline.regression.repeats import find_originals
from stmjax.runtime.streaming import StreamedCounts

N, K = 300, 6
CORPUS = stmjax.datasets.make_corpus(N, 200, 4, random_state=0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def x(rng):
    return np.log(rng.dirichlet(np.full(K, 0.5), N) + 0.2 / K)


@pytest.mark.parametrize("largest", [None, 1e4, 1e9], ids=["lognormal", "1e4", "1e9"])
def test_extreme_counts_that_are_noise_give_few_findings(largest, x, rng):
    y = np.floor(rng.lognormal(1, 2.5, (N, 100)))
    if largest:
        y = rng.poisson(5, y.shape).astype(float)
        y[np.arange(100), np.arange(100)] = largest
    fits = fit_intervals(x, y, family="poisson")
    assert np.mean([adjust_topics(fit, K, "holm").min() < 0.05 for fit in fits]) <= 0.08
    if largest:
        assert np.mean([fit.decisive_row == row for row, fit in enumerate(fits)]) >= 0.95


def test_a_huge_counts_variance_is_at_least_what_leaving_it_out_changes(x, rng):
    y = rng.poisson(5, N)
    y[0] = 10_000
    (fit,) = fit_intervals(x, y, family="poisson")
    design = sm.add_constant(x[:, :-1] - x[:, -1:])
    whole, rest = (sm.GLM(y[i:], design[i:], sm.families.Poisson()).fit().params for i in (0, 1))
    assert (fit.std_errors[:-1] >= 0.99 * abs(whole - rest)[1:]).all()


def test_a_count_that_overflows_the_fit_is_named_and_leaves_no_interval(x, rng):
    # Whether a fit overflows turns on where the row lies, so several rows take their turn.
    y = np.tile(rng.poisson(5, (N, 1)), 6).astype(float)
    np.fill_diagonal(y, 1e30)
    fits = fit_intervals(x, y, family="poisson")
    assert [fit.decisive_row for fit in fits] == list(range(6))
    assert all(np.isfinite(fit.estimate).all() and not fit.converged for fit in fits)
    overflowed = [fit for fit in fits if np.isinf(fit.std_errors).all()]
    assert overflowed and all((fit.pvalues == 1).all() for fit in overflowed)


def test_overdispersed_counts_keep_their_real_effects(x, rng):
    coef = np.array([0.4, 0.3, -0.1, -0.6, 0, 0])
    y = rng.poisson(5 * np.exp(x @ coef) * rng.gamma(1, size=(100, N))).T
    fits = fit_intervals(x, y, family="poisson")
    ends = np.array([fit.conf_int() for fit in fits])
    assert 0.93 <= np.mean((ends[..., 0] < coef) & (coef < ends[..., 1])) <= 0.99
    assert np.mean(ends[:, 3, 1] < 0) >= 0.95


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.slow
def test_the_row_that_decides_a_fit_is_named_by_its_label(family, rng, tmp_path):
    y = pd.Series(rng.poisson(5, N), pd.Index(np.arange(N) + 1000, name="post"), name="likes")
    model = stmjax.SupervisedTopicRegressor(4, method="mle", family=family)
    assert model.fit(CORPUS.counts, y).decisive_rows_ == {}
    y[1007] = 10**9
    with pytest.warns(stmjax.DataWarning, match=r"post 1007 \(1e\+09\) decides the fit"):
        model.fit(CORPUS.counts, y)
    assert "post 1007" in report.write_report(model, tmp_path / "a.html").read_text("utf-8")
    assert model.adjusted_pvalues().min() > 0.05


def test_a_counts_report_says_how_much_the_topics_explain(rng, tmp_path):
    mean = 3 * np.exp(CORPUS.covariates() @ CORPUS.coef / 2)
    y = rng.poisson(mean)
    model = stmjax.SupervisedTopicRegressor(4, method="mle", family="poisson")
    page = report.write_report(model.fit(CORPUS.counts, y), tmp_path / "a.html").read_text("utf-8")
    left, whole = (
        sm.families.Poisson().deviance(y, guess)
        for guess in (model.predict(CORPUS.counts), np.full(N, y.mean()))
    )
    stated = int(re.search(r"explain (\d+)% of the deviance", page)[1])
    assert stated == pytest.approx(100 * (1 - left / whole), abs=3)


def test_the_saturated_loss_is_that_of_a_perfect_fit():
    y = np.array([[0], [1e-3], [1], [7], [1e9]], np.float32)
    expected = y - special.xlogy(y, y)
    assert_allclose(saturated_loss(POISSON, jnp.asarray(y)), expected, rtol=1e-5, atol=1e-6)
    gamma = Family("gamma", lambda eta, y: eta + y * jnp.exp(-eta), jnp.exp)
    assert_allclose(saturated_loss(gamma, jnp.asarray(y[1:])), np.log(y[1:]) + 1, rtol=1e-5)


def test_only_very_skewed_whole_numbers_bring_advice_on_poisson(rng, capsys):
    skewed = pd.Series(np.ceil(rng.lognormal(1, 2, N)), name="likes")
    for column in (skewed + 0.5, skewed - 5, skewed.clip(upper=5)):
        _suggest_poisson(column)
    assert capsys.readouterr().out == ""
    _suggest_poisson(skewed)
    assert "--family poisson would give effects as ratios" in capsys.readouterr().out


def test_the_chance_of_a_match_is_the_multinomials_or_the_urns():
    frequencies, counts = np.array([0.5, 0.3, 0.2]), np.array([[3, 2, 1], [0, 0, 6]])
    rows, words = np.nonzero(counts)
    found = log_match_chance(1.0 * counts[rows, words], frequencies[words], rows, 2)
    spread = stats.multinomial.logpmf(counts[0], 6, frequencies)
    bursty = stats.dirichlet_multinomial.logpmf(counts[1], frequencies, 6)
    assert_allclose(found, [spread, bursty], rtol=1e-5)


@pytest.mark.parametrize("streamed", [False, True])
def test_copies_need_the_same_response_and_more_words_than_chance_matches(streamed, rng):
    nothing = sparse.csr_array(np.eye(200)[[0] * 10])
    counts = sparse.vstack([CORPUS.counts, CORPUS.counts[[5, 5, 6, 7]], nothing], "csr", float)
    y = 1.0 * rng.integers(2, size=N)
    y = np.r_[y, y[5], y[5], 1 - y[6], np.nan, np.zeros(10)]
    y[7] = np.nan
    if streamed:
        counts = StreamedCounts(lambda block, whole=counts: whole[100 * block :][:100], 4)
    expected = np.arange(len(y))
    expected[N : N + 2] = 5
    ours, unrelated = find_originals(counts, np.column_stack([y, rng.normal(size=len(y))]))
    assert_array_equal(ours, expected)
    assert unrelated is None


def test_repeating_every_row_leaves_the_intervals_as_they_were(x, rng):
    y, rows = rng.normal(size=N), np.tile(np.arange(N), 4)
    (once,), (repeated,) = fit_intervals(x, y), fit_intervals(x[rows], y[rows], originals=rows)
    assert_allclose(repeated.conf_int(), once.conf_int(), atol=1e-6)


@pytest.mark.slow
def test_one_copy_keeps_the_floor_under_the_variance_and_the_classes_spread(x, rng):
    y, rows = np.arange(N) < 5, np.r_[np.arange(N), 99]
    (once,) = fit_intervals(x[rows], y[rows], family="binomial")
    (copied,) = fit_intervals(x[rows], y[rows], family="binomial", originals=rows)
    assert_allclose(copied.std_errors, once.std_errors, rtol=0.02)
    folds = make_sample(y[rows], "binomial", originals=rows).folds(5, seed=0)
    assert sorted(folds[:5]) == [0, 1, 2, 3, 4] and folds[99] == folds[-1]


def test_copies_join_the_groups_that_they_span(rng):
    y, originals = rng.normal(size=8), np.array([0, 1, 2, 3, 4, 5, 6, 0])
    sample = make_sample(y, groups=np.arange(8) // 2, originals=originals)
    assert sample.groups.tolist() == [0, 0, 1, 1, 2, 2, 0, 0]
    with pytest.raises(ValueError, match="Remove the repeated rows"):
        make_sample(y, groups=np.arange(8) // 4, originals=originals)


@pytest.mark.slow
def test_the_summary_counts_repeats_and_response_topics_keep_them_on_one_side(rng):
    rows = np.tile(np.arange(150), 2)
    model = stmjax.SupervisedTopicRegressor(4, method="mle", response_topics=True)
    model.fit(CORPUS.counts[rows], rng.normal(size=150)[rows])
    assert "150 rows repeat" in repr(model.summary()) and model.regressions_[0].n_groups is None
    assert_array_equal(*model.response_topics_.held_out.reshape(2, -1))
