"""Progress bars: on standard error, and only on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

_SHOWING = threading.Lock()


@contextmanager
def progress_bar(title: str | None, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`. With no title, nothing is shown."""
    if not title or not sys.stderr.isatty() or _SHOWING.locked():  # an outer bar has the line
        yield lambda done, note="": None
        return
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
    )
    with (
        _SHOWING,
        Progress(
            *columns, console=Console(stderr=True), transient=True, speed_estimate_period=900
        ) as bar,
    ):
        task = bar.add_task(title, total=total, completed=done, note="")
        yield lambda done, note="": bar.update(task, completed=done, note=note)
