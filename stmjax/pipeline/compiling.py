"""Compile with settings that suit short fits, and keep only the programs in recent use."""

from collections.abc import Callable, Hashable
from functools import cache, lru_cache, partial, wraps
from threading import Lock
from typing import Any

import jax

from stmjax.pipeline.packing import on_cpu

_CPU_OPTIONS: dict[str, Any] = {
    # XLA's older CPU code generator compiles our loops in half the time, and they run no slower.
    "xla_cpu_use_fusion_emitters": False,
    # Level 3 unrolls the copy of a gathered row into scalar moves: twice as slow at 50 topics.
    "xla_backend_optimization_level": 2,
}
# A program takes up to some hundreds of memory maps. Linux allows a process 65,530, and XLA crashes
# at that limit, which a search over settings would reach after about seventy fits.
_MOST_PROGRAMS = 160
_choosing = Lock()


@cache
def _cpu_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases
        return {}
    return _CPU_OPTIONS


@lru_cache(_MOST_PROGRAMS)
def _program(
    function: Callable[..., Any], quick: bool, static: tuple[str, ...] | str, _shapes: Hashable
) -> Callable[..., Any]:
    # JAX frees a program with the function that it was traced from, so each gets its own.
    own = wraps(function)(lambda *args, **kwargs: function(*args, **kwargs))
    return jax.jit(own, static_argnames=static, compiler_options=_cpu_options() if quick else None)


def host_jit(
    function: Callable[..., Any], *, quick: bool, static_argnames: tuple[str, ...] | str = ()
) -> Callable[..., Any]:
    """`jax.jit` for a function that the host calls; it cannot be called under another `jit`."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, structure = jax.tree.flatten((args, kwargs))
        shapes = structure, *(getattr(leaf, "shape", ()) for leaf in leaves)
        with _choosing:  # or two threads would each compile the program
            program = _program(function, quick and on_cpu(), static_argnames, shapes)
        return program(*args, **kwargs)

    return call


quick_jit = partial(host_jit, quick=True)
