"""The rows of a table file, as lists of cells, whatever its format."""

import bz2
import csv
import gzip
import io
import json
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import IO, Any

import charset_normalizer

Row = tuple[int, list[Any]]  # its number as a spreadsheet or an editor shows it, and its cells

EXCEL = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# Left to choose among all its code pages, the detector mistakes Windows-1252 for its neighbours.
ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE_BYTES = 1 << 25


@dataclass(frozen=True)
class FileOptions:
    """What settles a file that could be read in two ways."""

    encoding: str | None = None
    decimal: str | None = None
    sheet: str | None = None
    unquoted: bool = False


@dataclass
class Sheet:
    """One stream of rows. A workbook has several."""

    rows: Iterator[Row]
    name: str = ""
    separator: str = ""
    has_records: bool = False  # the format names the columns itself, and has no decoration
    notes: list[str] = field(default_factory=list)


def kind_of(path: Path) -> str:
    """The file's extension in lower case, looking past compression."""
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _OPENERS else suffix


def import_extra(module: str, path: Path) -> Any:
    """Import a reader that only the `formats` extra installs."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"Reading {path.name} needs {module.partition('.')[0]}. Install it, or stmjax[formats]."
        ) from error


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that may be compressed."""
    try:
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
    except (EOFError, gzip.BadGzipFile, lzma.LZMAError, zlib.error) as error:
        raise ValueError(f"{path} is cut off or damaged: {error}.") from error


def find_encoding(path: Path, encoding: str | None) -> str:
    """The encoding that the user named, or else the detector's."""
    if encoding is None:
        with open_bytes(path) as file:
            sample = file.read(_SAMPLE_BYTES)
        if len(sample) == _SAMPLE_BYTES:  # end on a whole character, in UTF-8 and UTF-16 alike
            sample = sample[: sample.rfind(b"\n")]
        match = charset_normalizer.from_bytes(sample, cp_isolation=ENCODINGS).best()
        if match is None:
            raise ValueError(
                f"{path} is not text in UTF-8, UTF-16 or Windows-1252. If it is text, name its "
                "encoding with --encoding."
            )
        encoding = match.encoding
    return "utf-8-sig" if encoding.lower() in ("utf_8", "utf-8", "utf8") else encoding


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    """The lines of a text file, each ending in a plain newline."""
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding) as text:
            for line in text:
                yield line.replace("\0", "")
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path} cannot be read as {encoding}: {error}. See --encoding."
        ) from error


def _delimited(path: Path, options: FileOptions) -> Sheet:
    from clevercsv import Sniffer

    encoding = find_encoding(path, options.encoding)
    lines, head, size = read_lines(path, encoding), [], 0
    for line in lines:
        head.append(line)
        if (size := size + len(line)) > 20_000 and len(head) > 3:
            break
    dialect = Sniffer().sniff("".join(head), delimiters=[",", ";", "\t", "|"])
    separator = (dialect and dialect.delimiter) or ("\t" if kind_of(path) == ".tsv" else ",")

    def rows() -> Iterator[Row]:
        csv.field_size_limit(2**31 - 1)
        reader = csv.reader(
            chain(head, lines),
            delimiter=separator,
            quoting=csv.QUOTE_NONE if options.unquoted else csv.QUOTE_MINIMAL,
            skipinitialspace=True,
            strict=True,  # or a stray quotation mark would swallow the rows after it
        )
        line = 0
        try:
            for number, cells in enumerate(reader, 1):
                yield number, cells
                line = reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{path}, line {line + 1}: a quotation mark opens a field and does not close it "
                f"({error}). The file may be cut off; if its quotation marks are just text, pass "
                "--unquoted."
            ) from error

    guessed = encoding == "cp1252" and options.encoding is None
    notes = [f"Read {path.name} as Windows-1252; if words look garbled, see --encoding."] * guessed
    return Sheet(rows(), separator=separator, notes=notes)


def _json_records(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    lines = read_lines(path, encoding)
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        is_array = number == 1 and line.lstrip().startswith("[")
        try:
            value = json.loads("".join([line, *lines]) if is_array else line)
        except json.JSONDecodeError as error:
            at = error.lineno if is_array else number
            raise ValueError(f"{path}, line {at} is not valid JSON: {error.msg}.") from error
        for at, record in enumerate(value, 1) if is_array else [(number, value)]:
            if not isinstance(record, dict):
                raise ValueError(f"{path}, record {at} is not a JSON object.")
            yield at, record


def _json_rows(path: Path, options: FileOptions) -> Iterator[Row]:
    encoding = find_encoding(path, options.encoding)
    # Two passes, as a key may first appear in the last record.
    keys = list({key: None for _, record in _json_records(path, encoding) for key in record})
    yield 0, keys
    for number, record in _json_records(path, encoding):
        yield number, [record.get(key) for key in keys]


def _parquet_rows(path: Path) -> Iterator[Row]:
    parquet, arrow = import_extra("pyarrow.parquet", path), import_extra("pyarrow", path)
    try:
        with parquet.ParquetFile(path) as file:
            yield 0, file.schema_arrow.names
            rows = chain.from_iterable(
                zip(*(column.to_pylist() for column in batch.columns), strict=True)
                for batch in file.iter_batches(batch_size=2048)
            )
            yield from enumerate(map(list, rows), 1)
    except arrow.ArrowException as error:
        raise ValueError(f"{path} is not a readable Parquet file: {error}") from error


def _workbook(path: Path, options: FileOptions) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        names = [name for name in book.sheet_names if options.sheet in (None, name)]
        grids = [
            book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in names
        ]
    except CalamineError as error:
        raise ValueError(f"{path} is not a readable workbook: {error}.") from error
    if not names:
        raise ValueError(f"{path} has no sheet {options.sheet!r}, only {book.sheet_names}.")
    return [Sheet(enumerate(grid, 1), name) for name, grid in zip(names, grids, strict=True)]


def open_sheets(path: Path, options: FileOptions) -> list[Sheet]:
    """Open a table by its extension. Any unknown one is taken for delimited text."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is a folder or a pipe, where a file is needed.")
    if not path.stat().st_size:
        raise ValueError(f"{path} is empty.")
    kind = kind_of(path)
    if kind in EXCEL:
        return _workbook(path, options)
    if kind in (".parquet", ".pq"):
        return [Sheet(_parquet_rows(path), has_records=True)]
    if kind in (".jsonl", ".ndjson", ".json"):
        return [Sheet(_json_rows(path, options), has_records=True)]
    return [_delimited(path, options)]
