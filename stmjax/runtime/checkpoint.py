"""Save a long fit's state now and then, so that it can go on after being killed."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stmjax.io.archive import read_archive, write_archive
from stmjax.runtime.devices import fingerprint, from_leader, is_leader

INTERVAL = 30.0
"""Seconds between saves; longer if saving would take over a twentieth of the time."""

_FORMAT: dict[str, Any] = {"kind": "stmjax checkpoint", "version": 2}
_to_remove: ContextVar[list[Path] | None] = ContextVar("checkpoints", default=None)


@contextmanager
def removing_checkpoints() -> Iterator[None]:
    """Remove the checkpoints that the block used, once it has succeeded.

    Inside another such block, that is left to the outer one, whose work may yet be killed.
    """
    if _to_remove.get() is not None:
        yield
        return
    paths: list[Path] = []
    token = _to_remove.set(paths)
    try:
        yield
    finally:
        _to_remove.reset(token)
    for path in paths:
        path.unlink(missing_ok=True)


class Checkpoint:
    """The latest state of each stage of one fit. Without a path it does nothing."""

    def __init__(self, path: str | os.PathLike[str] | None = None, *identity: Any) -> None:
        self.path = None if path is None else Path(path)
        self.stages: dict[str, list[np.ndarray]] = {}
        if self.path is None:
            return
        self.fingerprint, self.due = fingerprint(*identity), 0.0  # a bad path fails at once
        found = from_leader(lambda: self._read(Path(path)))  # type: ignore[arg-type]
        if is_leader() and (paths := _to_remove.get()) is not None:
            paths.append(self.path)
        if found is None:
            return
        content, arrays, version = found
        if content["fit"] != self.fingerprint or version != _FORMAT["version"]:
            raise ValueError(
                f"The checkpoint {path} is from a fit with other data or settings, or by another "
                "version of stmjax. Delete it, or give another path."
            )
        self.stages = {name: arrays[start:stop] for name, start, stop in content["stages"]}

    @staticmethod
    def _read(path: Path) -> Any:
        return read_archive(path, **_FORMAT) if path.exists() else None

    def restore(self, stage: str, like: Any) -> Any:
        """The stage's saved state, a pytree shaped as `like`; or None."""
        leaves = self.stages.get(stage)
        return None if leaves is None else jax.tree.unflatten(jax.tree.structure(like), leaves)

    def offer(self, stage: str, state: Callable[[], Any], *, now: bool = False) -> None:
        """Save `state()` if it is time. Every process must make the same call."""
        started = time.monotonic()
        if self.path is None or not (now or from_leader(lambda: started >= self.due)):
            return
        self.stages[stage] = [np.asarray(leaf) for leaf in jax.tree.leaves(state())]
        arrays: list[np.ndarray] = []
        places = []
        for name, leaves in self.stages.items():
            places.append([name, len(arrays), len(arrays) + len(leaves)])
            arrays += leaves
        path, content = self.path, {"fit": self.fingerprint, "stages": places}
        from_leader(lambda: write_archive(path, content, arrays, **_FORMAT))
        self.due = started + max(INTERVAL, 20 * (time.monotonic() - started))
