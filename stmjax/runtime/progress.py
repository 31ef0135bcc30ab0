"""Progress bars for long fits."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A console holds one live display, so a bar opened inside another, or beside it, stays silent.
_display = threading.Lock()


def is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(
    description: str, total: int | None, enabled: bool | None = None
) -> Iterator[Callable[..., None]]:
    """Show a bar on standard error while the block runs, and yield `advance(n=1)`.

    Any thread may advance it. With `enabled=None` it shows only on a terminal or in a notebook.
    """
    if not (is_watched() if enabled is None else enabled) or not _display.acquire(blocking=False):
        yield lambda n=1: None
        return
    try:
        from rich import progress as bars
        from rich.console import Console

        console = Console(stderr=True)
        with bars.Progress(
            bars.TextColumn("{task.description}", markup=False),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=console,
            transient=console.is_terminal or console.is_jupyter,  # a log keeps the finished bar
            refresh_per_second=4,
            redirect_stdout=False,
        ) as bar:
            task = bar.add_task(description, total=total)
            yield lambda n=1: bar.advance(task, n)
            bar.update(task, total=1, completed=1)  # a fit that converges early is also finished
    finally:
        _display.release()
