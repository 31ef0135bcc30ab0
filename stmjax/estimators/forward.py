"""The forward regression: from a document's projections back to its attributes."""

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stmjax.inputs.attributes import Attributes


def score_forward(
    projections: np.ndarray,
    folds: list[tuple[np.ndarray, np.ndarray]],
    design: np.ndarray,
    attributes: Attributes,
) -> pd.DataFrame:
    """Held-out scores for each attribute. `projections[k]` must be blind to fold k."""
    rows = []
    for factor, levels in enumerate(attributes.encoding.levels):
        columns = design[:, attributes.factors == factor]
        target = columns[:, 0] if columns.shape[1] == 1 else columns.argmax(axis=1)
        if levels is None:
            model, guess, metric = LinearRegression(), DummyRegressor(), r2_score
        else:
            model, guess = LogisticRegression(max_iter=1000), DummyClassifier()
            metric = accuracy_score
        predicted = np.zeros((2, len(target)))
        for features, (train, test) in zip(projections, folds, strict=True):
            forward = make_pipeline(StandardScaler(), model) if np.ptp(target[train]) else guess
            for row, estimator in zip(predicted, (forward, guess), strict=True):
                row[test] = estimator.fit(features[train], target[train]).predict(features[test])
        name = attributes.encoding.columns[factor]
        scores = [metric(target, row) for row in predicted]
        rows.append([name, "R2" if levels is None else "accuracy", *scores])
    return pd.DataFrame(rows, columns=["attribute", "metric", "score", "baseline"])
