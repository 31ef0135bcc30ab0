"""Response topics: the corpus's word frequencies, tilted towards each end of the response.

Two things are settled by cross-validation. One is how far to tilt. The other is a floor under the
other topics: where they all but exclude a word, one stray occurrence of it would pull in a response
topic whatever the word's score, and drown the signal.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import sparse

from stmjax.pipeline.covariates import estimate_proportions
from stmjax.pipeline.regression import Sample
from stmjax.pipeline.response_topics.folds import keep_rows
from stmjax.pipeline.response_topics.scores import score_words, unexplained, word_features
from stmjax.pipeline.topics import TopicFit
from stmjax.runtime.progress import progress
from stmjax.runtime.streaming import Matrix, in_memory, select

_STRENGTHS = (0.5, 1.0)  # the tilt's standard deviation over the corpus's tokens
_FLOORS = (0.0, 1.5)  # as multiples of a word's frequency
_LARGEST_TILT = 3.0
_UNTOUCHED_WORDS = 20


class ResponseFit(NamedTuple):
    """All the topics, with the response topics last."""

    topics: np.ndarray
    prevalence: np.ndarray
    covariates: np.ndarray
    """Of the documents that shaped the topics, each under topics learnt without its fold."""


def count_response_topics(sample: Sample) -> int:
    """One topic a class, or a high and a low one."""
    return max(sample.outputs.shape[1], 2)


def _tilts(scores: np.ndarray, frequencies: np.ndarray) -> np.ndarray:
    """Words' scores, standardised over tokens; one output gives a low tilt and then a high one."""
    centred = scores - (scores @ frequencies)[..., None]
    spread = np.sqrt(centred**2 @ frequencies)[..., None]
    tilts = centred / np.where(spread > 0, spread, 1)
    return np.concatenate([-tilts, tilts], 1) if tilts.shape[1] == 1 else tilts


def _join(
    topics: np.ndarray, tilts: np.ndarray, frequencies: np.ndarray, strength: float, floor: float
) -> np.ndarray:
    """The floored topics, whose likeliest words keep their order, and then the tilted ones."""
    ceiling = np.sort(topics, axis=1)[:, -_UNTOUCHED_WORDS:][:, :1]
    floored = np.maximum(topics, np.minimum(floor * frequencies, 0.99 * ceiling))
    tilted = frequencies * np.exp(np.clip(strength * tilts, -_LARGEST_TILT, _LARGEST_TILT))
    joined = np.vstack([floored, tilted])
    return joined / joined.sum(1, keepdims=True)


def learn_response_topics(
    counts: Matrix,
    others: TopicFit,
    samples: Sequence[Sample],
    folds: np.ndarray,
    infer: Callable[[sparse.csr_array, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]],
    verbose: bool | None = None,
) -> ResponseFit:
    """Add each sample's response topics to `others`, from the documents whose fold is 0 or more.

    `infer(counts, topics, prevalence)` gives proportions and covariates as `predict` will.
    """
    frequencies, shaping = counts.sum(0) / counts.sum(0).sum(), folds >= 0
    own = in_memory(select(counts, shaping), "Learning response topics")
    parts = [keep_rows(sample, shaping) for sample in samples]
    parts = [replace(part, rows=np.cumsum(shaping)[part.rows] - 1) for part in parts]
    folds, n_folds = folds[shaping], int(folds.max()) + 1
    topics, settings = others.topics, list(product(_STRENGTHS, _FLOORS))

    with progress("Response topics", len(parts) + len(settings) + 1, verbose) as advance:
        features, idf = word_features(own, estimate_proportions(own, topics, smoothing=0.5))
        by_response = []
        for part in parts:
            scores = score_words(features[part.rows], part, folds[part.rows], n_folds)
            by_response.append(_tilts(scores[..., : len(idf)] * idf, frequencies))
            advance()
        *by_fold, final = np.concatenate(by_response, axis=1)

        def cross_fit(setting: tuple[float, float], prevalence: np.ndarray) -> np.ndarray:
            """Proportions and covariates, each document's under the topics without its fold."""
            crossed = np.empty((2, len(folds), len(prevalence)))
            for fold, tilts in enumerate(by_fold):
                joined = _join(topics, tilts, frequencies, *setting)
                crossed[:, folds == fold] = infer(own[folds == fold], joined, prevalence)
            advance()
            return crossed

        def attempt(setting: tuple[float, float]) -> tuple[float, tuple[float, float], np.ndarray]:
            guess = np.r_[others.prevalence * len(topics), np.ones(len(final))]
            proportions, covariates = cross_fit(setting, guess / guess.sum())
            centred = covariates - covariates.mean(1, keepdims=True)
            error = sum(unexplained(part, centred[part.rows]) for part in parts)
            return error, setting, proportions.mean(0)

        _, best, prevalence = min(map(attempt, settings), key=lambda result: result[0])
        joined = _join(topics, final, frequencies, *best)
        return ResponseFit(joined, prevalence, cross_fit(best, prevalence)[1])
