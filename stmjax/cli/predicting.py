"""The work of `stmjax predict`: what a fitted model says of each document."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from stmjax.cli.console import say
from stmjax.cli.destinations import document_table
from stmjax.cli.options import Source
from stmjax.cli.sources import read_source
from stmjax.estimators import (
    MultinomialInverseRegression,
    PoissonEmbedding,
    SupervisedTopicClassifier,
    SupervisedTopicRegressor,
)
from stmjax.estimators.topic_model import BaseTopicModel
from stmjax.inputs.controls import Encoding
from stmjax.inputs.documents import DataWarning
from stmjax.io import CountShards, CountTable, Dataset
from stmjax.io.cells import fold
from stmjax.io.matrices import BARE, NAMED
from stmjax.io.rows import kind_of
from stmjax.pipeline.covariates import reusing_proportions

DocumentModel = BaseTopicModel | MultinomialInverseRegression | PoissonEmbedding
"""The estimators that read documents."""


def _predictions(
    model: DocumentModel, counts: CountTable | CountShards, columns: dict[str, Any]
) -> dict[str, Any]:
    if isinstance(model, SupervisedTopicRegressor):
        means = model.predict(counts, columns.get("controls"), columns.get("exposure"))
        by_target = zip(model.target_names_, means.reshape(counts.shape[0], -1).T, strict=True)
        return {f"predicted_{name}": values for name, values in by_target}
    found = {}
    if isinstance(model, SupervisedTopicClassifier):
        probabilities, classes = (
            model.predict_proba(counts, columns.get("controls")),
            model.classes_,
        )
        if model.single_target_:
            probabilities, classes = [probabilities], [classes]
        for name, labels, shares in zip(model.target_names_, classes, probabilities, strict=True):
            found[f"predicted_{name}"] = labels[shares.argmax(axis=1)]
            found |= {f"p({name}={label})": p for label, p in zip(labels, shares.T, strict=True)}
    return found


def describe_documents(
    model: DocumentModel, counts: CountTable | CountShards, columns: dict[str, Any], *, warn: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each document's predictions and number of tokens in use, and its topic proportions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # said once, by the fit or just below
        found = _predictions(model, counts, columns)
        if warn:
            warnings.simplefilter("always", DataWarning)
        transformed = np.asarray(model.transform(counts))
    found["tokens"] = model.known_counts(counts).sum(axis=1).astype(np.int64)
    return pd.DataFrame(found), pd.DataFrame(transformed, columns=model.get_feature_names_out())


def _read_controls(data: Dataset, encoding: Encoding) -> pd.DataFrame:
    """The controls, each read as the fit read it, whatever these few rows look like."""
    columns = {}
    for name, levels in zip(encoding.columns, encoding.levels, strict=True):
        column = data.table.labels(name, literal=True)
        if {str(label).lower() for label in column} <= {"false", "true"}:
            column = data.table.labels(name)
            column = column == "true" if levels is None else column
        elif levels is None:
            column = data.table.values(name)
        columns[name] = column.array
    return pd.DataFrame(columns, data.table.index)


@reusing_proportions()
def predict_table(model: BaseEstimator, source: Source, exposure: str | None) -> pd.DataFrame:
    """Read the documents and the columns that the model needs, and describe each document."""
    if not isinstance(model, DocumentModel):
        raise ValueError(f"A {type(model).__name__} does not score documents.")
    remembered = model.remembered_options()
    supervised = isinstance(model, SupervisedTopicRegressor | SupervisedTopicClassifier)
    controls = model.controls_.columns if supervised else []
    if supervised and model.uses_exposure_:
        exposure = exposure or remembered.exposure_column
        if exposure is None:
            raise ValueError("This model was fitted with an exposure. Name it with --exposure.")
    elif exposure is not None:
        raise ValueError("This model was fitted without an exposure, so it takes none.")
    is_table = source.data.is_file() and kind_of(source.data) not in BARE + NAMED
    if model.vectorizer_ is not None and is_table and source.text is None:
        source = replace(source, text=remembered.text_column or "text")
    words = set(map(fold, model.vocabulary_))
    others = [name for name in remembered.other_columns if fold(name) not in words]
    source = replace(source, ignore=[*(source.ignore or ()), *others])

    data = read_source(source, [*controls, exposure], list(model.vocabulary_))
    columns = {
        "controls": _read_controls(data, model.controls_) if controls else None,
        "exposure": data.table.numbers(exposure) if exposure else None,
    }
    counts = data.documents
    dropped = model.count_dropped(counts).astype(np.int64)
    if isinstance(counts, list):
        counts = CountTable(model.vectorizer_.transform(counts), model.vocabulary_)
    if isinstance(counts, CountTable):
        counts.index = data.table.index
    found, transformed = describe_documents(model, counts, columns, warn=True)
    say(
        f"{counts.shape[0]:,} documents: {found['tokens'].sum():,} tokens used, and "
        f"{dropped.sum():,} dropped as outside the model's vocabulary."
    )
    return document_table(data, found.assign(tokens_dropped=dropped), transformed)
