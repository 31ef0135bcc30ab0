"""Documents in any form, as one validated sparse matrix with its words."""

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils import check_array

from stmjax.io.count_table import CountTable
from stmjax.io.shards import MANIFEST, CountShards
from stmjax.runtime.streaming import Matrix, StreamedCounts, blocks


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


def warn_of_empty_rows(counts: Matrix, index: Any, consequence: str) -> None:
    empty = np.flatnonzero(np.diff(counts.indptr) == 0)
    if len(empty):
        labelled = isinstance(index, pd.Index)
        rows = ", ".join(map(str, index[empty[:5]] if labelled else empty[:5]))
        if len(empty) > 5:
            rows += ", ..."
        if not labelled:
            rows += ", counting from 0"
        verb, noun = ("has", "row") if len(empty) == 1 else ("have", "rows")
        warnings.warn(
            f"{len(empty):,} of {counts.shape[0]:,} documents {verb} no word of the vocabulary "
            f"({noun} {rows}). {consequence}",
            DataWarning,
            stacklevel=4,
        )


def as_one_document(document: Any) -> Any:
    """One text, or one row of counts, as a collection that holds only it."""
    if isinstance(document, str):
        return [document]
    if isinstance(document, pd.Series) and pd.api.types.is_numeric_dtype(document):
        return document.to_frame().T
    if np.ndim(document) == 1 and not isinstance(next(iter(document), ""), str):
        return document.reshape(1, -1) if hasattr(document, "reshape") else [document]
    return document
