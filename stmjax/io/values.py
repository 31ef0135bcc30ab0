"""A column of cells as numbers, dates or categories. What could mean two things is refused."""

from collections.abc import Iterable
from typing import Any, Protocol

import numpy as np
import pandas as pd

from stmjax.io.cells import (
    MISSING,
    MISSING_NUMBER,
    as_text,
    looks_like_date,
    read_date,
    read_number,
)


class Context(Protocol):
    """What the rest of a table says about its numbers."""

    source: str
    separator: str
    decimal: str | None

    @property
    def decimal_marks(self) -> set[str]: ...


def _place(source: str, column: pd.Series, at: int) -> str:
    cell = as_text(column.iloc[at])[:40]
    return f"{source}, row {column.index[at]}: {cell!r} in column {column.name!r}"


def decimal_evidence(cells: Iterable[Any]) -> set[str]:
    """The decimal marks of those cells that are numbers in one convention only."""
    short = {cell for cell in cells if isinstance(cell, str) and len(cell) < 30}
    readings = [read_number(cell) for cell in short]
    return {",."[comma is None] for point, comma in readings if (point is None) != (comma is None)}


def _readings(column: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each cell read with a decimal point, and with a comma, and whether it is missing."""
    cells = column.to_numpy()
    # Each distinct cell is parsed once. Only text is ambiguous, so 1.234 and "1.234" stay apart.
    keys = [cell if type(cell) in (str, int, float) else as_text(cell) for cell in cells]
    codes, distinct = pd.factorize(np.array(keys, object), use_na_sentinel=False)
    point, comma = np.array([read_number(cell) for cell in distinct], float).reshape(-1, 2).T
    missing = np.array([as_text(cell).lower() in MISSING_NUMBER for cell in distinct], bool)
    return point[codes], comma[codes], missing[codes]


def _settle_mark(column: pd.Series, at: int, table: Context) -> str:
    """The decimal mark of a column whose cells, like 1,234, all read both ways."""
    marks = table.decimal_marks
    if len(marks) == 1 and (marks == {"."} or table.separator != ","):
        return next(iter(marks))
    # Only where commas are decimal do files use semicolons, and points between thousands.
    if "." in as_text(column.iloc[at]) and table.separator != ";" and marks != {","}:
        return "."
    point, comma = read_number(column.iloc[at])
    raise ValueError(
        f"{_place(table.source, column, at)} could be {point:g} or {comma:g}. Say which with "
        "--decimal point or --decimal comma."
    )


def read_numbers(column: pd.Series, table: Context, advice: str = "") -> pd.Series:
    """Floats, with NaN for missing cells. Any other cell that is no number is an error."""
    point, comma, missing = _readings(column)
    n_point, n_comma = np.count_nonzero(~np.isnan(point)), np.count_nonzero(~np.isnan(comma))
    mark = table.decimal or ("," if n_comma > n_point else ".")
    numbers = point if mark == "." else comma
    for at in np.flatnonzero(np.isnan(numbers) & ~missing)[:1]:
        other = not np.isnan(point[at]) or not np.isnan(comma[at])
        convention = f" with a decimal {'point' if mark == '.' else 'comma'}, as the others are"
        raise ValueError(
            f"{_place(table.source, column, at)} is not a number{convention * other}.{advice}"
        )
    for at in np.flatnonzero(np.isinf(numbers))[:1]:
        raise ValueError(f"{_place(table.source, column, at)} is infinite.")
    if table.decimal is None and n_point == n_comma:
        for at in np.flatnonzero((point != comma) & ~missing)[:1]:
            numbers = point if _settle_mark(column, at, table) == "." else comma
    return pd.Series(numbers, column.index, name=column.name)


def read_labels(column: pd.Series, source: str, *, literal: bool = False) -> pd.Series:
    """Text, with None for missing cells. With `literal`, only an empty cell is missing."""
    labels = [as_text(cell) for cell in column]
    if not literal:
        labels = ["" if label.lower() in MISSING else label for label in labels]
        if {label.lower() for label in labels} <= {"true", "false", ""}:
            labels = [label.lower() for label in labels]
        spellings: dict[str, str] = {}
        for at, label in enumerate(labels):
            if (first := spellings.setdefault(label.casefold(), label)) != label:
                raise ValueError(
                    f"{_place(source, column, at)} differs from {first!r} only in letter case. "
                    f"Spell them alike or, if they are two categories, pass --categorical "
                    f"{column.name}."
                )
    return pd.Series([label or None for label in labels], column.index, object, column.name)


def read_values(column: pd.Series, table: Context) -> pd.Series:
    """Numbers, dates or categories, by what the cells hold."""
    point, comma, missing = _readings(column)
    advice = f" If the column holds categories, pass --categorical {column.name}."
    # A few stray cells must not turn a column of numbers into categories.
    if np.count_nonzero(~np.isnan(point) | ~np.isnan(comma)) >= np.count_nonzero(~missing) / 4:
        return read_numbers(column, table, advice)
    sample = column[~missing].iloc[:100]
    if sum(looks_like_date(cell) or bool(read_date(cell)) for cell in sample) < len(sample) / 2:
        return read_labels(column, table.source)
    dates = [read_date(cell) for cell in column]
    for at in np.flatnonzero(pd.isna(dates) & ~missing)[:1]:
        raise ValueError(
            f"{_place(table.source, column, at)} is not a date with one meaning. Write dates as "
            f"2024-01-31.{advice}"
        )
    return pd.Series(dates, column.index, "datetime64[us]", column.name)
