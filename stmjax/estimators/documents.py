"""Documents in any form, as one validated sparse matrix in the model's word order."""

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import clone
from sklearn.utils import Tags, check_array
from sklearn.utils.validation import check_is_fitted

from stmjax.estimators.sharding import shard_vectorizer
from stmjax.estimators.text import check_segmented, fit_vectorizer
from stmjax.io.count_table import CountTable
from stmjax.io.shards import MANIFEST, CountShards
from stmjax.pipeline.streaming import Matrix, StreamedCounts, blocks, map_blocks


class DataWarning(UserWarning):
    """Some of the input could not be used, or calls for care. The message counts it."""


def as_shards(documents: Any) -> CountShards | None:
    """The documents as shards on disk, if they are those or their folder."""
    if isinstance(documents, str | os.PathLike):
        if os.path.isfile(os.path.join(documents, MANIFEST)):
            return CountShards(documents)
        if not isinstance(documents, str):
            raise ValueError(f"{documents} is no folder of shards, as `stmjax shard` writes them.")
    return documents if isinstance(documents, CountShards) else None


def as_texts(documents: Any) -> list[str] | None:
    """The documents as strings, a missing one being empty; None if they are not texts."""
    if as_shards(documents) is not None:
        return None
    if isinstance(documents, str | bytes):
        raise ValueError("The documents are a single string. Pass a list of texts: [text].")
    if isinstance(documents, Iterator | set | Mapping) and not sparse.issparse(documents):
        raise ValueError(f"The documents are a {type(documents).__name__}. Pass a list of them.")
    if isinstance(documents, pd.DataFrame | np.ndarray) and documents.shape[1:] == (1,):
        documents = np.asarray(documents)[:, 0]
    if getattr(documents, "ndim", 1) != 1 or isinstance(documents, CountTable):
        return None
    if not isinstance(documents, list | tuple | np.ndarray | pd.Series | pd.Index):
        if not hasattr(documents, "to_list") and not isinstance(
            documents, pd.api.extensions.ExtensionArray
        ):
            return None
        documents = np.asarray(documents, object)
    first = next(iter(documents), None)
    if isinstance(first, list | tuple) and first and isinstance(first[0], str):
        raise ValueError("The documents are lists of words. Join each with spaces into one text.")
    if isinstance(first, bytes):
        raise ValueError("The documents are bytes. Decode them to strings first.")
    if not any(isinstance(text, str) or text is None for text in documents):
        return None
    return ["" if pd.isna(text) is True else str(text) for text in documents]


def _matrix_and_words(documents: Any) -> tuple[Any, np.ndarray | None]:
    if isinstance(documents, CountTable):
        return documents.counts, documents.words
    if (shards := as_shards(documents)) is not None:
        return shards, shards.words
    if hasattr(documents, "var_names"):  # AnnData
        return documents.X, np.asarray(documents.var_names, object)
    if isinstance(documents, pd.DataFrame):
        for name, dtype in documents.dtypes.items():
            numeric = pd.api.types.is_numeric_dtype(dtype)
            if not numeric and any(isinstance(value, str) for value in documents[name]):
                raise ValueError(
                    f"Column {name!r} holds text. Pass one column of texts, or only counts."
                )
    columns = getattr(documents, "columns", None)
    if columns is None or (
        isinstance(columns, pd.Index) and columns.equals(pd.RangeIndex(len(columns)))
    ):
        return documents, None
    return documents, np.array([str(name) for name in columns], object)


def as_counts(documents: Any) -> tuple[Matrix, np.ndarray | None]:
    """Validate a count matrix. Return it as float64 without stored zeros, and its words if any."""
    matrix, words = _matrix_and_words(documents)
    if words is not None and len(set(words)) < len(words):
        repeated = words[pd.Index(words).duplicated()][0]
        raise ValueError(f"Two columns are named {repeated!r}. Sum them, or rename one.")
    if isinstance(matrix, CountShards):
        return StreamedCounts(lambda n: as_counts(matrix[n])[0], len(matrix), matrix.folder), words
    checked = check_array(matrix, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    if not sparse.issparse(checked) and checked.dtype == np.float16:
        checked = checked.astype(np.float32)
    counts = sparse.csr_array(checked, dtype=np.float64)
    counts.check_format()
    if not counts.has_canonical_format or not counts.data.all():
        counts = counts.copy()  # the arrays may be the caller's
        counts.sum_duplicates()
        counts.eliminate_zeros()
    if counts.nnz and not 0 <= counts.data.min() <= counts.data.max() < np.inf:
        entry = np.flatnonzero(~(np.isfinite(counts.data) & (counts.data >= 0)))[0]
        row, column = np.searchsorted(counts.indptr, entry, "right") - 1, counts.indices[entry]
        value = counts.data[entry]
        place = f"row {row}, column {column if words is None else repr(words[column])}"
        if np.isfinite(value):
            raise ValueError(
                f"Negative values in data: {value:g} at {place}. Pass raw counts, not scaled or "
                "centred values."
            )
        raise ValueError(f"The counts hold {'NaN' if np.isnan(value) else 'infinity'} at {place}.")
    return counts, words


def are_whole(counts: Matrix) -> bool:
    """Whether no count is a fraction."""
    pieces = (np.array_split(block.data, 1 + block.nnz // 2**16) for _, block in blocks(counts))
    return all((values == np.rint(values)).all() for piece in pieces for values in piece)


def _warn_of_empty_rows(counts: Matrix, index: Any, consequence: str) -> None:
    empty = np.flatnonzero(np.diff(counts.indptr) == 0)
    if len(empty):
        labelled = isinstance(index, pd.Index)
        rows = ", ".join(map(str, index[empty[:5]] if labelled else empty[:5]))
        rows += ", ..." * (len(empty) > 5) + ", counting from 0" * (not labelled)
        verb, noun = ("has", "row") if len(empty) == 1 else ("have", "rows")
        warnings.warn(
            f"{len(empty):,} of {counts.shape[0]:,} documents {verb} no word of the vocabulary "
            f"({noun} {rows}). {consequence}",
            DataWarning,
            stacklevel=4,
        )


class DocumentsMixin:
    """Reads counts or texts for an estimator that has a `vectorizer` parameter.

    Attributes
    ----------
    vocabulary_ : ndarray of str
        The word of each column; `word0`, `word1`, ... for a matrix without names.
    vectorizer_ : CountVectorizer or None
        The fitted vectoriser, if the documents were texts.
    word_counts_ : ndarray of shape (n_words,)
        How often each word occurred in training.
    whole_counts_ : bool
        False if the training matrix held fractions, which support no intervals.
    """

    vectorizer_: Any

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.sparse = tags.input_tags.positive_only = True
        return tags

    def _fit_documents(self, documents: Any) -> Matrix:
        """Learn the vocabulary. Every document keeps its row, the empty ones too."""
        texts, index = as_texts(documents), getattr(documents, "index", None)
        if texts is not None:
            if getattr(self, "vectorizer", None) is None:
                vectorizer, matrix = fit_vectorizer(texts)
            else:
                vectorizer = clone(self.vectorizer)  # type: ignore[attr-defined]
                check_segmented(vectorizer, texts)
                matrix = vectorizer.fit_transform(texts)
            documents = CountTable(matrix, vectorizer=vectorizer)
        counts, words = as_counts(documents)
        if not counts.nnz:
            raise ValueError("Every document is empty: the counts are all zero.")

        self.vectorizer_ = documents.vectorizer if isinstance(documents, CountTable) else None
        if (shards := as_shards(documents)) is not None:
            self.vectorizer_ = shard_vectorizer(shards)
        self.n_features_in_ = counts.shape[1]
        vars(self).pop("feature_names_in_", None)
        if words is None:
            words = np.array([f"word{column}" for column in range(counts.shape[1])], object)
        elif self.vectorizer_ is None:
            self.feature_names_in_ = words
        self.vocabulary_ = words
        self.word_counts_ = counts.sum(axis=0)
        self.whole_counts_ = are_whole(counts)
        _warn_of_empty_rows(counts, index, "Such rows are left out of the fit.")
        return counts

    def _read_documents(self, documents: Any) -> Matrix:
        """Counts of the words that the model knows, one row a document."""
        counts, n_unknown = self._known_counts(documents)
        if not np.diff(counts.indptr).all():
            n_dropped = self.count_dropped(documents).sum()
            _warn_of_empty_rows(
                counts,
                getattr(documents, "index", None),
                "Such rows get the baseline result."
                + f" In all, {n_dropped:,.0f} unknown tokens were dropped." * bool(n_dropped),
            )
        elif n_unknown:
            warnings.warn(
                f"{n_unknown:,} columns name words that the model does not know, so "
                f"{self.count_dropped(documents).sum():,.0f} tokens were dropped.",
                DataWarning,
                stacklevel=3,
            )
        return counts

    def count_dropped(self, documents: Any) -> np.ndarray:
        """Count, in each document, the tokens of words that the model never saw and so ignores.

        Stop words are not counted.

        Returns
        -------
        ndarray of shape (n_documents,)
        """
        check_is_fitted(self, "vocabulary_")
        texts = as_texts(documents)
        if texts is not None and hasattr(self.vectorizer_, "build_analyzer"):
            split = self.vectorizer_.build_analyzer()
            seen = set(self.vocabulary_[self.word_counts_ > 0])
            return np.array([sum(w not in seen for w in split(text)) for text in texts], float)
        known = self._known_counts(documents)[0].sum(axis=1)
        if texts is not None:
            return np.zeros(len(texts))
        return np.maximum(as_counts(documents)[0].sum(axis=1) - known, 0)

    def _known_counts(self, documents: Any) -> tuple[Matrix, int]:
        """The counts in the model's word order, and how many columns in use it lacks."""
        check_is_fitted(self, "vocabulary_")
        texts = as_texts(documents)
        if texts is not None:
            if self.vectorizer_ is None:
                raise ValueError(
                    "This model was fitted on counts, so it cannot read texts. Count the words as "
                    "they were counted for the fit."
                )
            documents = self.vectorizer_.transform(texts)
        counts, words = as_counts(documents)
        n_unknown, named = 0, self.vectorizer_ is not None or hasattr(self, "feature_names_in_")
        if words is not None and named:
            if not np.array_equal(words, self.vocabulary_):
                counts, n_unknown = self._match_words(counts, words)
        elif counts.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {counts.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input. Without names, the columns must be "
                "the words of the fit, in the same order."
            )
        unseen = self.word_counts_ == 0

        def drop_unseen(block: sparse.csr_array, _: slice) -> sparse.csr_array:
            if (dropped := unseen[block.indices]).any():
                block = block.copy()
                block.data[dropped] = 0
                block.eliminate_zeros()
            return block

        return map_blocks(drop_unseen, counts) if unseen.any() else counts, n_unknown

    def _match_words(self, counts: Matrix, words: np.ndarray) -> tuple[Matrix, int]:
        places = pd.Index(self.vocabulary_).get_indexer(words)
        if (places < 0).all():
            raise ValueError(
                f"None of the columns ({words[0]!r}, ...) is a word of the model "
                f"({self.vocabulary_[0]!r}, ...). Documents must be rows, and words columns."
            )

        def match(block: sparse.csr_array, _: slice) -> sparse.csr_array:
            entries = block.tocoo()
            known = places[entries.col] >= 0
            return sparse.csr_array(
                (entries.data[known], (entries.row[known], places[entries.col[known]])),
                shape=(block.shape[0], self.n_features_in_),
            )

        return map_blocks(match, counts), int((counts.sum(axis=0)[places < 0] > 0).sum())

    def _require_whole_counts(self) -> None:
        """Refuse intervals for a model that was fitted on fractions."""
        if not self.whole_counts_:
            raise ValueError(
                "Intervals need true counts, and this model was fitted on fractions (tf-idf, "
                "percentages or normalised expression). Fit it on the raw counts."
            )
