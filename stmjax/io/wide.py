"""Counts from a wide table: one column a word, beside any columns that the user named."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from stmjax.io.cells import MISSING_NUMBER, as_text, fold, read_number
from stmjax.io.matrices import Matrix
from stmjax.io.rows import FileOptions
from stmjax.io.tables import Table, stream_table
from stmjax.io.values import read_numbers

_PIECE = 2_000_000  # cells
_ID_HEADINGS = frozenset({"", "id", "index", "row", "doc", "document", "sample", "cell", "subject"})


def is_id_heading(heading: str) -> bool:
    """Whether a heading says that its column identifies the rows."""
    name = fold(heading)
    return name in _ID_HEADINGS or name.endswith((" id", "sampleid")) or name.startswith("unnamed")


def _is_text(cells: np.ndarray) -> bool:
    present = [cell for cell in cells[:20] if as_text(cell).lower() not in MISSING_NUMBER]
    return sum(read_number(cell) == (None, None) for cell in present) > len(present) / 2


def _is_prose(cells: np.ndarray) -> bool:
    return bool(np.mean([len(as_text(cell).split()) for cell in cells[:20]]) > 5)


def _find_identifier(table: Table, named: set[int], label_headings: Sequence[str]) -> int | None:
    """The position of a column that names the rows, and so is no word."""
    lead = next(at for at, cells in enumerate(table.cells.T) if any(map(as_text, cells)))
    keys = [as_text(cell) for cell in table.cells[:, lead]]
    row_numbers = [str(number + (keys[0] == "1")) for number in range(len(keys))]
    if is_id_heading(table.header[lead]) or (len(keys) > 9 and keys == row_numbers):
        return lead
    shared = set(map(fold, label_headings))
    for at, (heading, cells) in enumerate(zip(table.header, table.cells.T, strict=True)):
        hinted = is_id_heading(heading) or fold(heading) in shared or _is_text(cells[:3])
        distinct = hinted and len(set(map(as_text, cells))) == len(cells)
        if distinct and not _is_prose(cells) and (at == lead or at not in named):
            return at
    return None


def _split_columns(table: Table, named: set[int], id_at: int | None) -> tuple[list[int], list[int]]:
    """The positions of the count columns, and of the other columns that hold text."""
    rest = [at for at, name in enumerate(table.header) if at not in named and at != id_at and name]
    texts = [at for at in rest if _is_text(table.cells[:, at])]
    words = sorted(set(rest) - set(texts))
    has_prose = any(_is_prose(table.cells[:, at]) for at in texts)
    if len(words) < max(2, 5 * len(texts), 50 * has_prose):
        lengths = [sum(len(as_text(cell)) for cell in column) for column in table.cells[:50].T]
        raise ValueError(
            f"{table.source} is not a table of counts. Name the column that holds the documents, "
            f"as in --text {table.header[int(np.argmax(lengths))][:40]!r}."
        )
    return words, texts


def _read_counts(table: Table, words: list[int]) -> sparse.csr_array:
    cells = table.cells[:, words]
    codes, distinct = pd.factorize(cells.ravel(), use_na_sentinel=False)
    point, comma = np.array([read_number(cell) for cell in distinct], float).T
    point[np.isinf(point)] = comma[np.isinf(comma)] = np.nan
    # A count is whole, which settles 1,234. Other doubtful cells are left to their column.
    settled = (point == comma) | np.isnan(comma) | ((point % 1 == 0) & (comma % 1 != 0))
    numbers = np.where(settled, point, np.nan)
    numbers[[as_text(cell) == "" for cell in distinct]] = 0  # as a pivot table leaves them
    counts = numbers[codes].reshape(cells.shape)
    for position in np.flatnonzero(np.isnan(counts).any(axis=0)):
        name = table.header[words[position]]
        column = pd.Series(cells[:, position], table.rows, name=name)
        counts[:, position] = read_numbers(column.where(column.map(as_text) != "", 0), table)
    return sparse.csr_array(counts)


def read_wide(
    path: Path,
    named: Sequence[str],
    *,
    id_column: str | None = None,
    ignore: Sequence[str] = (),
    label_headings: Sequence[str] = (),
    options: FileOptions | None = None,
) -> Matrix:
    """Read a table whose numeric columns are words, but for `named`, `ignore` and the identifier.

    It is read in pieces, so that memory follows the non-zeros.
    """
    pieces = stream_table(path, named, options, max_cells=_PIECE)
    first = next(pieces)
    folded = [fold(name) for name in first.header]
    taken = {first.find(name) for name in named}
    for name in ignore:  # a column `Rating` must not take the word `rating` with it
        alike = [at for at, heading in enumerate(folded) if heading == fold(name)]
        taken |= {at for at in alike if first.header[at] == name} or set(alike)
    is_named = id_column is not None and fold(id_column) in folded
    id_at = (
        first.find(str(id_column)) if is_named else _find_identifier(first, taken, label_headings)
    )
    words, texts = _split_columns(first, taken, id_at)
    others = sorted(set(range(len(folded))) - set(words))

    blocks, cells, rows = [], [], []
    for piece in chain([first], pieces):
        blocks.append(_read_counts(piece, words))
        cells.append(piece.cells[:, others])
        rows.append(piece.rows)
    header = [first.header[at] for at in others]
    table = replace(first, header=header, cells=np.vstack(cells), rows=np.concatenate(rows))
    ids = None if id_at is None else [as_text(cell) for cell in table.cells[:, others.index(id_at)]]
    names = [first.header[at] for at in words]
    notes = [*first.notes, f"Took {len(names):,} columns as counts, {names[0]!r} to {names[-1]!r}."]
    if texts:
        notes.append(f"Left out text: {', '.join(repr(first.header[at]) for at in texts[:5])}.")
    counts = sparse.vstack(blocks, format="csr")
    last = counts[:, [-1]].toarray().ravel()
    if len(names) > 2 and last.any() and np.array_equal(2 * last, counts.sum(axis=1)):
        raise ValueError(
            f"{path}: column {names[-1]!r} is the sum of the others. Leave it out with --ignore."
        )
    return Matrix(counts, ids, names, oriented=bool(named), table=table, notes=notes)
