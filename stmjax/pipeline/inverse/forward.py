"""The forward regression: from a document's projections back to its attributes."""

from typing import NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler


class ForwardScore(NamedTuple):
    """How well the projections predict one attribute of held-out documents."""

    metric: str
    score: float
    baseline: float
    """The score of the mean, or of the commonest class."""


def score_forward(
    projections: np.ndarray,
    folds: list[tuple[np.ndarray, np.ndarray]],
    columns: np.ndarray,
    *,
    categorical: bool,
) -> ForwardScore:
    """Cross-validate on one attribute's `columns` of the design.

    `projections[k]` must come from loadings that were fitted without fold k.
    """
    target = columns[:, 0] if columns.shape[1] == 1 else columns.argmax(axis=1)
    if categorical:
        model, guess, metric = LogisticRegression(max_iter=1000), DummyClassifier(), accuracy_score
    else:
        model, guess, metric = LinearRegression(), DummyRegressor(), r2_score
    predicted = np.zeros((2, len(target)))
    for features, (train, test) in zip(projections, folds, strict=True):
        forward = make_pipeline(StandardScaler(), model) if np.ptp(target[train]) else guess
        for row, estimator in zip(predicted, (forward, guess), strict=True):
            row[test] = estimator.fit(features[train], target[train]).predict(features[test])
    score, baseline = (metric(target, row) for row in predicted)
    return ForwardScore("accuracy" if categorical else "R2", score, baseline)
