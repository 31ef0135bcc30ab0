"""Save a long fit's state now and then, so that it can go on after being killed."""

import hashlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from stmjax.io.archive import read_archive, write_archive
from stmjax.pipeline.devices import from_leader

INTERVAL = 30.0
"""Seconds between saves; longer if saving would take over a twentieth of the time."""

_FORMAT: dict[str, Any] = {"kind": "stmjax checkpoint", "version": 1}


class Checkpoint:
    """The latest state of each stage of one fit. Without a path it does nothing."""

    def __init__(self, path: str | os.PathLike[str] | None = None, *identity: Any) -> None:
        self.path = None if path is None else Path(path)
        self.stages: dict[str, list[np.ndarray]] = {}
        if self.path is None:
            return
        digest = hashlib.sha256()
        for part in identity:
            digest.update(part.tobytes() if isinstance(part, np.ndarray) else repr(part).encode())
        self.fingerprint, self.due = digest.hexdigest(), 0.0  # a path that fails does so at once
        found = from_leader(lambda: self._read(Path(path)))  # type: ignore[arg-type]
        if found is None:
            return
        content, arrays = found
        if content["fit"] != self.fingerprint:
            raise ValueError(
                f"The checkpoint {path} is from a fit with other data or settings. Delete it, or "
                "give another path."
            )
        self.stages = {name: arrays[start:stop] for name, start, stop in content["stages"]}

    @staticmethod
    def _read(path: Path) -> Any:
        return read_archive(path, **_FORMAT) if path.exists() else None

    def restore(self, stage: str, like: Any) -> Any:
        """The stage's saved state, a pytree shaped as `like`; or None."""
        leaves = self.stages.get(stage)
        return None if leaves is None else jax.tree.structure(like).unflatten(leaves)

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
