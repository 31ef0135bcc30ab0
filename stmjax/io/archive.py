"""A versioned archive of arrays and JSON, read without pickle."""

import json
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from stmjax.io.atomic import atomic_file
from stmjax.io.memory import format_size, require_memory

MANIFEST = "manifest.json"


def write_archive(
    path: str | os.PathLike[str],
    content: Any,
    arrays: Sequence[np.ndarray],
    *,
    kind: str,
    version: int,
) -> None:
    """Atomically write a ZIP file of `content` as JSON and of `arrays` as .npy files."""
    manifest = {"format": kind, "version": version, "n_arrays": len(arrays), "content": content}
    with atomic_file(path) as temporary, zipfile.ZipFile(temporary, "w") as archive:
        # A bare ZipInfo has a fixed date, so the same content gives the same bytes.
        text = json.dumps(manifest, allow_nan=False)
        archive.writestr(zipfile.ZipInfo(MANIFEST), text, zipfile.ZIP_DEFLATED)
        for number, array in enumerate(arrays):
            with archive.open(f"arrays/{number}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, version=(1, 0), allow_pickle=False)


def check_declared_sizes(archive: zipfile.ZipFile) -> None:
    """Refuse an archive whose .npy files claim more than they hold, or than memory holds."""
    path, entries = archive.filename, archive.infolist()
    require_memory(sum(entry.file_size for entry in entries), f"Opening {path}")
    for entry in entries:
        if entry.filename.endswith(".npy"):
            with archive.open(entry) as file:
                major, _ = np.lib.format.read_magic(file)
                read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
                shape, _, dtype = read_header(file)
            needed = math.prod(shape) * dtype.itemsize
            if needed > entry.file_size:
                raise ValueError(
                    f"it declares an array of shape {shape}, which would need "
                    f"{format_size(needed)}, but holds {format_size(entry.file_size)} for it"
                )


def read_archive(
    path: str | os.PathLike[str], *, kind: str, version: int
) -> tuple[Any, list[np.ndarray], int]:
    """A file's content, arrays and version. Refuses a cut-off, damaged, foreign or newer one."""
    with open(path, "rb") as file:
        start = file.read(30 + len(MANIFEST))
    foreign = f"{path} is not a {kind} file."
    if not zipfile.is_zipfile(path):
        # The manifest comes first, so its name tells one of ours even if the end is missing.
        if b"PK".startswith(start[:2]) and MANIFEST.encode().startswith(start[30:]):
            raise ValueError(f"{path} is cut off: its end is missing. Copy or save it again.")
        raise ValueError(foreign)
    try:
        with zipfile.ZipFile(path) as archive:
            check_declared_sizes(archive)
            manifest = json.loads(archive.read(MANIFEST)) if MANIFEST in archive.namelist() else {}
            is_ours = isinstance(manifest, dict) and manifest.get("format") == kind
            if is_ours and manifest["version"] <= version:
                arrays = [_read_array(archive, number) for number in range(manifest["n_arrays"])]
                return manifest["content"], arrays, manifest["version"]
    except (
        zipfile.BadZipFile,
        zlib.error,
        EOFError,
        KeyError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
    ) as error:
        raise ValueError(f"{path} is damaged: {error}.") from error
    if not is_ours:
        raise ValueError(foreign)
    raise ValueError(
        f"{path} has format version {manifest['version']}, and this stmjax reads up to version "
        f"{version}. Upgrade stmjax."
    )


def _read_array(archive: zipfile.ZipFile, number: int) -> np.ndarray:
    with archive.open(f"arrays/{number}.npy") as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        if file.read(1):  # the checksum is tested only at the entry's end
            raise ValueError(f"array {number} is longer than it declares")
    return array
