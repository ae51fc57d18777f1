"""Where tasks run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from capsx.core import Dataset
from capsx.core.errors import describe
from capsx.registry import Plugin
from capsx.runner.execute.tasks import Task


@dataclass
class Event:
    """New contents for a task's file or, with none, the task's end."""

    task: Task
    content: bytes | None = None
    error: str | None = None
    #: The worker died, which may not be the task's fault.
    lost: bool = False


class Backend(ABC):
    capacity: int  #: how many tasks it can run at once

    def check(self, plugins: Iterable[Plugin], datasets: list[Dataset]) -> None:  # noqa: B027
        """Refuse, before any work, if a worker lacks a plugin or cannot read the data."""

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def next_event(self) -> Event:
        """Wait until any running task gives new contents, or ends."""


class Local(Backend):
    """One task at a time, in this process."""

    capacity = 1
    _task: Task
    _contents: Iterator[bytes]

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __str__(self) -> str:
        return "local"

    def submit(self, task: Task) -> None:
        self._task, self._contents = task, task.run(self._device)

    def next_event(self) -> Event:
        try:
            return Event(self._task, next(self._contents, None))
        except (Exception, SystemExit) as error:
            return Event(self._task, error=describe(error))
