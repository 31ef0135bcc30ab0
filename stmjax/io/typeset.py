"""Tables of text as Markdown and LaTeX, in which no word or label is read as markup."""

import os
import re
from collections.abc import Collection, Sequence

import pandas as pd

from stmjax.io.atomic import atomic_file

_MARKDOWN = re.compile(r"[\\`*|~$&#]|<(?=[A-Za-z/!?])|(?<![^\W_])_|_(?![^\W_])|(?<=\])[(\[:]")
_LATEX = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    # A row that starts with a bracket or a star would be read as an option of the line break.
    | {char: f"{{{char}}}" for char in "[*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': "''",
    }
)
_WRAPPED_FROM = 30  # characters


def _one_line(text: str) -> str:
    """Without the spaces that align an interval in fixed-width type."""
    return " ".join(text.split()).replace("[ ", "[")


def escape_markdown(text: str) -> str:
    """One line of Markdown that shows `text` as it is.

    Examples
    --------
    >>> print(escape_markdown("a|b <i> p_value"))
    a\\|b \\<i> p_value
    """
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def escape_latex(text: str) -> str:
    """One line of LaTeX that shows `text` as it is.

    Examples
    --------
    >>> print(escape_latex("R&D 5%"))
    R\\&D 5\\%
    """
    return re.sub(r'"(?=\w)', "``", _one_line(text)).translate(_LATEX)


def markdown_table(cells: pd.DataFrame, text_columns: Collection[str]) -> str:
    """A pipe table of strings. Columns that are not text are numbers, and align right."""
    columns = []
    for name, values in cells.items():
        heading, *texts = (escape_markdown(text) for text in [name, *values])
        width = max(4, *map(len, [heading, *texts]))
        pad, rule = (str.ljust, ":") if name in text_columns else (str.rjust, "-:")
        columns.append(
            [pad(heading, width), pad(rule, width, "-"), *(pad(t, width) for t in texts)]
        )
    return "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))


def latex_table(
    cells: pd.DataFrame, text_columns: Collection[str], caption: str = "", notes: Sequence[str] = ()
) -> str:
    """A table of strings, for a document that uses the booktabs and tabularx packages."""
    layout, columns = "", []
    for name, values in cells.items():
        texts = [escape_latex(text) for text in values]
        if name not in text_columns:
            layout += "r"
            texts = [re.sub(r"(?<!e)-", "$-$", t).replace("inf", r"$\infty$") for t in texts]
        elif max(map(len, values), default=0) > _WRAPPED_FROM:
            layout += r">{\raggedright\arraybackslash}X"
            texts = [text.replace(r"\_", r"\_\allowbreak{}") for text in texts]  # species' names
        else:
            layout += "l"
        columns.append([escape_latex(name), *texts])
    header, *rows = (" & ".join(row) + r" \\" for row in zip(*columns, strict=True))
    kind, width = ("tabularx", r"{\linewidth}") if "X" in layout else ("tabular", "")
    lines = [
        r"% Needs \usepackage{booktabs,tabularx}",
        r"\begin{table}",
        r"\centering\footnotesize\setlength{\tabcolsep}{4pt}",
    ]
    lines += [rf"\caption{{{escape_latex(caption)}}}"] * bool(caption)
    lines += [rf"\begin{{{kind}}}{width}{{{layout}}}", r"\toprule", header, r"\midrule", *rows]
    lines += [r"\bottomrule", rf"\end{{{kind}}}"]
    lines += [rf"\par\smallskip\raggedright {escape_latex(' '.join(notes))}"] * bool(notes)
    return "\n".join([*lines, r"\end{table}", ""])


def write_text(text: str, path: str | os.PathLike[str] | None) -> str:
    """Return `text`, having written it atomically to `path` if there is one."""
    if path is not None:
        with atomic_file(path) as temporary:
            temporary.write_bytes(text.encode("utf-8", "replace"))
    return text
