"""Why one document got its prediction."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from stmjax.inputs.columns import read_exposure
from stmjax.results.summary import SCALES, Section, Summary, percentages, round_together

_WORDS_SHOWN = 5


def _own_words(model: Any, counts: sparse.csr_array, proportions: np.ndarray) -> list[str]:
    """For each topic, the document's words that it explains better than any other topic does."""
    weights = proportions[:, None] * model.components_[:, counts.indices]
    tokens = counts.data * weights / np.maximum(weights.sum(0), np.finfo(float).tiny)
    owners, lists = np.where(weights.any(0), weights.argmax(0), -1), []
    for topic, row in enumerate(tokens):
        own = [at for at in np.argsort(-row, kind="stable") if owners[at] == topic]
        lists.append(", ".join(model.vocabulary_[counts.indices[own[:_WORDS_SHOWN]]]))
    return lists


def _section(heading: str, rows: pd.DataFrame, scale: str) -> Section:
    baseline, parts = rows.iloc[:1], rows.iloc[1:]
    parts = parts.iloc[np.argsort(-parts["contribution"].abs().to_numpy(), kind="stable")]
    total = {"term": ["total"], "contribution": [rows["contribution"].sum()], "words": [""]}
    shown = pd.concat([baseline, parts, pd.DataFrame(total)])
    numbers, unit = shown["contribution"].to_numpy(), parts["contribution"].abs().max() / 10
    signed, plain = round_together(numbers, unit, sign="+"), round_together(numbers, unit)
    cells = {
        "term": shown["term"].tolist(),
        "share": percentages(shown["proportion"]),
        "average": percentages(shown["prevalence"]),
        "contribution": [plain[0], *signed[1:-1], plain[-1]],
        "words": shown["words"].tolist(),
    }
    return Section(heading, pd.DataFrame(cells), [f"Contributions add up to {scale}."])


def explain(model: Any, document: Any, controls: Any, exposure: Any) -> Summary:
    """Split each response's linear predictor into a baseline, and a part for each term."""
    documents = [document] if isinstance(document, str) else document
    if isinstance(documents, pd.Series) and pd.api.types.is_numeric_dtype(documents):
        documents = documents.to_frame().T
    elif np.ndim(documents) == 1 and not isinstance(next(iter(documents), ""), str):
        documents = documents.reshape(1, -1) if hasattr(documents, "reshape") else [documents]
    if isinstance(controls, pd.Series) and set(model.controls_.columns) <= set(controls.index):
        controls = controls.to_dict()
    if isinstance(controls, dict):
        controls = {name: np.atleast_1d(value) for name, value in controls.items()}
    counts = model._read_documents(documents)
    if counts.shape[0] != 1:
        raise ValueError(f"explain takes one document, and got {counts.shape[0]:,}.")

    is_classifier = hasattr(model, "classes_")
    exposure = None if exposure is None else np.atleast_1d(exposure)
    if is_classifier and exposure is not None:
        raise ValueError("This model was fitted without exposure, so it takes none.")
    if is_classifier:
        predictions = [p[0] for p in model._probabilities(counts, controls)]
    else:
        predictions = model.predict(counts, controls, exposure).ravel().tolist()
    design = model.controls_.transform(controls, 1)[0]

    frames, sections = [], []
    for target, fit in enumerate(model.regressions_):
        name, lasso, predicted = model.target_names_[target], fit.lasso, predictions[target]
        proportions, covariates = (values[0] for values in model._infer(counts, fit.offset))
        moves = covariates - lasso.centre if counts.nnz else 0 * covariates
        topics = {"term": model.topic_names_, "kind": "topic", "proportion": proportions}
        topics |= {"prevalence": model.prevalence_, "words": _own_words(model, counts, proportions)}
        others = {"term": model.controls_.names, "kind": "control"}
        parts = [
            np.atleast_1d(lasso.predictor(lasso.centre, model.control_means_))[:, None],
            np.atleast_2d(lasso.coef * moves),
            np.atleast_2d(lasso.control_coef * (design - model.control_means_)),
        ]
        terms = [{"term": ["baseline"], "kind": "baseline"}, topics, *[others] * bool(len(design))]
        if exposure is not None:
            terms.append({"term": ["exposure"], "kind": "exposure"})
            parts.append(np.log(read_exposure(exposure))[:, None])  # type: ignore[arg-type]
        table = pd.concat(map(pd.DataFrame, terms), ignore_index=True).fillna({"words": ""})

        classes = model._classes()[target].tolist() if is_classifier else [None]
        for output, contributions in enumerate(np.hstack(parts), fit.family == "binomial"):
            labels = {"response": name} | ({"class": classes[output]} if is_classifier else {})
            rows = table.assign(**labels, contribution=contributions)
            frames.append(rows[[*labels, "term", "kind", "contribution", *list(topics)[2:]]])
            if not is_classifier:
                heading = f"{name}: predicted {predicted:.4g}"
            elif fit.family == "binomial" or output == predicted.argmax():
                heading = f"{name} = {classes[output]}: probability {predicted[output]:.3f}"
            else:
                continue
            sections.append(_section(heading, rows, SCALES.get(fit.family, "the linear predictor")))
    note = (
        "The baseline is for the average training document. Each term adds its penalised "
        "coefficient times this document's departure from that average, so a topic can count by "
        "being absent."
    )
    title = f"A document of {counts.sum():,.0f} tokens"
    return Summary(title, sections, [note], pd.concat(frames, ignore_index=True))
