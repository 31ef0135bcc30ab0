"""Reading fitted topics: their words, documents, quality and names."""

import warnings
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from numbers import Integral
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_scalar
from sklearn.utils.validation import check_is_fitted

from stmjax.inputs.documents import DataWarning, as_texts
from stmjax.pipeline import quality
from stmjax.pipeline.topics import fit_topics
from stmjax.runtime.progress import progress
from stmjax.runtime.streaming import select

Topic = int | str
"""A topic's number, its name, or its default name such as `"topic3"`."""

_RESAMPLED_SHARE = 0.8


class ReadingMixin:
    """What every topic estimator can say about its topics. `docs/results.md` explains each."""

    components_: np.ndarray
    prevalence_: np.ndarray
    vocabulary_: np.ndarray
    word_counts_: np.ndarray
    n_components_: int

    @property
    def topic_names_(self) -> list[str]:
        """The names from `name_topics`; otherwise `topic0`, `topic1`, ..."""
        check_is_fitted(self)
        given = getattr(self, "given_names_", {})
        return [given.get(topic, f"topic{topic}") for topic in range(self.n_components_)]

    def _find_topic(self, topic: Topic) -> int:
        names = self.topic_names_
        known = {f"topic{number}": number for number in range(len(names))}
        known |= {name: number for number, name in enumerate(names)}
        if isinstance(topic, str) and topic in known:
            return known[topic]
        if isinstance(topic, int | np.integer) and 0 <= topic < len(names):
            return int(topic)
        close = get_close_matches(str(topic), [n for n in names if not n.startswith("topic")], 1)
        hint = f"Did you mean {close[0]!r}?" if close else f"They run from 0 to {len(names) - 1}."
        raise ValueError(f"There is no topic {topic!r}. {hint}")

    def name_topics(self, names: Mapping[Topic, str] | Iterable[str]) -> Self:
        """Give topics your own names, for every table, plot and report, and the saved model.

        Parameters
        ----------
        names : list with a name for each topic, or dict from some topics to their names
            A new fit forgets them, since its topics may differ.

        Examples
        --------
        >>> from stmjax import TopicModel
        >>> model = TopicModel(2, method="mle").fit([[9, 7, 0, 1], [8, 9, 1, 0], [0, 1, 9, 8]])
        >>> model.name_topics({1: "sport"}).topic_names_
        ['topic0', 'sport']
        """
        renamed = self.topic_names_
        given: Any = names
        if not isinstance(names, Mapping | pd.Series):
            given = dict(enumerate([names] if isinstance(names, str) else names))
            if len(given) != len(renamed):
                raise ValueError(
                    f"There are {len(renamed)} topics and {len(given)} names. To name only some, "
                    'give a dict such as {0: "praise"}.'
                )
        for topic, name in given.items():
            if not isinstance(name, str) or not name.strip():
                raise ValueError(f"A topic's name must be text and not blank; got {name!r}.")
            renamed[self._find_topic(topic)] = " ".join(name.split())
        controls = self.controls_.names if hasattr(self, "controls_") else []
        for topic, name in enumerate(renamed):
            defaults = [f"topic{other}" for other in range(len(renamed)) if other != topic]
            if name in [*renamed[:topic], *defaults, *controls]:
                raise ValueError(f"The name {name!r} belongs to another topic, or to a control.")
        self.given_names_ = dict(enumerate(renamed))
        return self

    def _word_scores(self, by: str) -> np.ndarray:
        check_is_fitted(self)
        if by == "frex":
            return quality.frex(self.components_, self.word_counts_)
        if by == "lift":
            return quality.lift(self.components_, self.prevalence_, self.word_counts_)
        if by == "probability":
            return self.components_
        raise ValueError(f"by must be one of {quality.RANKINGS}, not {by!r}.")

    def _best_columns(self, n_words: int, by: str) -> list[np.ndarray]:
        check_scalar(n_words, "n_words", Integral, min_val=1)
        best = quality.rank_words(self._word_scores(by), self.components_, n_words)
        return [row[topic[row] > 0] for row, topic in zip(best, self.components_, strict=True)]

    def _word_lists(self, n_words: int, by: str = "probability") -> list[str]:
        """Each topic's best words in a line; with commas if any is a phrase."""
        words = [self.vocabulary_[columns] for columns in self._best_columns(n_words, by)]
        gap = ", " if any(" " in word for word in np.concatenate(words)) else " "
        return [gap.join(row) for row in words]

    def top_words(self, n_words: int = 10, *, by: str = "probability") -> pd.DataFrame:
        """Each topic's best words.

        Parameters
        ----------
        n_words : int, default=10
        by : {"probability", "frex", "lift"}, default="probability"
            FREX favours words that are both frequent in the topic and exclusive to it. Lift is a
            word's probability in the topic over that in the corpus, and finds rarer words.

        Returns
        -------
        DataFrame
            With `topic`, `rank`, `word`, `probability`, `frex` and `lift`.

        Examples
        --------
        >>> from stmjax import TopicModel
        >>> model = TopicModel(2, method="mle").fit([[9, 7, 0, 1], [9, 8, 1, 0], [0, 1, 9, 8]])
        >>> model.top_words(1)["word"].tolist()
        ['word0', 'word2']
        """
        best = self._best_columns(n_words, by)
        rows, columns = np.repeat(np.arange(len(best)), list(map(len, best))), np.concatenate(best)
        table = {
            "topic": np.array(self.topic_names_, object)[rows],
            "rank": np.concatenate([1 + np.arange(len(row)) for row in best]),
            "word": self.vocabulary_[columns],
        }
        scores = {name: self._word_scores(name)[rows, columns] for name in quality.RANKINGS}
        return pd.DataFrame(table | scores)

    def top_documents(self: Any, documents: Any, n_documents: int = 3) -> pd.DataFrame:
        """The documents that hold most of each topic. Copies of one document count once.

        Returns
        -------
        DataFrame
            With `topic`, `rank`, `document` (its label in a pandas index, or else its position),
            `position`, `proportion` and `tokens`; and `text` if the documents are texts.

        Examples
        --------
        >>> from stmjax import TopicModel
        >>> counts = [[9, 7, 0, 1], [19, 18, 0, 0], [0, 1, 9, 8]]
        >>> TopicModel(2, method="mle").fit(counts).top_documents(counts, 1)["document"].tolist()
        [1, 2]
        """
        check_scalar(n_documents, "n_documents", Integral, min_val=1)
        counts = self._known_counts(documents)[0]
        proportions, lengths = self._infer(counts, self._transform_offset())[0], counts.sum(1)
        # Two words can be all of one topic, and still show little of it.
        sureness = proportions * (lengths / (lengths + np.median(lengths) / 4 + 1e-12))[:, None]
        mix = proportions @ np.sqrt(np.arange(2, proportions.shape[1] + 2))
        copies = pd.DataFrame({"tokens": lengths, "mix": mix.round(12)})
        rows = np.flatnonzero(~copies.duplicated() & (lengths > 0))
        best = rows[np.argsort(-sureness[rows].T, axis=1, kind="stable")[:, :n_documents]]
        topics, ranks = np.indices(best.shape).reshape(2, -1)
        positions, index = best.ravel(), getattr(documents, "index", None)
        table = {
            "topic": np.array(self.topic_names_, object)[topics],
            "rank": ranks + 1,
            "document": index[positions].tolist() if isinstance(index, pd.Index) else positions,
            "position": positions,
            "proportion": proportions[positions, topics],
            "tokens": lengths[positions],
        }
        if (texts := as_texts(documents)) is not None:
            table["text"] = [texts[position] for position in positions]
        return pd.DataFrame(table)

    def describe_topics(self: Any, documents: Any = None, *, n_words: int = 10) -> pd.DataFrame:
        """A row for each topic: its prevalence, its quality, and its words by each ranking.

        Parameters
        ----------
        documents : texts or counts, optional
            Where coherence is measured; usually the training documents. Without them, that column
            is left out.
        n_words : int, default=10

        Returns
        -------
        DataFrame
            With `topic`, `prevalence`, `coherence` (NPMI, from -1 to 1), `exclusivity` (from 0 to
            1), `words`, `frex_words` and `lift_words`.

        Examples
        --------
        >>> from stmjax import TopicModel
        >>> counts = [[9, 7, 0, 0], [8, 9, 0, 0], [0, 0, 9, 8]]
        >>> table = TopicModel(2, method="mle").fit(counts).describe_topics(counts, n_words=2)
        >>> table[["coherence", "exclusivity"]].round(2).to_numpy().tolist()
        [[1.0, 0.99], [1.0, 0.99]]
        """
        lists = [self._word_lists(n_words, by) for by in quality.RANKINGS]
        table = {"topic": self.topic_names_, "prevalence": self.prevalence_}
        if documents is not None:
            counts = self._known_counts(documents)[0]
            if not counts.nnz:
                raise ValueError("The documents hold no word that the model knows.")
            table["coherence"] = quality.coherence(self.components_, counts, max(n_words, 2))
        table["exclusivity"] = quality.exclusivity(self.components_, n_words)
        words = dict(zip(["words", "frex_words", "lift_words"], lists, strict=True))
        return pd.DataFrame(table | words)

    def stability(
        self: Any, documents: Any, *, n_refits: int = 5, resample: bool = True, n_words: int = 10
    ) -> pd.DataFrame:
        """Refit the topics under new seeds, and see which of them come back.

        Response topics are left out.

        Parameters
        ----------
        documents : texts or counts
            The training documents.
        n_refits : int, default=5
            Each costs about one fit.
        resample : bool, default=True
            Give each refit a random four fifths of the documents. Every fit starts from the same
            anchor words whatever its seed, so new seeds alone show only the sampler's noise.
        n_words : int, default=10

        Returns
        -------
        DataFrame
            With `topic`; the mean and the least `similarity` to its partner in the refits, from 0
            to 1; and `words_kept`, the mean share of its `n_words` likeliest words that are among
            the partner's.

        Examples
        --------
        >>> from stmjax import TopicModel
        >>> counts = [[9, 7, 0, 1], [8, 9, 1, 0], [0, 1, 9, 8], [1, 0, 7, 9]] * 5
        >>> model = TopicModel(2, method="mle").fit(counts)
        >>> model.stability(counts, n_refits=2)["similarity"].round(1).tolist()
        [1.0, 1.0]
        """
        check_scalar(n_refits, "n_refits", Integral, min_val=1)
        check_scalar(n_words, "n_words", Integral, min_val=1)
        counts, rng = self._known_counts(documents)[0], np.random.default_rng(self.seed_)
        if not resample and self.method_ == "mle":
            warnings.warn(
                'method="mle" draws no random numbers, so without resample all refits agree.',
                DataWarning,
                stacklevel=2,
            )
        rows = np.flatnonzero(np.diff(counts.indptr))
        size = int(np.ceil(len(rows) * _RESAMPLED_SHARE)) if resample else len(rows)
        settings = {name: getattr(self, name) for name in ("anchors", "tol", "max_iter")}
        tilted = self.response_topics_.meanings if hasattr(self, "response_topics_") else {}
        topics = self.components_[: self.n_components_ - len(tilted)]
        own, similarities, kept = quality.rank_words(topics, topics, n_words), [], []
        with progress("Refitting", n_refits, self.verbose) as advance:
            for seed in rng.integers(2**31, size=n_refits).tolist():
                drawn = rng.choice(rows, size, replace=False)
                part = select(counts, np.isin(np.arange(counts.shape[0]), drawn))
                others = fit_topics(
                    part, len(topics), method=self.method_, seed=seed, verbose=False, **settings
                ).topics
                matches, similarity = quality.match_topics(topics, others)
                theirs = quality.rank_words(others, others, n_words)[matches]
                similarities.append(similarity)
                kept.append((own[:, :, None] == theirs[:, None]).any(2).mean(1))
                advance()
        return pd.DataFrame(
            {
                "topic": self.topic_names_[: len(topics)],
                "similarity": np.mean(similarities, 0),
                "least_similarity": np.min(similarities, 0),
                "words_kept": np.mean(kept, 0),
            }
        )
