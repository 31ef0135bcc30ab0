"""Write files so that a failure or an interruption leaves what was there before."""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def _scratch(folder: Path) -> Iterator[Path]:
    # Beside the target, because a rename is atomic only within one file system.
    scratch = Path(tempfile.mkdtemp(prefix=".stmjax-", dir=folder))
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _flush(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path, which takes the place of `path` if the block succeeds."""
    target = Path(path).resolve()
    if target.is_dir():
        raise IsADirectoryError(f"{path} is a folder; give the name of a file.")
    if target.exists() and not target.is_file():  # a pipe or a device must not be replaced
        yield target
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with _scratch(target.parent) as scratch:
        yield scratch / target.name
        _flush(scratch / target.name)
        os.replace(scratch / target.name, target)


@contextmanager
def atomic_folder(path: str | os.PathLike[str], outdated: Iterable[str] = ()) -> Iterator[Path]:
    """Yield a temporary folder, whose files all move into `path` if the block succeeds.

    Other files in `path` stay, but for those named in `outdated`. If any move fails, those already
    made are undone.
    """
    target = Path(path)
    if target.exists() and not target.is_dir():
        raise NotADirectoryError(f"{path} is a file; give the name of a folder.")
    is_new = not target.exists()
    target.mkdir(parents=True, exist_ok=True)
    try:
        with _scratch(target) as scratch, _scratch(target) as earlier:
            yield scratch
            _move_all(scratch, target, earlier, outdated)
    finally:
        if is_new and not any(target.iterdir()):
            target.rmdir()


def _move_all(source: Path, target: Path, earlier: Path, outdated: Iterable[str]) -> None:
    names = sorted(file.name for file in source.iterdir())
    for name in names:
        if (target / name).is_dir():
            raise IsADirectoryError(f"{target / name} is a folder, where a result belongs.")
        _flush(source / name)
    moves = [(target / n, earlier / n) for n in {*names, *outdated} if (target / n).is_file()]
    moves += [(source / name, target / name) for name in names]
    try:
        for origin, destination in moves:
            os.replace(origin, destination)
    except BaseException:  # on Windows, for one, a file that is open in Excel cannot be moved
        for origin, destination in reversed(moves):
            if not origin.exists():
                os.replace(destination, origin)
        raise
