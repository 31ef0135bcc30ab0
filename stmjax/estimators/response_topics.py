"""`response_topics=True`: fit the other topics, add the response's, and keep intervals honest."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from stmjax.pipeline.covariates import infer_both
from stmjax.pipeline.regression import Covariate, Sample, fit_regressions
from stmjax.pipeline.response_topics import (
    HELD_OUT,
    assign_folds,
    count_response_topics,
    keep_rows,
    learn_response_topics,
)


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


def _meanings(model: Any) -> list[str]:
    if not hasattr(model, "classes_"):
        return [f"{end} {name}" for name in model.target_names_ for end in ("low", "high")]
    pairs = zip(model.target_names_, model._classes(), strict=True)
    return [f"{name} = {label}" for name, classes in pairs for label in classes]


def fit_with_response_topics(
    model: Any,
    counts: sparse.csr_array,
    samples: list[Sample],
    controls: np.ndarray | None,
    groups: np.ndarray | None,
) -> None:
    """Set all the fitted state of a regressor or classifier whose inputs have been read."""
    reserved = sum(map(count_response_topics, samples))
    if isinstance(model.n_components, int | np.integer) and model.n_components <= reserved:
        raise ValueError(
            f"The response topics alone are {reserved} (one for each class, or two for each "
            f"numeric response), so ask for more topics than that, not {model.n_components}."
        )
    folds = assign_folds(
        samples,
        model.target_names_,
        groups,
        counts.shape[0],
        share=model.interval_share,
        n_folds=model.cv,
        seed=model._draw_seed(),
    )
    shaping, held_out = folds >= 0, folds == HELD_OUT

    others = model._fit_topics(counts, controls, samples, reserved=reserved)
    first = len(others.topics)
    model.n_components_, model.draws_ = first + reserved, None
    offset = model._default_offset() if model.offset is None else float(model.offset)
    infer = partial(infer_both, method=model.method_, offset=offset, dispersion=model.dispersion_)
    fit = learn_response_topics(counts, others, samples, folds, infer, model.verbose)

    order = np.r_[np.argsort(-fit.prevalence[:first], kind="stable"), first : first + reserved]
    model.components_, model.prevalence_ = fit.topics[order], fit.prevalence[order]
    model.proportions_, predicted = model._infer(counts, offset)
    # A document's own response is in the final topics, so there they would look too good.
    predicted[shaping] = fit.covariates[:, order]
    meanings = dict(enumerate(_meanings(model), first))
    model.response_topics_ = ResponseTopics(meanings, shaping, held_out)
    model.regressions_ = fit_regressions(
        samples,
        [Covariate(offset, predicted, predicted[None])],
        interval_samples=[keep_rows(sample, held_out) for sample in samples],
        **model._regression_settings(),
    )
