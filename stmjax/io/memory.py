"""Refuse a job that cannot fit in memory before it starts, and hand back what one has freed."""

import ctypes
import platform

import psutil


def format_size(n_bytes: float) -> str:
    """Write a number of bytes for a reader."""
    for unit in ("bytes", "kB", "MB", "GB"):
        if n_bytes < 1000:
            return f"{n_bytes:.3g} {unit}"
        n_bytes /= 1000
    return f"{n_bytes:,.1f} TB"


def release_memory() -> None:
    """Return freed memory to the system. glibc would keep what other threads freed."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def require_memory(n_bytes: float, job: str, remedy: str = "") -> None:
    """Raise a MemoryError that gives the size, if `job` needs more than this machine has."""
    total = psutil.virtual_memory().total
    if n_bytes > total:
        raise MemoryError(
            f"{job} would need {format_size(n_bytes)} of memory, and this machine has "
            f"{format_size(total)}. {remedy}".rstrip()
        )
