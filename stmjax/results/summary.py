"""The table that answers the user's question, as text, HTML or a DataFrame."""

import os
import textwrap
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from stmjax.io.export import format_csv, write_csv
from stmjax.io.typeset import escape_latex, escape_markdown, latex_table, markdown_table, write_text
from stmjax.pipeline.regression import Intervals, Regression
from stmjax.pipeline.regression.contrasts import ADJUSTMENTS, adjust_topics
from stmjax.results.cautions import (
    decisive_row_caution,
    open_ended_caution,
    unknown_terms_caution,
)
from stmjax.results.fit_notes import describe_response_topics, fit_notes

_WIDTH = 100
_TEXT_COLUMNS = ("term", "words")
PROBABILITY_COLUMNS = ["probability", "probability_lower", "probability_upper"]
SCALES = {
    "gaussian": "the response",
    "poisson": "the log of the expected count",
    "binomial": "the log odds",
    "multinomial": "the log odds against the average class",
}
_ABOUT = {
    "posterior": "Intervals are for the effect of the true topic proportions: they allow for the "
    "uncertainty of the topics and of each document's proportions.",
    "mle": 'Intervals are for the effect of the estimated proportions; method="posterior" gives '
    "intervals for the true ones.",
    "paper": "Intervals follow the paper, and take the estimated proportions as known; "
    'method="posterior" gives intervals for the true ones.',
}


@dataclass(frozen=True)
class Section:
    """A table of text under a heading, with notes below it."""

    heading: str
    cells: pd.DataFrame
    notes: list[str]


@dataclass(frozen=True, repr=False)
class Summary:
    """A fitted model's table: aligned text when printed, HTML in a notebook.

    Examples
    --------
    >>> from stmjax import TopicModel
    >>> counts = np.array([[9, 7, 0, 1], [8, 9, 1, 0], [0, 1, 9, 8], [1, 0, 7, 9], [9, 8, 0, 0]])
    >>> TopicModel(2, method="mle").fit(counts).summary(n_words=2).to_frame()["words"].tolist()
    ['word0 word1', 'word3 word2']
    """

    title: str
    sections: list[Section]
    notes: list[str]
    frame: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """The numbers, unrounded: a row for each response, class and term, topics in order."""
        return self.frame.copy()

    def to_csv(self, path: str | os.PathLike[str] | None = None) -> str:
        """`to_frame()` as CSV, which is also written to `path` if one is given."""
        if path is not None:
            write_csv(self.frame, path)
        return format_csv(self.frame)

    def to_markdown(self, path: str | os.PathLike[str] | None = None) -> str:
        """The printed tables and notes as Markdown, which is also written to `path` if given."""
        blocks = [f"**{escape_markdown(self.title)}**"]
        for section in self.sections:
            table = markdown_table(section.cells, _TEXT_COLUMNS).rstrip()
            blocks += [
                escape_markdown(section.heading),
                table,
                *map(escape_markdown, section.notes),
            ]
        blocks += map(escape_markdown, self.notes)
        return write_text("\n\n".join(filter(None, blocks)) + "\n", path)

    def to_latex(self, path: str | os.PathLike[str] | None = None) -> str:
        """The same as LaTeX tables, for a document that uses booktabs and tabularx."""
        tables = []
        for section in self.sections:
            caption = f"{section.heading}: {self.title}" if section.heading else self.title
            notes = section.notes + self.notes * (section is self.sections[-1])
            tables.append(latex_table(section.cells, _TEXT_COLUMNS, caption, notes))
        return write_text("\n".join(tables) or escape_latex(" ".join(self.notes)) + "\n", path)

    def __repr__(self) -> str:
        blocks = [self.title]
        for section in self.sections:
            lines = [section.heading] * bool(section.heading) + _align(section.cells)
            blocks.append("\n".join(lines + _wrap(section.notes)))
        return "\n\n".join([*blocks, "\n".join(_wrap(self.notes))]).rstrip()

    def _repr_html_(self) -> str:
        parts = [f"<p><strong>{escape(self.title)}</strong></p>"]
        for section in self.sections:
            parts += [f"<p>{escape(section.heading)}</p>", _html_table(section.cells)]
            parts += [f"<p><small>{escape(note)}</small></p>" for note in section.notes]
        parts += [f"<p><small>{escape(note)}</small></p>" for note in self.notes]
        return f"<div>{''.join(parts)}</div>"


def _wrap(notes: list[str]) -> list[str]:
    return [textwrap.fill(note, _WIDTH) for note in notes]


def _align(cells: pd.DataFrame) -> list[str]:
    columns = []
    for name, values in cells.items():
        width = max(map(len, [name, *values]))
        pad = str.ljust if name in _TEXT_COLUMNS else str.rjust
        columns.append([pad(text, width) for text in [name, *values]])
    header, *rows = ("  ".join(row).rstrip() for row in zip(*columns, strict=True))
    return [header, "-" * min(max(map(len, [header, *rows])), _WIDTH), *rows]


def _html_table(cells: pd.DataFrame) -> str:
    sides = ["left" if name in _TEXT_COLUMNS else "right;white-space:nowrap" for name in cells]

    def row(tag: str, texts: Any) -> str:
        pairs = zip(sides, texts, strict=True)
        inner = (f'<{tag} style="text-align:{side}">{escape(text)}</{tag}>' for side, text in pairs)
        return f"<tr>{''.join(inner)}</tr>"

    body = "".join(row("td", texts) for texts in cells.to_numpy())
    return f"<table><thead>{row('th', cells.columns)}</thead><tbody>{body}</tbody></table>"


def _topic_frame(model: Any, n_words: int, by: str) -> pd.DataFrame:
    terms, words = model.topic_names_, model._word_lists(n_words, by)
    return pd.DataFrame({"term": terms, "prevalence": model.prevalence_, "words": words})


def _title(model: Any) -> str:
    return (
        f"{model.n_components_} topics of {model.n_documents_:,} documents and "
        f'{model.n_features_in_:,} words (method="{model.method_}")'
    )


def percentages(shares: pd.Series) -> list[str]:
    """Shares as text; blank where there is none."""
    return ["" if np.isnan(share) else f"{share:.1%}" for share in shares]


def summarise_topics(model: Any, n_words: int, by: str) -> Summary:
    """The table of a model without a response."""
    frame = _topic_frame(model, n_words, by)
    cells = frame.assign(prevalence=percentages(frame["prevalence"]))
    return Summary(_title(model), [Section("", cells, [])], fit_notes(model), frame)


def class_names(model: Any, target: int) -> list[Any]:
    """What each of a response's rows of coefficients is for."""
    if not hasattr(model, "classes_"):
        return [None]
    classes = model._classes()[target].tolist()
    return classes if len(classes) > 2 else classes[1:]


def interval_cautions(model: Any, target: int) -> list[str]:
    """What the data cannot tell about one response, and what to do about it."""
    fit = model.regressions_[target]
    if fit.intervals is None:
        return []
    classes = class_names(model, target) if hasattr(model, "classes_") else None
    unknown = np.isinf(np.atleast_2d(fit.intervals.std_errors)).any(0)
    unknown[: model.n_components_] &= model.n_components_ > 1
    terms = np.array([*model.get_feature_names_out(), *model.controls_.names])[unknown]
    row = model.decisive_rows_.get(model.target_names_[target])
    return [
        *decisive_row_caution(row),
        *open_ended_caution(fit.intervals, classes),
        *unknown_terms_caution(fit, terms.tolist()),
    ]


def probability_figures(intervals: Intervals, factor: float, level: float) -> dict[str, np.ndarray]:
    """Effects on the probabilities and their intervals, as (classes, topics); none for numbers."""
    if (effects := intervals.probability_effects(factor)) is None:
        return {}
    lower, upper = np.moveaxis(np.clip(effects.conf_int(level=level), -1, 1), -1, 0)
    figures = zip(PROBABILITY_COLUMNS, (effects.estimate, lower, upper), strict=True)
    return {name: np.atleast_2d(values) for name, values in figures}


def format_points(figures: np.ndarray) -> list[list[str]]:
    """Rows of a change in probability and its two ends, in percentage points, rounded alike."""
    points = 100 * np.asarray(figures, float)
    width = np.median(points[:, 2] - points[:, 1])
    return [round_together(row, max(width, 0.01), sign="+") for row in points]


def round_together(values: np.ndarray, std_error: float, sign: str = "-") -> list[str]:
    """Round to about two digits of the standard error."""
    decimals = int(1 - np.floor(np.log10(std_error))) if 0 < std_error < np.inf else 3
    if not -6 <= decimals <= 6:
        return [f"{value:{sign}z.3g}" for value in values]
    return [f"{value:{sign}z.{max(decimals, 0)}f}" for value in values]


def format_p(p: float) -> str:
    """A p-value as journals print it; blank where there is none."""
    return "" if np.isnan(p) else "<0.001" if p < 0.001 else f"{p:.3f}"


def is_boundless(intervals: Intervals, output: int, rows: pd.DataFrame) -> bool:
    """Whether a class is so well separated that no topic's interval has an end.

    Its debiased estimates then mean nothing, and the penalised ones are shown in their place.
    """
    ends = rows.loc[rows["kind"] == "topic", ["lower", "upper"]].to_numpy()
    return bool(np.ravel(intervals.unbounded)[output] and np.isinf(ends).all())


def _cells(rows: pd.DataFrame, level: float, separated: bool) -> pd.DataFrame:
    """Topics from the largest coefficient down, then the controls."""
    if separated:
        rows = rows.assign(coef=rows["penalised_coef"], std_error=0.5)
    topics, controls = rows[rows["kind"] == "topic"], rows[rows["kind"] == "control"]
    rows = pd.concat([topics.sort_values("coef", ascending=False, kind="stable"), controls])
    # Topics share their units, and so their decimals; each control has its own.
    scales = rows["std_error"].where(rows["kind"] == "control", topics["std_error"].median())
    figures = rows[["coef", "lower", "upper"]].to_numpy()
    coef, lower, upper = zip(*map(round_together, figures, scales), strict=True)
    left, right = max(map(len, lower)), max(map(len, upper))
    columns = {
        "term": rows["term"].tolist(),
        "share": percentages(rows["prevalence"]),
    }
    if "probability" in rows:
        points = format_points(rows[PROBABILITY_COLUMNS].to_numpy()[: len(topics)])
        texts = [f"{change} [{low}, {high}]" for change, low, high in points]
        columns["if doubled"] = texts + [""] * len(controls)
    columns |= {
        "penalised" if separated else "coef": coef,
        f"{100 * level:g}% interval": [
            f"[{low:>{left}}, {high:>{right}}]" for low, high in zip(lower, upper, strict=True)
        ],
        "p": list(map(format_p, rows["p_value"])),
        "adj. p": list(map(format_p, rows["p_adjusted"])),
        "words": rows["words"].tolist(),
    }
    return pd.DataFrame(columns)


def _response_notes(fit: Regression, intervals: Intervals) -> list[str]:
    covariate = (
        f"log(proportion + {fit.offset:.3g})"
        if fit.offset
        else "the paper's: log(proportion), and 0 where a topic is absent"
    )
    scale = SCALES.get(fit.family, "the linear predictor")
    notes = [
        f"The covariate is {covariate}. A coefficient is the change in {scale} as its covariate "
        "rises by one; the topics' coefficients sum to zero."
    ]
    if intervals.baseline is not None:
        notes.append("The average class weighs the classes by their sizes.")
    if intervals.probabilities is not None:
        notes.append(
            "The effect if doubled is the change in the class's probability, in percentage points "
            "and on average over the documents, when the topic's odds against the rest double. The "
            "p-values are the coefficients'."
        )
    if fit.n_repeats:
        rows = "1 row repeats" if fit.n_repeats == 1 else f"{fit.n_repeats:,} rows repeat"
        notes.append(
            f"{rows} the words and the response of an earlier one. A row and its repeats count as "
            "one group."
        )
    if fit.n_groups:
        notes.append(f"Errors are robust to correlation within {fit.n_groups:,} groups.")
    if intervals.sparse:
        notes.append(
            "With so few documents to a topic, the intervals assume that few topics matter."
        )
    return notes


def summarise_regressions(
    model: Any, all_intervals: list[Intervals], level: float, n_words: int, by: str, adjust: str
) -> Summary:
    """The table of a regressor or a classifier."""
    terms = _topic_frame(model, n_words, by).assign(kind="topic")
    if model.controls_.names:
        controls = pd.DataFrame({"term": model.controls_.names, "words": "", "kind": "control"})
        terms = pd.concat([terms, controls], ignore_index=True)

    frames, sections = [], []
    for target, (fit, intervals) in enumerate(zip(model.regressions_, all_intervals, strict=True)):
        name, classes = model.target_names_[target], class_names(model, target)
        ends = intervals.conf_int(level=level)
        adjusted = np.full(intervals.estimate.shape, np.nan)
        adjusted[..., : model.n_components_] = adjust_topics(intervals, model.n_components_, adjust)
        figures = {
            "coef": intervals.estimate,
            "std_error": intervals.std_errors,
            "lower": ends[..., 0],
            "upper": ends[..., 1],
            "p_value": intervals.pvalues,
            "p_adjusted": adjusted,
            "df": intervals.df,
            "penalised_coef": np.concatenate([fit.lasso.coef, fit.lasso.control_coef], -1),
        }
        for key, values in probability_figures(intervals, 2, level).items():
            of_controls = (0, 0), (0, len(model.controls_.names))
            figures[key] = np.pad(values, of_controls, constant_values=np.nan)
        for output, label in enumerate(classes):
            labels = {"response": name} | ({} if label is None else {"class": label})
            numbers = {key: np.atleast_2d(values)[output] for key, values in figures.items()}
            rows = terms.assign(**labels, **numbers)
            frames.append(rows[[*labels, "term", "kind", *figures, "prevalence", "words"]])

            heading = name if label is None else f"{name} = {label}"
            if fit.family == "binomial":
                heading += f" against {model._classes()[target][0]}"
            heading += f" ({fit.family}, {fit.n_labelled:,} documents)"
            last = output == len(classes) - 1
            notes = _response_notes(fit, intervals) + interval_cautions(model, target)
            cells = _cells(rows, level, is_boundless(intervals, output, rows))
            sections.append(Section(heading, cells, notes * last))
    adjustment = f"adj. p allows for testing all of a response's topics ({ADJUSTMENTS[adjust]})."
    tilted = hasattr(model, "response_topics_")
    about = describe_response_topics(model) if tilted else _ABOUT[model.method_]
    notes = [about, adjustment, *fit_notes(model)]
    return Summary(_title(model), sections, notes, pd.concat(frames, ignore_index=True))
