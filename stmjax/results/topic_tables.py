"""Tables about topics: their words, documents, quality, stability and number."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stmjax.pipeline import quality
from stmjax.pipeline.search import Trial, choose
from stmjax.pipeline.stability import Stability
from stmjax.results.fit_notes import fit_notes, fit_title
from stmjax.results.fitted import FittedTopics
from stmjax.results.formatting import percentages
from stmjax.results.summary import Section, Summary
from stmjax.runtime.streaming import Matrix


def topic_terms(topics: FittedTopics, n_words: int, by: str) -> pd.DataFrame:
    """The columns that a summary has for each topic."""
    words = topics.word_lists(n_words, by)
    return pd.DataFrame({"term": topics.names, "prevalence": topics.prevalence, "words": words})


def summarise_topics(topics: FittedTopics, n_words: int, by: str) -> Summary:
    """The table of a model without a response."""
    frame = topic_terms(topics, n_words, by)
    cells = frame.assign(prevalence=percentages(frame["prevalence"]))
    return Summary(fit_title(topics), [Section("", cells, [])], fit_notes(topics), frame)


def top_words_table(topics: FittedTopics, n_words: int, by: str) -> pd.DataFrame:
    """A row for each of each topic's best words, with its score under every ranking."""
    best = topics.best_columns(n_words, by)
    rows, columns = np.repeat(np.arange(len(best)), list(map(len, best))), np.concatenate(best)
    table = {
        "topic": np.array(topics.names, object)[rows],
        "rank": np.concatenate([1 + np.arange(len(row)) for row in best]),
        "word": topics.vocabulary[columns],
    }
    scores = {name: topics.word_scores(name)[rows, columns] for name in quality.RANKINGS}
    return pd.DataFrame(table | scores)


def top_documents_table(
    names: list[str],
    proportions: np.ndarray,
    lengths: np.ndarray,
    n_documents: int,
    index: pd.Index | None,
    texts: list[str] | None,
) -> pd.DataFrame:
    """A row for each of the documents that hold most of each topic. Copies count once."""
    # Short documents are shrunk: two words can be all of one topic, and still show little of it.
    shrunk = proportions * (lengths / (lengths + np.median(lengths) / 4 + 1e-12))[:, None]
    checksum = proportions @ np.sqrt(np.arange(2, proportions.shape[1] + 2))
    copies = pd.DataFrame({"tokens": lengths, "checksum": checksum.round(12)})
    rows = np.flatnonzero(~copies.duplicated() & (lengths > 0))
    best = rows[np.argsort(-shrunk[rows].T, axis=1, kind="stable")[:, :n_documents]]
    topics, ranks = np.indices(best.shape).reshape(2, -1)
    positions = best.ravel()
    table = {
        "topic": np.array(names, object)[topics],
        "rank": ranks + 1,
        "document": positions if index is None else index[positions].tolist(),
        "position": positions,
        "proportion": proportions[positions, topics],
        "tokens": lengths[positions],
    }
    if texts is not None:
        table["text"] = [texts[position] for position in positions]
    return pd.DataFrame(table)


def quality_table(topics: FittedTopics, counts: Matrix | None, n_words: int) -> pd.DataFrame:
    """A row for each topic. It has a coherence only if there are `counts` to measure it on."""
    lists = [topics.word_lists(n_words, by) for by in quality.RANKINGS]
    table = {"topic": topics.names, "prevalence": topics.prevalence}
    if counts is not None:
        table["coherence"] = quality.coherence(topics.components, counts, max(n_words, 2))
    table["exclusivity"] = quality.exclusivity(topics.components, n_words)
    words = dict(zip(["words", "frex_words", "lift_words"], lists, strict=True))
    return pd.DataFrame(table | words)


def stability_table(names: list[str], stability: Stability) -> pd.DataFrame:
    """A row for each topic, over all the refits."""
    return pd.DataFrame(
        {
            "topic": names,
            "similarity": stability.similarity.mean(0),
            "least_similarity": stability.similarity.min(0),
            "words_kept": stability.words_kept.mean(0),
        }
    )


def search_table(trials: Sequence[Trial], target_names: Sequence[str]) -> pd.DataFrame:
    """A row for each number of topics that was tried."""
    table = pd.DataFrame(trials).rename(columns={"n_topics": "n_components"})
    errors = np.array(table.pop("prediction_errors").tolist())
    for name, column in zip(target_names, errors.T, strict=True):
        table[f"prediction_error[{name}]" if len(target_names) > 1 else "prediction_error"] = column
    return table.assign(chosen=table["n_components"] == choose(trials))
