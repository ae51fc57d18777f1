"""Feeds tasks to a back end, and stores what comes back. Only this writes a run's work."""

import logging
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from capsx import registry
from capsx.core.errors import WriteError, describe
from capsx.runner.execute.backend import Backend, Event
from capsx.runner.execute.cross_validation import (
    by_experiment,
    pooled_experiments,
    select_across_folds,
)
from capsx.runner.execute.preparation import TaskQueue
from capsx.runner.execute.score_task import Score
from capsx.runner.execute.scoring import scoring_tasks
from capsx.runner.execute.tasks import OutcomeTask, Task, Train
from capsx.runner.plan.planning import Plan
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, Manifest
from capsx.runner.results.store import Store
from capsx.training.saving import keep_earlier

#: How often a task is started before the deaths of its workers are taken to be its fault.
ATTEMPTS = 3


@dataclass
class _Running:
    queue: TaskQueue
    started: float
    attempt: int = 1


class Scheduler:
    def __init__(
        self,
        plan: Plan,
        queues: list[TaskQueue],
        store: Store,
        backend: Backend,
        environment: dict[str, str],
    ) -> None:
        self._plan, self._queues, self._environment = plan, queues, environment
        self._store, self._backend = store, backend
        self._running: dict[Task, _Running] = {}
        self._log = ProgressLog(queues, scores_cells=bool(plan.metrics))

    def run(self, show_progress: Callable[[int, str], None]) -> Manifest:
        """`show_progress` gets the number of cells done, or else of models, and the present work."""
        self._fill_backend()
        while self._running:
            oldest = next(iter(self._running))
            show_progress(self._count_done(), f"{oldest.kind}: {oldest.title}")
            self._handle(self._backend.next_event())
            self._fill_backend()
            self._log.note_idle(running.queue for running in self._running.values())
        return self.write_manifest()

    def write_manifest(self) -> Manifest:
        experiments = pooled_experiments(self._queues)
        environment = {**self._environment, **self._backend.environment()}
        manifest = self._plan.manifest(experiments, environment)
        self._store.write_manifest(manifest)
        return manifest

    def _fill_backend(self) -> None:
        for queue in self._queues:
            while len(self._running) < self._backend.capacity and not (
                queue.waiting or queue.empty
            ):
                task = self._next_task(queue)
                if task is not None:
                    queue.waiting = queue.progress.needs is not None
                    self._running[task] = _Running(queue, time.perf_counter())
                    self._backend.submit(task)
                elif not queue.waiting:
                    queue.empty = True
                    queue.preparation.unload()

    def _next_task(self, queue: TaskQueue) -> Task | None:
        progress = queue.progress
        try:
            if progress.needs:
                return queue.preparation.task(progress.needs)
            if progress.selection is None:
                return None
            if queue.scoring is None:
                queue.scoring = self._scoring_tasks(queue)
            return next(queue.scoring, None)
        except WriteError:
            raise
        except Exception as error:  # such as an unreadable image; the other experiments go on
            queue.fail(describe(error))
            return None

    def _scoring_tasks(self, queue: TaskQueue) -> Iterator[Task | None]:
        """Store what a report needs of a classified model, and then give all its other tasks.

        It gives None while the queue waits for maps that are to be lent.
        """
        progress, prepared = queue.progress, queue.preparation
        experiment, selection = progress.experiment, progress.selection
        classified = progress.classification
        assert selection and classified and experiment.examples
        self._store.write(experiment.examples, selection.examples.to_bytes())
        if not self._store.record(experiment.answers).tensors:
            self._store.write(experiment.answers, classified.answers.to_bytes())
        if fold := prepared.checkpoint_with_fold():
            self._store.write(*fold)
        self.write_manifest()
        yield from prepared.measuring_tasks()
        for item in self._plan.explainers:
            while self._is_scoring(queue, item.entry.borrows_from):
                queue.waiting = True
                yield None
            yield from scoring_tasks(self._plan, item, experiment, selection, prepared, self._store)

    def _is_scoring(self, queue: TaskQueue, explainer: str) -> bool:
        return any(
            running.queue is queue and isinstance(task, Score) and str(task.explainer) == explainer
            for task, running in self._running.items()
        )

    def _handle(self, event: Event) -> None:
        task, running = event.task, self._running[event.task]
        if event.written is not None:
            file, content = event.written
            if isinstance(task, Train) and file not in task.stored:  # it began anew
                keep_earlier(self._store.folder / file)
            self._store.write(file, content)
            task.stored[file] = content
        elif event.lost and running.attempt < ATTEMPTS:
            running.attempt += 1
            self._backend.submit(task)
        else:
            self._finish(event)

    def _finish(self, event: Event) -> None:
        task, error = event.task, event.error
        running = self._running.pop(task)
        queue, seconds = running.queue, time.perf_counter() - running.started
        queue.waiting = False
        errors = [error] if error else []
        if isinstance(task, OutcomeTask):
            errors = self._record_failures(task, error)
        elif error and event.not_applicable:
            queue.fail(error, NOT_APPLICABLE)
            errors = []
        elif error:
            queue.fail(error)
        else:
            queue.progress = queue.preparation.progress(just_ran=task)
            select_across_folds(self._queues, self._plan.grid)
        self._log.note_task(task, queue, seconds)
        about = {"kind": task.kind, "title": task.title, "seconds": seconds, "errors": errors}
        registry.call_hooks("capsx_task_finished", out=self._store.folder, task=about)

    def _record_failures(self, task: OutcomeTask, crash: str | None) -> list[str]:
        """Store a crash as the outcome of all that it cut short. Returns every failure's reason."""
        keys, reasons = task.outcome_keys(), set()
        for file, record in task.records().items():
            unsettled = [key for key in keys if not record.settled(key)]
            if crash and unsettled:
                record.outcomes |= {key: {"status": FAILED, "reason": crash} for key in unsettled}
                self._store.write(file, record.to_bytes())
            failed = [key for key in keys if record.status(key) == FAILED]
            reasons |= {record.outcomes[key]["reason"] for key in failed}
        return sorted(reasons)

    def _count_done(self) -> int:
        """An experiment's cells are done up to the explainer of its oldest running task."""
        if not self._plan.metrics:
            return sum(queue.done for queue in self._queues)
        labels = [item.entry.label for item in self._plan.explainers]
        explainers_done = {queue: len(labels) if queue.done else 0 for queue in self._queues}
        for task, running in reversed(self._running.items()):
            position = labels.index(str(task.explainer)) if isinstance(task, Score) else 0
            explainers_done[running.queue] = position
        return sum(
            sum(explainers_done[queue] for queue in folds) * len(self._plan.metrics) // len(folds)
            for folds in by_experiment(self._queues)
        )


class ProgressLog:
    """Lines for a log file, which has no bar: when a model is trained, and when its work ends."""

    def __init__(self, queues: list[TaskQueue], scores_cells: bool) -> None:
        self._places = {queue: place for place, queue in enumerate(queues, start=1)}
        self._verb = "scored" if scores_cells else "measured"
        self._begun: dict[TaskQueue, None] = {}

    def note_task(self, task: Task, queue: TaskQueue, seconds: float) -> None:
        self._begun[queue] = None
        if isinstance(task, Train) and not queue.progress.experiment.trouble:
            self._say(queue, f"trained in {seconds:,.0f} s")

    def note_idle(self, busy: Iterable[TaskQueue]) -> None:
        """Give a last line to each model that has no task left."""
        still_busy = set(busy)
        for queue in [queue for queue in self._begun if queue.done and queue not in still_busy]:
            del self._begun[queue]
            experiment = queue.progress.experiment
            if experiment.trouble:
                self._say(queue, "failed" if experiment.status == FAILED else "not applicable")
            elif not experiment.labelled:
                self._say(queue, self._verb)
            else:
                self._say(queue, f"{self._verb}; its accuracy is {experiment.accuracy:.2%}")

    def _say(self, queue: TaskQueue, news: str) -> None:
        if not sys.stderr.isatty():
            place, title = self._places[queue], queue.progress.experiment.title
            logging.getLogger("capsx").info(
                "[%d/%d] %s: %s.", place, len(self._places), title, news
            )
