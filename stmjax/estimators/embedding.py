"""Word vectors from a Poisson model of the contexts that words occur in."""

import difflib
import warnings
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from stmjax.estimators.documents import DocumentsMixin
from stmjax.estimators.saving import SaveMixin
from stmjax.inputs.documents import as_texts
from stmjax.io.memory import require_memory
from stmjax.pipeline.embedding import count_windows, embed
from stmjax.runtime.devices import use_devices
from stmjax.runtime.streaming import in_memory


class PoissonEmbedding(
    DocumentsMixin, SaveMixin, ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator
):
    """Word vectors that explain which words occur in which contexts, and which do not.

    Word w occurs in context c at the rate `exp(a_c + b_w + gamma_c . lambda_w)`. The vectors
    maximise the Poisson pseudo-likelihood of all context-by-word counts, zeros included. In texts,
    a word's contexts are the words around it; in a count matrix, the rows are the contexts.

    Parameters
    ----------
    n_components : int, default=50
        The length of the vectors.
    window : int, default=5
        How many words on each side are a word's contexts. Only texts use it.
    alpha : float, default=10.0
        The precision of the normal prior on the vectors. More keeps rare words nearer zero.
    learning_rate : float, default=0.1
        Adam's first step size. It is halved whenever the loss stalls.
    tol : float, default=1e-4
        Stop when a step changes the loss by less than this a token.
    max_iter : int, default=500
    vectorizer : CountVectorizer, optional
        Splits texts and chooses their words. The default suits the corpus's size.
    random_state : int, RandomState or None, default=0
    verbose : bool, optional
        Show progress. By default, only on a terminal or in a notebook.
    device : str, optional
        `"cpu"`, `"gpu"` or `"gpu:1"`. The fit uses one device.

    Attributes
    ----------
    embedding_ : ndarray of shape (n_words, n_components)
    context_embedding_ : ndarray of shape (n_contexts, n_components)
    intercept_, context_intercept_ : ndarray
    vocabulary_ : ndarray of str
    n_iter_ : int

    Examples
    --------
    >>> texts = ["cat purrs softly", "kitten purrs softly", "shares fell sharply"] * 20
    >>> model = PoissonEmbedding(n_components=3, alpha=1.0).fit(texts)
    >>> model.most_similar("cat", 1).index.tolist()
    ['kitten']
    """

    def __init__(
        self,
        n_components: int = 50,
        *,
        window: int = 5,
        alpha: float = 10.0,
        learning_rate: float = 0.1,
        tol: float = 1e-4,
        max_iter: int = 500,
        vectorizer: Any = None,
        random_state: Any = 0,
        verbose: bool | None = None,
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.window = window
        self.alpha = alpha
        self.learning_rate = learning_rate
        self.tol = tol
        self.max_iter = max_iter
        self.vectorizer = vectorizer
        self.random_state = random_state
        self.verbose = verbose
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the vectors from texts, or from counts of contexts (rows) by words."""
        for name in ("n_components", "window", "max_iter"):
            check_scalar(getattr(self, name), name, Integral, min_val=1)
        for name in ("alpha", "tol"):
            check_scalar(getattr(self, name), name, Real, min_val=0)
        check_scalar(
            self.learning_rate, "learning_rate", Real, min_val=0, include_boundaries="neither"
        )
        counts, texts = self._fit_documents(X), as_texts(X)
        if texts is not None:
            counts = self._count_windows(texts)
        require_memory(
            40 * sum(counts.shape) * self.n_components,
            f"Embedding in {self.n_components:,} dimensions",
            "Lower n_components.",
        )
        with use_devices(self.device, local=True):
            fit = embed(
                in_memory(counts, "The embedding, which cannot stream,"),
                self.n_components,
                alpha=float(self.alpha),
                learning_rate=float(self.learning_rate),
                seed=int(check_random_state(self.random_state).randint(2**31 - 1)),
                tol=float(self.tol),
                max_iter=self.max_iter,
                verbose=self.verbose,
            )
        if not fit.converged:
            warnings.warn(
                f"The embedding was still improving after {fit.n_iter} steps. Raise max_iter.",
                ConvergenceWarning,
                stacklevel=2,
            )
        self.embedding_, self.context_embedding_ = fit.words, fit.contexts
        self.intercept_, self.context_intercept_ = fit.word_intercept, fit.context_intercept
        self.n_iter_, self._n_features_out = fit.n_iter, self.n_components
        return self

    def _count_windows(self, texts: list[str]) -> sparse.csr_array:
        if tuple(self.vectorizer_.ngram_range) != (1, 1):
            raise ValueError("Windows need single words in order: set ngram_range=(1, 1).")
        split = self.vectorizer_.build_analyzer()
        counts = count_windows(texts, split, self.vocabulary_.tolist(), self.window)
        if not counts.nnz:
            raise ValueError("No text holds two words of the vocabulary, so no word has a context.")
        return counts

    def transform(self, X: Any) -> np.ndarray:
        """Average each document's word vectors. An empty document gets zeros.

        Returns
        -------
        ndarray of shape (n_documents, n_components)
        """
        counts = self._read_documents(X)
        lengths = counts.sum(axis=1)
        return counts @ self.embedding_ / np.where(lengths > 0, lengths, 1)[:, None]

    def most_similar(self, word: str, n_words: int = 10) -> pd.Series:
        """The words whose vectors point most nearly the same way as `word`'s.

        Returns
        -------
        Series
            Cosine similarities, falling, indexed by word.
        """
        check_is_fitted(self, "embedding_")
        check_scalar(n_words, "n_words", Integral, min_val=1)
        vocabulary = pd.Index(self.vocabulary_, name="word")
        if word not in vocabulary and self.vectorizer_ is not None:
            word = self.vectorizer_.build_preprocessor()(word)
        if word not in vocabulary:
            near = difflib.get_close_matches(str(word), vocabulary.tolist(), 1)
            hint = f" Did you mean {near[0]!r}?" if near else ""
            raise ValueError(f"{word!r} is not in the vocabulary.{hint}")
        place, norms = vocabulary.get_loc(word), np.linalg.norm(self.embedding_, axis=1)
        if norms[place] == 0:
            raise ValueError(f"{word!r} had no context in the fit, so it has no vector.")
        others = (norms > 0) & (vocabulary != word)
        cosines = self.embedding_[others] @ self.embedding_[place] / (norms[others] * norms[place])
        return pd.Series(cosines, vocabulary[others], name="similarity").nlargest(n_words)
