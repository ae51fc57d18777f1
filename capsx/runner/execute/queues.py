"""The work that one model has left."""

from collections.abc import Iterator
from dataclasses import dataclass

from capsx.runner.execute.preparation import Preparation, Progress
from capsx.runner.execute.tasks import Task
from capsx.runner.results.manifest import FAILED


@dataclass(eq=False)
class TaskQueue:
    """The tasks of one subject, or of one of its folds."""

    preparation: Preparation
    progress: Progress
    #: Its model is being trained, or its images classified.
    waiting: bool = False
    scoring: Iterator[Task] | None = None
    empty: bool = False

    @property
    def done(self) -> bool:
        """A fold's queue is also empty while it waits for the other folds to be classified."""
        return self.empty and bool(self.progress.selection or self.progress.subject.trouble)

    def fail(self, reason: str, status: str = FAILED) -> None:
        self.progress = Progress(self.progress.subject.stopped(status, reason))
