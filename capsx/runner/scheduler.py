"""Feeds the jobs' tasks to a back end, and stores what comes back. Only this writes the folder."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from capsx import registry
from capsx.core.errors import WriteError, describe
from capsx.runner.backend import Backend, Event
from capsx.runner.job import Job
from capsx.runner.manifest import FAILED, Manifest
from capsx.runner.records import MAPS, Record
from capsx.runner.store import Store
from capsx.runner.tasks import Score, Task

#: How often a task is started before the deaths of its workers are taken to be its fault.
ATTEMPTS = 3


@dataclass
class _Running:
    job: Job
    started: float
    attempt: int = 1


class Scheduler:
    def __init__(self, store: Store, manifest: Manifest, backend: Backend) -> None:
        self.store, self.manifest, self.backend = store, manifest, backend
        self._running: dict[Task, _Running] = {}

    def run(self, jobs: list[Job], update: Callable[[int, str], None]) -> None:
        """`update` gets the number of cells done, and what is being worked on."""
        queues = {job: self._tasks(job) for job in jobs}
        while queues or self._running:
            for job, queue in list(queues.items()):
                while len(self._running) < self.backend.capacity and job in queues:
                    task = next(queue, False)
                    if task is None:
                        break
                    if isinstance(task, Task):
                        self._running[task] = _Running(job, time.perf_counter())
                        self.backend.submit(task)
                    else:
                        del queues[job]
            if self._running:
                task = next(iter(self._running))
                update(self._cells_done(jobs, queues), f"{task.kind}: {task.title}")
                self._handle(self.backend.next_event())

    def _cells_done(self, jobs: list[Job], queues: dict[Job, Iterator[Task | None]]) -> int:
        labels = [entry.label for entry in self.manifest.explainers]
        reached = {job: 0 if job in queues else len(labels) for job in jobs}
        for task, running in reversed(self._running.items()):
            reached[running.job] = (
                labels.index(str(task.explainer)) if isinstance(task, Score) else 0
            )
        return sum(reached.values()) * len(self.manifest.metrics)

    def _tasks(self, job: Job) -> Iterator[Task | None]:
        """A job's tasks, with None while it must wait for one of them."""
        try:
            for task in job.preparation():
                yield task
                while task in self._running:
                    yield None
            if job.subject.examples:
                self.store.write(job.subject.examples, job.examples.to_bytes())
            self.store.write_manifest(self.manifest)
            yield from job.scoring()
        except WriteError:
            raise
        except Exception as error:  # such as an unreadable image; the other jobs go on
            job.subject.trouble = FAILED, describe(error)

    def _handle(self, event: Event) -> None:
        task, running = event.task, self._running[event.task]
        if event.content is not None:
            self.store.write(task.file, event.content)
            task.previous = event.content
            return
        if event.lost and running.attempt < ATTEMPTS:
            running.attempt += 1
            self.backend.submit(task)
            return
        del self._running[task]
        errors = [event.error] if event.error else []
        if isinstance(task, Score):
            errors = self._score_errors(task, event.error)
        elif event.error:
            running.job.subject.trouble = FAILED, event.error
        seconds = time.perf_counter() - running.started
        about = {"kind": task.kind, "title": task.title, "seconds": seconds, "errors": errors}
        registry.call_hooks("capsx_task_finished", out=self.store.folder, task=about)

    def _score_errors(self, task: Score, crash: str | None) -> list[str]:
        record, keys = Record.from_bytes(task.previous), [MAPS, *task.metrics]
        if crash:
            unsettled = (key for key in keys if not record.settled(key))
            record.outcomes |= {key: {"status": FAILED, "reason": crash} for key in unsettled}
            self.store.write(task.file, record.to_bytes())
        return sorted(
            {record.outcomes[key]["reason"] for key in keys if record.status(key) == FAILED}
        )
