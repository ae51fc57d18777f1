"""Plain lines of progress, for a log file, in which no bar is drawn."""

import logging
import sys
from collections.abc import Iterable

from capsx.runner.execute.queues import TaskQueue
from capsx.runner.execute.tasks import Task, Train
from capsx.runner.results.manifest import FAILED


class ProgressLog:
    """Says when a model is trained, and when its work ends. Work that was stored gets no line."""

    def __init__(self, queues: list[TaskQueue], scores_cells: bool) -> None:
        self._places = {queue: place for place, queue in enumerate(queues, start=1)}
        self._verb = "scored" if scores_cells else "measured"
        self._begun: dict[TaskQueue, None] = {}

    def note_task(self, task: Task, queue: TaskQueue, seconds: float) -> None:
        self._begun[queue] = None
        if isinstance(task, Train) and not queue.progress.subject.trouble:
            self._say(queue, f"trained in {seconds:,.0f} s")

    def note_idle(self, busy: Iterable[TaskQueue]) -> None:
        """Give a last line to each model that has no task left."""
        still_busy = set(busy)
        for queue in [queue for queue in self._begun if queue.done and queue not in still_busy]:
            del self._begun[queue]
            subject = queue.progress.subject
            if subject.trouble:
                self._say(queue, "failed" if subject.status == FAILED else "not applicable")
            else:
                self._say(queue, f"{self._verb}; its accuracy is {subject.accuracy:.2%}")

    def _say(self, queue: TaskQueue, news: str) -> None:
        if not sys.stderr.isatty():
            place, title = self._places[queue], queue.progress.subject.title
            logging.getLogger("capsx").info(
                "[%d/%d] %s: %s.", place, len(self._places), title, news
            )
