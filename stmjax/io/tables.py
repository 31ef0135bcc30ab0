"""A table from a file: where its header is, and what its columns hold."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, dropwhile, islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stmjax.io.cells import as_text, fold
from stmjax.io.rows import FileOptions, Row, Sheet, open_sheets
from stmjax.io.values import decimal_evidence, read_labels, read_numbers, read_values

_HEADER_SEARCH = 50  # rows
_TOTALS = frozenset({"total", "totals", "grand total", "sum", "summe", "gesamt"})


def _find_column(name: str, header: list[str], source: str) -> int:
    folded = [fold(heading) for heading in header]
    matches = [at for at, heading in enumerate(header) if heading == name] or [
        at for at, heading in enumerate(folded) if heading == fold(name)
    ]
    if len(matches) > 1:
        raise ValueError(f"{source} has {len(matches)} columns named {name!r}. Rename all but one.")
    if not matches:
        nearest = difflib.get_close_matches(fold(name), folded, n=1)
        hint = f" Did you mean {header[folded.index(nearest[0])]!r}?" if nearest else ""
        named = [heading[:30] for heading in header if heading]
        listed = ", ".join(named[:12]) + ", ..." * (len(named) > 12)
        raise ValueError(f"{source} has no column {name!r}.{hint} Its columns: {listed}.")
    return matches[0]


@dataclass
class Table:
    """The cells under a header. `rows` numbers them as a spreadsheet would show the file."""

    source: str
    header: list[str]
    cells: np.ndarray  # (n_rows, n_columns) of objects
    rows: np.ndarray
    separator: str = ""
    decimal: str | None = None
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def index(self) -> pd.Index:
        """`rows`, as the index that every column has."""
        return pd.Index(self.rows, name="row")

    def find(self, name: str) -> int:
        """A column's position, whatever its letter case and spacing."""
        return _find_column(name, self.header, self.source)

    def column(self, name: str) -> pd.Series:
        """A column's cells as they are, under the name that was asked for."""
        return pd.Series(self.cells[:, self.find(name)], self.index, object, name)

    def texts(self, name: str) -> pd.Series:
        """A column as text. `NA` and `null` are text like any other."""
        return self.column(name).map(as_text).astype(object)

    def numbers(self, name: str) -> pd.Series:
        """A column as floats, with NaN where it is missing."""
        return read_numbers(self.column(name), self)

    def labels(self, name: str, *, literal: bool = False) -> pd.Series:
        """A column as categories, with None where it is missing."""
        return read_labels(self.column(name), self.source, literal=literal)

    def values(self, name: str) -> pd.Series:
        """A column as numbers, dates or categories, whichever it holds."""
        return read_values(self.column(name), self)

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that the table's unambiguous numbers use."""
        return decimal_evidence(self.cells[:1000, :200].ravel())


def _is_blank(cells: list[Any]) -> bool:
    return not any(as_text(cell).strip("-") for cell in cells)  # a rule of dashes is blank too


def _filled(cells: list[Any]) -> int:
    return sum(as_text(cell) != "" for cell in cells)


def _locate_header(head: list[Row], wanted: Sequence[str], has_records: bool) -> tuple[int, int]:
    """The position of the header among the first rows, and how many wanted names it holds."""
    names = {fold(name) for name in wanted}
    found = [
        len(names & {fold(as_text(cell)[:300]) for cell in cells}) if names else 0
        for _, cells in head
    ]
    if has_records:
        return 0, found[0]
    candidates = [at for at, count in enumerate(found) if count == max(found)]
    # A title is narrower than the table. The header may lack one name, that of the row labels.
    widths = {at: _filled(head[at][1]) for at in candidates}
    widest = max(widths.values())
    return next(at for at in candidates if widths[at] >= widest - (widest > 2)), max(found)


def _choose_sheet(
    path: Path, wanted: Sequence[str], options: FileOptions
) -> tuple[Sheet, list[str]]:
    """The sheet that holds the wanted columns, moved past its header, and that header."""
    choices = []
    for sheet in open_sheets(path, options):
        head = list(islice(dropwhile(lambda row: _is_blank(row[1]), sheet.rows), _HEADER_SEARCH))
        if head:
            choices.append((sheet, head, *_locate_header(head, wanted, sheet.has_records)))
    if not choices:
        raise ValueError(f"{path} is empty.")
    most = max(found for *_, found in choices)
    best = [choice for choice in choices if choice[3] == most]
    if len(best) > 1 and most == len(set(map(fold, wanted))):
        names = ", ".join(repr(sheet.name) for sheet, *_ in best)
        raise ValueError(f"{path} has a table in each of the sheets {names}. Pick with --sheet.")
    sheet, head, at, _ = max(best, key=lambda choice: len(choice[1]))
    header, below = [as_text(cell) for cell in head[at][1]], [cells for _, cells in head[at + 1 :]]
    # R writes no heading over its row names.
    if sheet.separator == "\t" and {len(cells) for cells in below if cells} == {len(header) + 1}:
        header = ["", *header] if any(cells[-1] for cells in below if cells) else header
    sheet.rows = chain(head[at + 1 :], sheet.rows)
    return sheet, header


def _without_blanks(sheet: Sheet, header: list[str]) -> Iterator[Row]:
    """Pass over blank rows, but for those that can only be a document with nothing in it."""
    waiting: list[Row] = []
    for number, cells in sheet.rows:
        if sheet.has_records or not _is_blank(cells):
            yield from waiting
            yield number, cells
            waiting = []
        elif len(header) == 1 and cells and sheet.separator:  # written out, as ""
            yield from [*waiting, (number, cells)]
            waiting = []
        elif len(header) == 1:  # an empty cell, unless the table has ended
            waiting.append((number, cells or [""]))


def _data_rows(sheet: Sheet, header: list[str], source: str) -> Iterator[Row]:
    width = max(at for at, heading in enumerate(header) if heading) + 1
    row = None
    for number, cells in _without_blanks(sheet, header):
        if (cells == header and width > 1) or as_text(cells[0]).startswith(
            "#q2:"
        ):  # files joined; QIIME's types
            continue
        if len(cells) < width or any(map(as_text, cells[len(header) :])):
            raise ValueError(
                f"{source}, row {number} has {len(cells)} field{'s' * (len(cells) > 1)} where the "
                f"header has {len(header)}; it starts {as_text(cells[0])[:40]!r}. A text that "
                f"holds {sheet.separator!r} or a line break must be in quotation marks."
            )
        yield (row := (number, cells[:width]))
    if row is None:
        raise ValueError(f"{source} has a header and no rows.")
    first, *rest = [text for text in map(as_text, row[1]) if text] or [""]
    if fold(first).rstrip(":") in _TOTALS and rest and not any(text[0].isalpha() for text in rest):
        raise ValueError(f"{source}, row {row[0]} is a row of totals, not a document. Delete it.")


def stream_table(
    path: str | Path,
    wanted: Sequence[str] = (),
    options: FileOptions | None = None,
    *,
    max_cells: int | None = None,
) -> Iterator[Table]:
    """Yield a table in pieces of about `max_cells` cells. See `read_table`."""
    options = options or FileOptions()
    sheet, header = _choose_sheet(Path(path), wanted, options)
    for name in wanted:
        _find_column(name, header, str(path))
    rows = _data_rows(sheet, header, str(path))
    while piece := list(islice(rows, max_cells and max(1, max_cells // len(header)))):
        cells = np.empty((len(piece), len(piece[0][1])), object)
        for at, (_, row) in enumerate(piece):
            cells[at] = np.fromiter(row, object)
        numbers = np.array([number for number, _ in piece])
        yield Table(
            str(path),
            header[: cells.shape[1]],
            cells,
            numbers,
            sheet.separator,
            options.decimal,
            sheet.notes,
        )


def read_table(
    path: str | Path, wanted: Sequence[str] = (), options: FileOptions | None = None
) -> Table:
    """Read CSV, TSV, Excel, Parquet or JSON Lines.

    The header is the row that holds the `wanted` column names; what is above it and blank rows are
    passed over.
    """
    (table,) = stream_table(path, wanted, options)
    return table
