import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.utils.estimator_checks import check_estimator

import stmjax
from stmjax import PoissonEmbedding, kernels, pack_corpus
from stmjax.pipeline.embedding import count_windows


@pytest.fixture(scope="module")
def texts():
    """Each text mostly draws on one of six groups of ten words; a word's letter is its group."""
    rng = np.random.default_rng(0)
    words = np.array([[f"{group}word{i}" for i in range(10)] for group in "abcdef"])
    groups = np.where(
        rng.random((600, 20)) < 0.6, np.arange(600)[:, None] % 6, rng.integers(6, size=(600, 20))
    )
    return [" ".join(row) for row in words[groups, rng.integers(10, size=groups.shape)]]


@pytest.fixture(scope="module")
def model(texts):
    return PoissonEmbedding(8, vectorizer=CountVectorizer()).fit(texts)


@pytest.mark.parametrize("pack", [jnp.asarray, lambda counts: pack_corpus(counts, dtype=float)])
def test_loss_and_gradient_are_those_of_every_pair(x64, pack):
    rng = np.random.default_rng(1)
    counts = rng.poisson(0.8, (11, 7)).astype(float)
    embedding = kernels.Embedding(rng.normal(0, 0.3, (11, 4)), rng.normal(0, 0.3, (7, 4)))

    def brute_force(embedding):
        contexts, words = embedding
        linear = contexts[:, :-1] @ words[:, :-1].T + contexts[:, -1:] + words[:, -1]
        rates = np.outer(counts.sum(1), counts.sum(0)) / counts.sum() * jnp.exp(linear)
        return (rates - counts * linear).sum() + sum((v[:, :-1] ** 2).sum() for v in embedding)

    ours = jax.jit(kernels.embedding_loss, static_argnames="tile")(
        pack(counts), embedding, 2, tile=4
    )
    jax.tree.map(assert_allclose, ours, jax.jit(jax.value_and_grad(brute_force))(embedding))


def test_windows_skip_unknown_words_and_stop_at_a_texts_end():
    counts = count_windows(["a b ? c a", "", "c c"], str.split, ["a", "b", "c"], window=2)
    assert counts.toarray().tolist() == [[0, 2, 2], [2, 0, 1], [2, 1, 2]]


def test_planted_groups_are_each_words_neighbours(model):
    for word in model.vocabulary_:
        assert {other[0] for other in model.most_similar(word, 9).index} == {word[0]}


def test_rows_of_a_matrix_are_contexts_and_rates_are_recovered():
    rng = np.random.default_rng(2)
    truth = jax.nn.softmax(rng.normal(0, 0.7, (80, 2)) @ rng.normal(0, 0.7, (2, 40)))
    counts = np.column_stack([rng.poisson(5000 * np.asarray(truth)), np.zeros(80)])
    model = PoissonEmbedding(2, alpha=0.1, tol=1e-6).fit(counts)
    linear = model.context_embedding_ @ model.embedding_.T + model.context_intercept_[:, None]
    fitted = np.exp(linear + model.intercept_)
    assert abs(fitted[:, :-1] - truth).sum(1).mean() < 0.03  # the counts themselves are off by 0.07
    assert not fitted[:, -1].any()
    assert "word40" not in model.most_similar("word0", 50)
    with pytest.raises(ValueError, match="no context"):
        model.most_similar("word40")


def test_a_seed_repeats_and_a_saved_model_agrees(model, texts, tmp_path):
    assert_array_equal(clone(model).fit(texts).embedding_, model.embedding_)
    model.save(tmp_path / "model.stmjax")
    assert_array_equal(stmjax.load(tmp_path).transform(texts[:3]), model.transform(texts[:3]))


def test_a_document_is_the_mean_of_its_words(model):
    expected = (2 * model.embedding_[0] + model.embedding_[1]) / 3
    assert_allclose(model.transform(["aword0 aword1 aword0"])[0], expected)


def test_look_up_forgives_case_and_suggests_a_spelling(model):
    assert model.most_similar("AWord1").equals(model.most_similar("aword1"))
    with pytest.raises(ValueError, match="Did you mean 'aword1'"):
        model.most_similar("awrd1")


def test_unusable_texts_and_short_fits_are_named(model, texts):
    with pytest.raises(ValueError, match="ngram_range"):
        PoissonEmbedding(vectorizer=CountVectorizer(ngram_range=(1, 2))).fit(texts)
    with pytest.raises(ValueError, match="no word has a context"):
        PoissonEmbedding().fit(["plot", "cast", "plot"])
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        clone(model).set_params(max_iter=3).fit(texts)


@pytest.mark.filterwarnings("ignore::stmjax.DataWarning")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.slow
def test_scikit_learn_checks():
    check_estimator(PoissonEmbedding(2), on_skip=None)
