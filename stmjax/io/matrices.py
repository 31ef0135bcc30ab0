"""Count files: Matrix Market, SciPy's .npz, 10x Genomics, AnnData and BIOM."""

import json
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import io as scipy_io
from scipy import sparse

from stmjax.io.archive import check_declared_sizes
from stmjax.io.cells import as_text
from stmjax.io.memory import require_memory
from stmjax.io.rows import find_encoding, import_extra, kind_of, open_bytes, read_lines
from stmjax.io.tables import Table

BARE = (".mtx", ".mm", ".npz")
NAMED = (".h5ad", ".h5", ".biom")


@dataclass
class Matrix:
    """Counts as a file holds them. Unless `oriented`, the words may yet prove to be its rows."""

    counts: sparse.csr_array
    row_names: list[str] | None = None
    column_names: list[str] | None = None
    oriented: bool = False
    table: Table | None = None  # the columns that the file itself holds for its rows
    notes: list[str] = field(default_factory=list)

    def turned(self) -> "Matrix":
        """The transpose, known to have documents as rows."""
        notes = [*self.notes, "The file has words as rows, so it was turned."]
        return Matrix(self.counts.T.tocsr(), self.column_names, self.row_names, True, None, notes)


def why_not_counts(values: np.ndarray) -> str | None:
    """What keeps these values from being counts, if anything does."""
    if not np.isfinite(values).all():
        return "missing or infinite values"
    if (values < 0).any():
        return "negative values, so it has been scaled or centred"
    if (values != np.rint(values)).any():
        return "fractions, such as percentages, tf-idf or normalised expression"
    return None


@contextmanager
def _reading(path: Path, form: str) -> Iterator[None]:
    path.stat()
    try:
        yield
    except (
        OSError,
        LookupError,
        OverflowError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
    ) as error:
        raise ValueError(f"{path} is not a readable {form} file: {error}") from error


def _to_rows(matrix: Any, path: Path) -> sparse.csr_array:
    require_memory(8 * sum(matrix.shape), f"The {matrix.shape} matrix that {path} declares")
    counts = sparse.csr_array(matrix)
    counts.check_format()
    return counts


def read_bare(path: Path) -> sparse.csr_array:
    """A matrix without names, from Matrix Market or `scipy.sparse.save_npz`."""
    if kind_of(path) == ".npz":
        with _reading(path, "SciPy sparse"):
            with zipfile.ZipFile(path) as archive:
                check_declared_sizes(archive)
            matrix = sparse.load_npz(path)
            getattr(matrix, "check_format", lambda: None)()
            return _to_rows(matrix, path)
    with _reading(path, "Matrix Market"):
        with open_bytes(path) as file:
            lines = (line for line in file if line.strip() and not line.startswith(b"%"))
            sizes = [int(size) for size in next(lines, b"0 0").split()]
        entries = sizes[2] if len(sizes) > 2 else sizes[0] * sizes[1]
        require_memory(28 * entries, f"The {entries:,} entries that {path} declares")
        return _to_rows(scipy_io.mmread(path, spmatrix=False), path)


def read_names(path: Path, encoding: str | None = None) -> list[str]:
    """One name a line."""
    names = [as_text(line) for line in read_lines(path, find_encoding(path, encoding))]
    return [name for name in names if name]


def _gene_names(ids: Sequence[str], symbols: Sequence[str]) -> list[str]:
    """Symbols, which people can read; with the identifier where one is shared."""
    uses = Counter(symbols)
    return [s if uses[s] == 1 else f"{s} ({i})" for i, s in zip(ids, symbols, strict=True)]


def _from_10x(by_gene: Any, barcodes: list[str], features: list[Sequence[str]]) -> Matrix:
    if by_gene.shape != (len(features), len(barcodes)):
        raise ValueError(
            f"The 10x matrix is {by_gene.shape[0]:,} x {by_gene.shape[1]:,}, but there are "
            f"{len(features):,} features and {len(barcodes):,} barcodes."
        )
    # Antibody and guide counts are on another scale than those of genes.
    kept = [
        at for at, feature in enumerate(features) if list(feature[2:3]) in ([], ["Gene Expression"])
    ]
    kept = kept or list(range(len(features)))
    names = _gene_names([features[at][0] for at in kept], [features[at][:2][-1] for at in kept])
    left_out = len(features) - len(kept)
    notes = [f"Left out {left_out:,} features that are not gene expression."] * bool(left_out)
    return Matrix(sparse.csr_array(by_gene[kept].T), barcodes, names, True, notes=notes)


def find_10x(matrix: Path) -> tuple[Path, Path] | None:
    """The barcodes and features that Cell Ranger wrote beside this matrix, if it did."""
    prefix = matrix.name.partition("matrix.mtx")[0]
    found = [
        [file for file in sorted(matrix.parent.iterdir()) if file.name.removesuffix(".gz") in names]
        for names in ([f"{prefix}barcodes.tsv"], [f"{prefix}features.tsv", f"{prefix}genes.tsv"])
    ]
    return (found[0][0], found[1][0]) if all(found) else None


def read_10x(matrix: Path, barcodes: Path, features: Path) -> Matrix:
    """Cell Ranger's three files."""
    fields: list[Sequence[str]] = [line.split("\t") for line in read_names(features)]
    return _from_10x(read_bare(matrix), read_names(barcodes), fields)


def _strings(dataset: Any) -> list[str]:
    return [as_text(name) for name in dataset[:]]


def _compressed(group: Any, shape: tuple[int, int], path: Path) -> sparse.csr_array:
    parts = [group[name] for name in ("data", "indices", "indptr")]
    require_memory(sum(part.nbytes for part in parts), f"Reading {path}")
    return _to_rows(sparse.csr_array(tuple(part[:] for part in parts), shape=shape), path)


def _read_10x_h5(path: Path) -> Matrix:
    h5py = import_extra("h5py", path)
    with _reading(path, "10x Genomics HDF5"), h5py.File(path) as file:
        barcodes = _strings(file["matrix/barcodes"])
        fields = [
            _strings(file[f"matrix/features/{key}"]) for key in ("id", "name", "feature_type")
        ]
        by_cell = _compressed(file["matrix"], (len(barcodes), len(fields[0])), path)
    return _from_10x(by_cell.T.tocsr(), barcodes, list(zip(*fields, strict=True)))


def _read_biom(path: Path) -> Matrix:
    with path.open("rb") as file:
        is_json = file.read(100).lstrip().startswith(b"{")
    with _reading(path, "BIOM"):
        if is_json:  # version 1
            table = json.loads(path.read_bytes())
            samples, features = ([as_text(x["id"]) for x in table[k]] for k in ("columns", "rows"))
            data = np.array(table["data"], float)
            if table["matrix_type"] == "sparse":
                places = tuple(data[:, :2].astype(int).T)
                data = sparse.coo_array((data[:, 2], places), shape=(len(features), len(samples)))
            return Matrix(_to_rows(data.T, path), samples, features, True)
        with import_extra("h5py", path).File(path) as file:
            samples, features = _strings(file["sample/ids"]), _strings(file["observation/ids"])
            counts = _compressed(file["sample/matrix"], (len(samples), len(features)), path)
            return Matrix(counts, samples, features, True)


def _read_h5ad(path: Path) -> Matrix:
    anndata = import_extra("anndata", path)
    with _reading(path, "AnnData"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about the layout of older files
        data = anndata.read_h5ad(path)
    places = {"X": (data.X, data.var_names)}
    places |= {
        f"layers[{name!r}]": (data.layers[name], data.var_names)
        for name in data.layers
        if "count" in str(name).lower()
    }
    if data.raw is not None:
        places["raw.X"] = (data.raw.X, data.raw.var_names)
    faults = []
    for place, (values, genes) in places.items():
        if values is None:
            continue
        counts = _to_rows(values, path)
        if fault := why_not_counts(counts.data):
            faults.append(f"{place} holds {fault}")
            continue
        cells = data.obs.astype(object).where(data.obs.notna(), None).to_numpy()
        header = [str(name) for name in data.obs.columns]
        table = Table(str(path), header, cells, np.arange(1, len(cells) + 1))
        names = _gene_names([str(at) for at in range(len(genes))], list(genes))
        notes = [f"Took the counts from {place}."] * (place != "X")
        return Matrix(counts, list(data.obs_names), names, True, table, notes)
    raise ValueError(f"{path} holds no raw counts: {'; '.join(faults) or 'it has no matrix'}.")


def read_named(path: Path) -> Matrix:
    """A file that names its own documents and words."""
    return {".h5ad": _read_h5ad, ".h5": _read_10x_h5, ".biom": _read_biom}[kind_of(path)](path)
