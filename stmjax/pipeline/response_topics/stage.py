"""The response topics' stage: add them to the other topics, and keep the intervals valid."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from stmjax.pipeline.covariates import estimate_covariates
from stmjax.pipeline.regression import Covariate, Sample
from stmjax.pipeline.response_topics import HELD_OUT, keep_rows, learn_response_topics
from stmjax.pipeline.topics import TopicFit
from stmjax.runtime.devices import use_devices
from stmjax.runtime.streaming import Matrix


@dataclass(frozen=True)
class ResponseTopics:
    """Which topics were learnt with the response, and from which documents.

    Attributes
    ----------
    meanings : dict
        From a row of `components_` to what it was tilted towards, such as "high rating".
    shaping, held_out : ndarray of bool, of shape (n_documents,)
        The training documents whose responses shaped the topics, and those that gave the intervals.
    """

    meanings: dict[int, str]
    shaping: np.ndarray
    held_out: np.ndarray


@dataclass(frozen=True)
class ResponseTopicFit:
    """All the topics, the response topics last, and what the regression on them needs."""

    topics: np.ndarray
    prevalence: np.ndarray
    proportions: np.ndarray
    response_topics: ResponseTopics
    covariate: Covariate
    """Cross-fitted for the documents that shaped the topics."""
    interval_samples: list[Sample]
    """Each response's held-out rows."""


def fit_response_topics(
    counts: Matrix,
    others: TopicFit,
    samples: Sequence[Sample],
    folds: np.ndarray,
    meanings: Sequence[str],
    *,
    method: str,
    offset: float,
    device: str | None = None,
    verbose: bool | None = None,
) -> ResponseTopicFit:
    """Add a topic for each of `meanings` to `others`. `folds` come from `assign_folds`."""
    shaping, held_out = folds >= 0, folds == HELD_OUT
    infer = partial(estimate_covariates, method=method, offset=offset, dispersion=others.dispersion)
    fit = learn_response_topics(counts, others, samples, folds, infer, verbose)

    first = len(others.topics)
    order = np.r_[np.argsort(-fit.prevalence[:first], kind="stable"), first : len(fit.topics)]
    topics, prevalence = fit.topics[order], fit.prevalence[order]
    with use_devices(device, local=True):
        proportions, covariates = infer(counts, topics, prevalence)
    # A document's own response is in the final topics, so there they would look too good.
    covariates[shaping] = fit.covariates[:, order]
    return ResponseTopicFit(
        topics,
        prevalence,
        proportions,
        ResponseTopics(dict(enumerate(meanings, first)), shaping, held_out),
        Covariate(offset, covariates, covariates[None]),
        [keep_rows(sample, held_out) for sample in samples],
    )
