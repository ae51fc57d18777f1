"""Progress bars: on standard error, and only on a terminal. A step within a step gets its own line."""

import sys
import threading
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, TypeVar

from rich.console import Console, RenderableType
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

if TYPE_CHECKING:
    from torch import Tensor

    from capsx.core.dataset import Dataset

T = TypeVar("T")

#: A step is shown once it has run this long, so that quick ones do not flicker.
QUIET_SECONDS = 0.5


class _Bars(Progress):
    def __init__(self) -> None:
        super().__init__(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=24),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            TextColumn("{task.fields[note]}", markup=False),
            console=Console(stderr=True, soft_wrap=True),  # printed lines stay whole
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
            redirect_stdout=sys.stdout.isatty(),  # or a pipe would lose what is printed meanwhile
        )

    def refresh(self) -> None:
        """Only the timer draws, so that a bar adds next to nothing to a step that is timed."""

    def get_renderables(self) -> Iterable[RenderableType]:
        slow = [task for task in self.tasks if (task.elapsed or 0) >= QUIET_SECONDS]
        yield self.make_tasks_table(slow) if slow else ""  # given nothing, rich 13 leaves a line


_lock = threading.RLock()
_showing: list[_Bars] = []


@contextmanager
def progress_bar(title: str | None, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yields `update(done, note="")`. With no title, nothing is shown."""
    # While a bar shows, standard error is rich's stand-in, which rich 13 takes for no terminal.
    if not (title and (_showing or (sys.stderr.isatty() and Console(stderr=True).is_interactive))):
        yield lambda done, note="": None
        return
    with _lock:
        if not _showing:
            _showing.append(_Bars())
            _showing[0].start()
        (bars,) = _showing
        task = bars.add_task(title, total=total, completed=done, note="")
    try:
        bars.advance(task, 0)  # so that the first step already gives the time that is left
        yield lambda done, note="": bars.update(task, completed=done, note=note)
    finally:
        with _lock:
            bars.remove_task(task)
            if not bars.tasks:
                _showing.pop().stop()


def tracked(items: Collection[T], title: str) -> Iterator[T]:
    """The items for a `for` loop. On a terminal, a slow loop gets a bar with the time that is left.

    Examples:
        >>> sum(step for step in tracked(range(4), "Adding"))
        6
    """
    with progress_bar(title if len(items) > 1 else None, len(items)) as update:
        for done, item in enumerate(items, start=1):
            yield item
            update(done)


def tracked_batches(data: "Dataset", size: int, title: str) -> Iterator[tuple["Tensor", "Tensor"]]:
    """`data.batches(size)`, with a bar that counts images."""
    with progress_bar(title, len(data)) as update:
        for number, batch in enumerate(data.batches(size), start=1):
            yield batch
            update(min(number * size, len(data)))
