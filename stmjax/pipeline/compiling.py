"""Compile with settings that suit short fits, where compiling takes longer than running."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

from stmjax.pipeline.packing import on_cpu

_CPU_OPTIONS: dict[str, Any] = {
    # XLA's older CPU code generator compiles our loops in half the time, and they run no slower.
    "xla_cpu_use_fusion_emitters": False,
    # Level 3 unrolls the copy of a gathered row into scalar moves: twice as slow at 50 topics.
    "xla_backend_optimization_level": 2,
}


@cache
def _cpu_options() -> dict[str, Any]:
    try:
        jax.jit(lambda: None).lower().compile(_CPU_OPTIONS)
    except jax.errors.JaxRuntimeError:  # XLA's options come and go between releases
        return {}
    return _CPU_OPTIONS


def quick_jit(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """`jax.jit` for a function that the host calls; it cannot be called under another `jit`."""

    @cache
    def compiled(cpu: bool) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=_cpu_options() if cpu else None, **settings)

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return compiled(on_cpu())(*args, **kwargs)

    return call
