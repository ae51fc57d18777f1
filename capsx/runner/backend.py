"""Where tasks run."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from capsx.core.errors import describe
from capsx.runner.tasks import Task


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

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def next_event(self) -> Event:
        """Wait for news of any running task."""


class Local(Backend):
    """One task at a time, in this process."""

    capacity = 1
    _task: Task
    _contents: Iterator[bytes]

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def submit(self, task: Task) -> None:
        self._task, self._contents = task, task.run(self._device)

    def next_event(self) -> Event:
        try:
            return Event(self._task, next(self._contents, None))
        except (Exception, SystemExit) as error:
            return Event(self._task, error=describe(error))
