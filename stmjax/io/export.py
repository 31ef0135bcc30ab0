"""CSV output that a spreadsheet shows as it is."""

import os
import re
from typing import Any

import pandas as pd

from stmjax.io.atomic import atomic_file

_FORMULA = re.compile(r"[\t\r]|\s*(?!-?\d+(\.\d+)?$)[=+\-@]")


def as_inert(cell: Any) -> Any:
    """Mark text that a spreadsheet would run as a formula.

    Examples
    --------
    >>> as_inert("=1+1"), as_inert("-1"), as_inert(-0.5)
    ("'=1+1", '-1', -0.5)
    """
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def format_csv(frame: pd.DataFrame) -> str:
    """A table's columns (not its index) as CSV, with no cell or heading that is a formula."""
    safe = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            safe.isetitem(position, frame.iloc[:, position].astype(object).map(as_inert))
    header = [as_inert(str(name)) for name in frame.columns]
    return safe.to_csv(index=False, header=header, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: str | os.PathLike[str]) -> None:
    """Atomically write `format_csv(frame)`."""
    text = format_csv(frame)
    with atomic_file(path) as temporary:
        # Without the byte-order mark, Excel garbles accents.
        temporary.write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig", "replace"))
