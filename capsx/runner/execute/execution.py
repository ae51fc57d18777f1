"""From a plan to the manifest of its run."""

import itertools
import logging

from capsx import registry
from capsx.runner.execute.backend import Backend
from capsx.runner.execute.cross_validation import pooled_experiments, select_across_folds
from capsx.runner.execute.preparation import Preparation, TaskQueue
from capsx.runner.execute.scheduler import Scheduler
from capsx.runner.execute.stored_models import StoredModels
from capsx.runner.plan.planning import Plan
from capsx.runner.results.cells import cell_names
from capsx.runner.results.manifest import Manifest
from capsx.runner.results.store import Store
from capsx.runtime.progress import progress_bar, tracked

#: Stored models wait for their turn in memory up to this size in all. Any more are read again.
MAX_WAITING_BYTES = 2**30


def preview(plan: Plan, store: Store, environment: dict[str, str]) -> Manifest:
    """The run as its stored work leaves it, with nothing computed or written."""
    return plan.manifest(pooled_experiments(_queues(plan, store)), environment)


def execute(plan: Plan, store: Store, backend: Backend, environment: dict[str, str]) -> Manifest:
    """Do the work that is missing. The caller holds the store's lock."""
    backend.check(plan.plugins(), plan.datasets())
    environment = {**environment, "back end": str(backend)}
    scheduler = Scheduler(plan, _queues(plan, store), store, backend, environment)
    manifest = scheduler.write_manifest()
    for experiment in manifest.subjects:
        if experiment.why_retrained:  # said now, while the user can still stop the run
            logging.getLogger("capsx").warning(experiment.retraining_note)
    combinations = itertools.product(manifest.subjects, manifest.explainers, manifest.metrics)
    cells = [cell_names(*combination) for combination in combinations]
    registry.call_hooks("capsx_run_started", out=store.folder, cells=cells)
    counted = ("Cells", len(cells)) if cells else ("Models", len(plan.experiments))
    with progress_bar(*counted) as show_progress:
        return scheduler.run(show_progress)


def _queues(plan: Plan, store: Store) -> list[TaskQueue]:
    """Every experiment is looked at first, so that run.json never forgets an earlier run's work."""
    stored_models = StoredModels(plan, store)
    queues, waiting_bytes = [], 0
    for planned in tracked(plan.experiments, "Looking at stored work"):
        preparation = Preparation(plan, planned, store, stored_models)
        queues.append(TaskQueue(preparation, preparation.progress()))
        waiting_bytes += preparation.loaded_bytes
        if waiting_bytes > MAX_WAITING_BYTES:
            preparation.unload()
    select_across_folds(queues, plan.grid)
    return queues
