"""A benchmark from its grid to its results."""

import itertools
from collections.abc import Collection

import torch

from capsx import registry
from capsx.core import Dataset
from capsx.core.errors import unknown_name
from capsx.runner.backend import Backend
from capsx.runner.cells import cell_names
from capsx.runner.entries import plan_explainers, plan_metrics
from capsx.runner.environment import environment
from capsx.runner.grid import Grid
from capsx.runner.job import Job
from capsx.runner.manifest import Manifest
from capsx.runner.results import Results
from capsx.runner.scheduler import Scheduler
from capsx.runner.store import Store
from capsx.runner.subjects import plan_subjects
from capsx.runtime.progress import progress_bar


class Run:
    """Making one checks the whole grid, and writes nothing."""

    def __init__(
        self, grid: Grid, store: Store, device: torch.device, redo: Collection[str], dry_run: bool
    ) -> None:
        explainers, metrics = plan_explainers(grid), plan_metrics(grid)
        pairings = plan_subjects(grid, dry_run)
        subjects = [pairing.subject for pairing in pairings]
        labels = [item.entry.label for item in (*explainers, *metrics)]
        labels += [
            name for s in subjects for name in (s.model, s.architecture, s.router, s.dataset)
        ]
        known = sorted({*labels, *(label.partition(":")[0] for label in labels)} - {""})
        for name in redo:
            if name not in known:
                raise unknown_name("name to recompute", name, known)
        settings = {
            "images per cell": grid.images_per_cell,
            "split": grid.split,
            "seed": grid.seed,
            "batch size": grid.batch_size,
            **({"preset": grid.preset} if grid.preset else {}),
            **{f"training {key}": value for key, value in grid.train.items()},
        }
        rows, columns = ([item.entry for item in axis] for axis in (explainers, metrics))
        self.manifest = Manifest(settings, environment(device), rows, columns, subjects)
        self.store = store
        self.jobs = [
            Job(pairing, grid, explainers, metrics, store, set(redo)) for pairing in pairings
        ]

    def preview(self) -> Results:
        """The cells as they stand, with nothing computed."""
        for job in self.jobs:
            job.look()
        return Results(self.store, self.manifest)

    def execute(self, backend: Backend) -> Results:
        """Do what is missing. The caller holds the store's lock."""
        manifest = self.manifest
        axes = itertools.product(manifest.subjects, manifest.explainers, manifest.metrics)
        cells = [cell_names(*cell) for cell in axes]
        backend.check(self._plugins(), self._datasets())
        manifest.environment["back end"] = str(backend)
        for job in self.jobs:  # so that run.json keeps pointing at what earlier runs finished
            job.look()
        self.store.write_manifest(manifest)
        registry.call_hooks("capsx_run_started", out=self.store.folder, cells=cells)
        with progress_bar("Cells", len(cells)) as update:
            Scheduler(self.store, manifest, backend).run(self.jobs, update)
        self.store.write_manifest(manifest)
        return Results(self.store, manifest)

    def _plugins(self) -> list[registry.Plugin]:
        first, subjects = self.jobs[0], self.manifest.subjects
        names = {
            "explainer": {item.spec.name for item in first.explainers},
            "metric": {item.spec.name for item in first.metrics},
            "architecture": {subject.architecture.partition(":")[0] for subject in subjects},
            "router": {subject.router.partition(":")[0] for subject in subjects},
        }
        return [p for kind, used in names.items() for p in registry.plugins(kind) if p.name in used]

    def _datasets(self) -> list[Dataset]:
        pairings = [job.pairing for job in self.jobs]
        found = [pairing.source.scored for pairing in pairings]
        found += [pairing.source.for_training[0] for pairing in pairings if pairing.training]
        return list({id(data): data for data in found if data is not None}.values())
