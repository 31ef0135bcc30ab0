"""The table of words that go with each attribute."""

from html import escape

import numpy as np
import pandas as pd

from stmjax.pipeline.inverse import WordTests

_FORMATS = {
    "count": "{:,.0f}",
    "loading": "{:.3g}",
    "debiased": "{:.3g}",
    "std_error": "{:.3g}",
    "z": "{:.1f}",
    "q_value": "{:.2g}",
}


def tabulate_words(
    words: np.ndarray, counts: np.ndarray, names: list[str], coef: np.ndarray, tests: WordTests
) -> pd.DataFrame:
    """A row for each attribute and word; within an attribute, the strongest evidence first."""
    order = np.argsort(-abs(tests.z).round(6), axis=0, kind="stable")
    headings = ["loading", "debiased", "std_error", "z", "p_value", "q_value"]
    columns = {
        heading: np.take_along_axis(values, order, axis=0).T.ravel()
        for heading, values in zip(headings, (coef, *tests), strict=True)
    }
    rows = order.T.ravel()
    attribute = np.repeat(np.array(names, object), len(words))
    return pd.DataFrame(
        {"attribute": attribute, "word": words[rows], "count": counts[rows], **columns}
    )


class WordTable:
    """The words that go with each attribute: text when printed, and HTML in a notebook.

    `loading` is the penalised estimate that projections use. `debiased` and `std_error` are the
    change in the log of the word's share for a unit of the attribute, or for a level against the
    other levels. `z` is a score test's, so it is not their ratio.

    Examples
    --------
    >>> from stmjax import MultinomialInverseRegression
    >>> texts, y = ["fine film", "dull film"] * 20, [1, 0] * 20
    >>> table = MultinomialInverseRegression().fit(texts, y).summary()
    >>> sorted(table.discoveries()["word"])
    ['dull', 'fine']
    """

    def __init__(self, frame: pd.DataFrame, heading: str, n_words: int, fdr: float) -> None:
        self._frame, self.heading, self.n_words, self.fdr = frame, heading, n_words, fdr

    def to_frame(self) -> pd.DataFrame:
        """Every word and attribute, with the strongest evidence first within an attribute."""
        return self._frame.copy()

    def discoveries(self) -> pd.DataFrame:
        """The rows whose q-value is below `fdr`."""
        return self._frame[self._frame["q_value"] < self.fdr].reset_index(drop=True)

    def _sections(self) -> list[tuple[str, pd.DataFrame]]:
        sections = []
        for name, rows in self._frame.groupby("attribute", sort=False):
            found = rows[rows["q_value"] < self.fdr]
            rising, falling = found[found["z"] > 0], found[found["z"] < 0]
            title = f"{name}: no word at q < {self.fdr:g}"
            if len(found):
                title = (
                    f"{name}: {len(found):,} of {len(rows):,} words at q < {self.fdr:g}; "
                    f"{len(rising):,} rise with it and {len(falling):,} fall"
                )
            shown = pd.concat([rising[: self.n_words], falling[: self.n_words][::-1]])
            cells = {column: shown[column].map(form.format) for column, form in _FORMATS.items()}
            sections.append((title, pd.DataFrame({"word": shown["word"], **cells})))
        return sections

    def __repr__(self) -> str:
        parts = [self.heading]
        for title, cells in self._sections():
            parts.append(f"{title}\n{cells.to_string(index=False)}" if len(cells) else title)
        return "\n\n".join(parts)

    def _repr_html_(self) -> str:
        parts = [f"<p>{escape(self.heading)}</p>"]
        for title, cells in self._sections():
            parts.append(f"<p><b>{escape(title)}</b></p>")
            if len(cells):
                parts.append(cells.to_html(index=False, border=0))
        return "\n".join(parts)
