"""Run compiled functions on every core.

XLA runs a loop over small tiles on one core, but releases the interpreter's lock while it does, so
Python threads that each take a block of the data scale with the cores.
"""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import jax
from joblib import cpu_count

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Apply `function` to each item, one thread a core, and return the finished results in order."""
    # JAX's settings are local to a thread.
    x64, device = jax.enable_x64.value, jax.default_device.value

    def finish(item: Item) -> Result:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(item))

    with ThreadPoolExecutor(cpu_count()) as pool:
        return list(pool.map(finish, items))
