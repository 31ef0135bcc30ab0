"""The work of `stmjax fit`, which the demo shares."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stmjax.cli.console import say
from stmjax.cli.fit import Settings
from stmjax.cli.options import Source, Words
from stmjax.cli.predicting import describe_documents
from stmjax.cli.reading import (
    count_words,
    describe_columns,
    is_categorical,
    read_columns,
    read_source,
)
from stmjax.cli.responses import FOR_CLASSES, read_responses
from stmjax.cli.results import document_table
from stmjax.estimators import SupervisedTopicClassifier, SupervisedTopicRegressor, TopicModel
from stmjax.estimators.saving import MODEL_FILE
from stmjax.io import Dataset
from stmjax.io.cells import fold
from stmjax.io.export import write_csv

WORDS_PER_TOPIC = 50


def _check(settings: Settings) -> dict[str, Any]:
    """Refuse settings that cannot work, and return the parameters that all estimators share."""
    topics = settings.topics.lower()
    if topics != "auto" and not (topics.isdecimal() and int(topics) >= 2):
        raise ValueError(f"--topics takes a number from 2 up, or auto, not {settings.topics!r}.")
    if not 0 < settings.level < 1:
        raise ValueError(f"--level is a share such as 0.95, not {settings.level:g}.")
    for name in ("controls", "groups", "weights", "exposure", "family"):
        if getattr(settings, name) and not settings.response:
            raise ValueError(f"--{name} needs a --response.")
    for name in settings.response or ():
        if fold(name) in map(fold, settings.controls or ()):
            raise ValueError(f"{name!r} is both the response and a control.")
    return {
        "n_components": topics if topics == "auto" else int(topics),
        "method": str(settings.method),
        "random_state": settings.seed,
        "checkpoint": settings.checkpoint,
    }


def _regression_columns(data: Dataset, source: Source, settings: Settings) -> dict[str, Any]:
    table, groups = data.table, settings.groups
    columns = {
        "controls": read_columns(data, source, settings.controls),
        "groups": table.labels(groups, literal=is_categorical(source, groups)) if groups else None,
        "sample_weight": table.numbers(settings.weights) if settings.weights else None,
        "exposure": table.numbers(settings.exposure) if settings.exposure else None,
    }
    return {name: values for name, values in columns.items() if values is not None}


def _topic_words(model: Any) -> pd.DataFrame:
    likeliest = np.argsort(-model.components_, axis=1, kind="stable")[:, :WORDS_PER_TOPIC]
    n_topics, n_words = likeliest.shape
    return pd.DataFrame(
        {
            "topic": np.repeat(model.get_feature_names_out(), n_words),
            "rank": np.tile(np.arange(1, n_words + 1), n_topics),
            "word": model.vocabulary_[likeliest].ravel(),
            "probability": np.take_along_axis(model.components_, likeliest, 1).ravel(),
        }
    )


def fit_into(folder: Path, source: Source, settings: Settings, words: Words) -> Any:
    """Read, fit, write the results in `folder`, and return the model."""
    parameters, responses = _check(settings), settings.response or []
    others = [settings.groups, settings.weights, settings.exposure]
    data = read_source(source, [*responses, *(settings.controls or ()), *others])
    columns = _regression_columns(data, source, settings)
    counts = count_words(data, words)

    model: Any = TopicModel(**parameters)
    y = pd.DataFrame()
    if responses:
        y, family = read_responses(
            data, source, responses, settings.family and str(settings.family), "exposure" in columns
        )
        if family in FOR_CLASSES:
            model = SupervisedTopicClassifier(**parameters)
        else:
            model = SupervisedTopicRegressor(family=family, **parameters)
    if "controls" in columns:
        say(f"Controls: {describe_columns(columns['controls'])}.")
    model.fit(counts, y.squeeze(axis=1) if responses else None, **columns)

    # So that `stmjax predict` finds the same columns without being told again.
    model._text_column, model._exposure_column = source.text, settings.exposure
    model._other_columns = [*responses, *filter(None, others), *(source.ignore or ())]
    model.save(folder / MODEL_FILE)
    if responses:
        write_csv(model.summary(level=settings.level).to_frame(), folder / "coefficients.csv")
    write_csv(_topic_words(model), folder / "topics.csv")
    described = describe_documents(model, counts, columns, warn=False)
    write_csv(document_table(data, y, *described), folder / "documents.csv")
    return model
