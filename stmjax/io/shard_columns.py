"""The other columns of a sharded table, kept cell for cell as its file had them."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from stmjax.io.tables import Table

COLUMNS = "shard-columns.jsonl"


def set_columns_aside(pieces: Iterable[Table], text: str, folder: Path) -> Iterator[str]:
    """Yield each row's text, and write the rest of the row to a file in `folder`."""
    with (folder / COLUMNS).open("w") as file:
        for number, piece in enumerate(pieces):
            others = [at for at in range(len(piece.header)) if at != piece.find(text)]
            if number == 0:
                about = {"header": [piece.header[at] for at in others]}
                about |= {"separator": piece.separator, "decimal": piece.decimal}  # type: ignore[dict-item]
                print(json.dumps(about), file=file)
            for row, cells in zip(piece.rows.tolist(), piece.cells[:, others], strict=True):
                print(json.dumps([row, *cells], default=str), file=file)
            yield from piece.texts(text)


def read_columns_aside(folder: Path, n_documents: int) -> Table:
    """The table that goes with a folder of shards."""
    if not (folder / COLUMNS).exists():
        rows = np.arange(1, n_documents + 1)
        return Table(str(folder), [], np.empty((n_documents, 0), object), rows)
    try:
        with (folder / COLUMNS).open() as file:
            about = json.loads(file.readline())
            cells = np.empty((n_documents, len(about["header"]) + 1), object)
            for at, line in zip(range(n_documents), file, strict=True):
                cells[at] = np.fromiter(json.loads(line), object)
    except (KeyError, ValueError) as error:
        raise ValueError(f"{folder / COLUMNS} is cut off or damaged: {error}.") from error
    rows = cells[:, 0].astype(np.int64)
    return Table(
        str(folder), about["header"], cells[:, 1:], rows, about["separator"], about["decimal"]
    )
