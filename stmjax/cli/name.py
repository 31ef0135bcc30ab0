"""`stmjax name`: the user's own names for topics, in every file of a folder of results."""

import csv
import io
from pathlib import Path
from typing import Annotated

import typer

from stmjax.cli.console import say


def _read_names(pairs: list[str]) -> dict[int | str, str]:
    names: dict[int | str, str] = {}
    for pair in pairs:
        topic, equals, name = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ValueError(
                f'Write TOPIC=NAME, such as topic0=praise or 3="bad acting", not {pair!r}.'
            )
        names[int(topic) if topic.isdecimal() else topic] = name
    return names


def _rename_columns(old: Path, new: Path, names: list[str]) -> None:
    """Copy documents.csv with other headings for its last columns, the proportions."""
    import pandas as pd

    from stmjax.io.export import format_csv
    from stmjax.io.typeset import write_text

    lines = io.StringIO(old.read_bytes().decode("utf-8-sig", "replace"), newline="")
    kept = next(csv.reader(lines), [])[: -len(names)]
    if "tokens" not in kept[-1:]:
        raise ValueError(f"{old} is not as stmjax wrote it. Move it away, or fit again.")
    for name in set(names) & set(kept):
        raise ValueError(f"{name!r} already heads a column of {old}. Choose another name.")
    text = format_csv(pd.DataFrame(columns=[*kept, *names])) + lines.read()
    write_text(text if text.isascii() else "\ufeff" + text, new)


def name(
    results: Annotated[Path, typer.Argument(help="A folder of results from stmjax fit.")],
    names: Annotated[list[str], typer.Argument(help="TOPIC=NAME, for any of the topics.")],
) -> None:
    """Name topics, in the tables, the report and the model. Nothing is fitted again.

    Example: stmjax name results topic0=praise topic3="bad acting"
    """
    from stmjax.cli.writing import REPORT_FILE, write_tables
    from stmjax.estimators.saving import load
    from stmjax.estimators.topic_model import BaseTopicModel
    from stmjax.io.atomic import atomic_folder
    from stmjax.report.page import read_record, rewrite_report

    given = _read_names(names)
    if not results.is_dir():
        raise ValueError(f"{results} is no folder. Give the one that stmjax fit wrote.")
    model = load(results)
    if not isinstance(model, BaseTopicModel):
        raise ValueError(f"A {type(model).__name__} has no topics to name.")
    model.name_topics(given)
    with atomic_folder(results) as folder:
        if (documents := results / "documents.csv").exists():
            _rename_columns(documents, folder / documents.name, model.topic_names_)
        if (results / REPORT_FILE).exists():
            rewrite_report(model, folder / REPORT_FILE, read_record(results / REPORT_FILE))
        summary = write_tables(folder, model)
        files = sorted(file.name for file in folder.iterdir())
    say(f"{summary}\n\nRewrote {results}/: {', '.join(files)}")
