"""Draws of the covariates, made ready for the device once for all the responses that share rows."""

from threading import Lock

import jax
import numpy as np

from stmjax.kernels.regression.defaults import draw_stride
from stmjax.pipeline.regression.sample import Sample


class Draws:
    """Draws of shape (draws, documents, topics), or covariates taken as known.

    `offset` is what was added to the proportions before their logarithm was taken.
    """

    def __init__(self, values: np.ndarray, offset: float) -> None:
        self.offset = offset
        self.values = np.reshape(values, (-1, *np.shape(values)[-2:]))
        self._last: tuple[object, tuple[jax.Array, np.ndarray]] | None = None
        self._lock = Lock()

    def select(self, sample: Sample) -> tuple[jax.Array, np.ndarray]:
        """The sample's rows, padded and on the device; and their mean over draws."""
        stride = draw_stride(sample.family, len(self.values), *sample.outputs.shape)
        key = stride, sample.rows.tobytes()
        with self._lock:
            if self._last is None or self._last[0] != key:
                chosen = self.values[::stride]
                if len(sample.rows) < chosen.shape[1]:
                    chosen = chosen[:, sample.rows]
                with jax.enable_x64():
                    padded = jax.device_put(np.asarray(sample.pad(chosen, 1), np.float64))
                self._last = key, (padded, chosen.mean(0, dtype=np.float64))
            return self._last[1]
