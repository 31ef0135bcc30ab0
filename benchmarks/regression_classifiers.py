"""Held-out accuracy of the classifier, beside scikit-learn's LDA plus logistic regression."""

import warnings

import numpy as np
import pandas as pd
from inverse_data import parser, read_counts
from prediction_data import count_words
from regression_coverage import publish
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedGroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stmjax import DataWarning, SupervisedTopicClassifier


def load(data, name):
    """Counts, labels, and what a split keeps together: repeated articles, a patient's visits."""
    if name == "bbc_news":
        table = pd.read_csv(data / name / "articles.csv.gz")
        counts = count_words(table["text"])
        return counts, table["category"].to_numpy(), pd.factorize(table["text"])[0]
    counts, table = read_counts(data / name)
    label, unit = ("celltype", "barcode") if name == "pbmc_facs" else ("disease", "subject")
    return counts.counts, table[label].to_numpy(), pd.factorize(table[unit])[0]


def compare(data, name, n_topics):
    counts, labels, units = load(data, name)
    splitter = StratifiedGroupKFold(4, shuffle=True, random_state=0)
    train, test = next(splitter.split(counts, labels, units))
    lda = LatentDirichletAllocation(n_topics, random_state=0)
    models = {
        "posterior": SupervisedTopicClassifier(n_topics),
        "mle": SupervisedTopicClassifier(n_topics, method="mle"),
        "LDA + logistic": make_pipeline(lda, StandardScaler(), LogisticRegression(max_iter=1000)),
    }
    majority = pd.Series(labels[train]).mode()[0]
    row = {"Data": name, "K": n_topics, "Classes": len(set(labels)), "Held out": len(test)}
    row["Commonest class"] = f"{np.mean(labels[test] == majority):.3f}"
    for heading, model in models.items():
        model.fit(counts[train], labels[train])
        row[heading] = f"{model.score(counts[test], labels[test]):.3f}"
    return row


if __name__ == "__main__":
    sizes = {"crohn_microbiome": 5, "bbc_news": 10, "pbmc_facs": 10}
    options, rows = parser(__doc__).parse_args(), []
    warnings.simplefilter("ignore", DataWarning)  # some classes are separated
    for name, n_topics in sizes.items():
        rows.append(compare(options.data, name, n_topics))
        publish("classifiers", rows, "measurements.md")
