"""Where tasks run."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import torch

from capsx.core import Dataset, NotApplicable
from capsx.core.errors import describe
from capsx.registry import Plugin
from capsx.runner.execute.tasks import Task, Written
from capsx.runner.execute.worker import Worker


@dataclass
class Event:
    """New contents for one of a task's files or, with none, the task's end."""

    task: Task
    written: Written | None = None
    error: str | None = None
    #: The worker died, which may not be the task's fault.
    lost: bool = False
    #: The error is no fault: the model cannot be made or run as it was asked for.
    not_applicable: bool = False


class Backend(ABC):
    capacity: int  #: how many tasks it can run at once

    def check(self, plugins: Iterable[Plugin], datasets: list[Dataset]) -> None:  # noqa: B027
        """Refuse, before any work, if a worker lacks a plugin or cannot read the data."""

    def environment(self) -> dict[str, str]:
        """The workers' devices and versions, where they are not this process's."""
        return {}

    @abstractmethod
    def submit(self, task: Task) -> None: ...

    @abstractmethod
    def next_event(self) -> Event:
        """Wait until any running task gives new contents, or ends."""


class Local(Backend):
    """One task at a time, in this process."""

    capacity = 1
    _task: Task
    _contents: Iterator[Written]

    def __init__(self, device: torch.device) -> None:
        self._worker = Worker(device)

    def __str__(self) -> str:
        return "local"

    def submit(self, task: Task) -> None:
        self._task, self._contents = task, task.run(self._worker)

    def next_event(self) -> Event:
        try:
            return Event(self._task, next(self._contents, None))
        except NotApplicable as error:
            return Event(self._task, error=describe(error), not_applicable=True)
        except (Exception, SystemExit) as error:
            return Event(self._task, error=describe(error))
