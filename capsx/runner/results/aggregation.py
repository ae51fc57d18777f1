"""Everything that a run folder holds, gathered for a report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.runner.results.cells import Cell, Comparison, compare, gather, merit
from capsx.runner.results.manifest import FAILED, OK, PENDING, Entry, Manifest, Subject, score_file
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.statistics import Estimate, across_seeds
from capsx.runner.results.store import Store
from capsx.training.accuracy import chance_warning

RESULT_COLUMNS = (
    *("dataset", "model", "explainer", "metric", "protocol", "status", "n", "mean"),
    *("ci_low", "ci_high", "best_control", "difference", "difference_low", "difference_high"),
    *("verdict", "degenerate", "seconds_per_image", "architecture", "router", "seed", "reason"),
)


@dataclass
class Gallery:
    images: Tensor
    labels: Tensor
    targets: Tensor
    raw: list[tuple[Entry, Tensor]]


class Results:
    """What `capsx.benchmark` returns. `rows` and `models` are results.csv and models.csv."""

    def __init__(self, store: Store, manifest: Manifest) -> None:
        self._store, self.manifest, self.out = store, manifest, store.folder
        self.cells: list[Cell] = []
        self._by_metric: dict[tuple[int, str], list[Cell]] = defaultdict(list)
        notes = [
            chance_warning(s.accuracy, len(s.classes), s.top_k, f"{s.model} on {s.dataset}")
            for s in manifest.subjects
            if s.accuracy is not None
        ]
        for subject in manifest.subjects:
            for explainer in manifest.explainers:
                records = [self._without_maps(shard, explainer) for shard in subject.shards]
                for metric in manifest.metrics:
                    self.cells.append(gather(subject, explainer, metric, records))
                    self._by_metric[id(subject), metric.key].append(self.cells[-1])
                keys = [MAPS, *(metric.key for metric in manifest.metrics)]
                outcomes = (record.outcomes.get(key, {}) for record in records for key in keys)
                notes += {note for outcome in outcomes for note in outcome.get("warnings", ())}
        self.warnings = list(dict.fromkeys(filter(None, notes)))

    def _without_maps(self, shard: str, explainer: Entry) -> Record:
        record = self._store.record(score_file(shard, explainer))
        record.tensors.pop("raw", None)
        return record

    def with_status(self, status: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == status]

    @property
    def failed(self) -> list[Cell]:
        return self.with_status(FAILED)

    def column(self, subject: Subject, metric: Entry) -> list[Cell]:
        """Every explainer's cell for one model and metric."""
        return self._by_metric[id(subject), metric.key]

    def ranked(self, subject: Subject, metric: Entry) -> list[Cell]:
        """A column, best first."""
        return sorted(self.column(subject, metric), key=merit, reverse=True)

    def density(self, subject: Subject, beside: Entry) -> list[Cell]:
        """The density column under the same protocol; empty if the run has none."""
        wanted = ("density", beside.protocol)
        metrics = (m for m in self.manifest.metrics if (m.label, m.protocol) == wanted)
        return next((self.column(subject, metric) for metric in metrics), [])

    @cached_property
    def against_controls(self) -> dict[Cell, Comparison]:
        """Each explainer beside the best control on the same images."""
        found: dict[Cell, Comparison | None] = {}
        for cells in self._by_metric.values():
            best = max((cell for cell in cells if cell.explainer.control), key=merit, default=None)
            found |= {c: compare(c, best) for c in cells if best and not c.explainer.control}
        return {cell: comparison for cell, comparison in found.items() if comparison}

    def against(self, explainer: str) -> dict[Cell, Comparison]:
        """Each explainer beside the named one."""
        place = self.manifest.explainers.index(self.manifest.explainer_named(explainer))
        found = {c: compare(c, cells[place]) for cells in self._by_metric.values() for c in cells}
        return {cell: comparison for cell, comparison in found.items() if comparison}

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        return [self._row(cell) for cell in self.cells if cell.status != PENDING]

    def _row(self, cell: Cell) -> dict[str, Any]:
        subject, versus = cell.subject, self.against_controls.get(cell)
        return {
            **cell.names,
            "status": cell.status,
            "n": len(cell.values),
            **estimate_columns(cell.estimate, "mean", "ci"),
            "best_control": versus and versus.other.explainer.label,
            **estimate_columns(versus.difference if versus else None, "difference", "difference"),
            "verdict": versus and versus.verdict,
            "degenerate": cell.degenerate,
            "seconds_per_image": cell.seconds_per_image,
            "architecture": subject.architecture,
            "router": subject.router,
            "seed": subject.seed,
            "reason": cell.reason,
        }

    @cached_property
    def models(self) -> list[dict[str, Any]]:
        columns = ["dataset", "model", "architecture", "router", "seed", "accuracy", "images"]
        columns += ["parameters", "training_seconds", "checkpoint"]
        return [{name: getattr(s, name) for name in columns} for s in self.manifest.subjects]

    def across_seeds(self) -> Iterator[tuple[list[Subject], Estimate, Estimate | None]]:
        """For each data set, architecture and router: its models, accuracy and training time."""
        groups = defaultdict(list)
        for subject in self.manifest.subjects:
            if subject.accuracy is not None:  # a ready model stands alone
                kind = (
                    (subject.architecture, subject.router) if subject.checkpoint else subject.model
                )
                groups[subject.dataset, kind].append(subject)
        for group in groups.values():
            times = [s.training_seconds for s in group if s.training_seconds is not None]
            accuracy = across_seeds([s.accuracy for s in group if s.accuracy is not None])
            yield group, accuracy, across_seeds(times) if times else None

    def maps(self, subject: Subject, explainer: Entry) -> dict[str, Tensor]:
        """An explainer's stored `raw` maps of the scored images, their `targets` and `indices`."""
        records = [self._store.record(score_file(shard, explainer)) for shard in subject.shards]
        names = ("raw", "targets", "indices")
        return {name: torch.cat([record.tensors[name] for record in records]) for name in names}

    def gallery(self, subject: Subject, which: str) -> Gallery | None:
        """A few of the `correct` images or of the `mistakes`, with every explainer's maps."""
        shard = subject.mistakes if which == "mistakes" else next(iter(subject.shards), None)
        examples = self._store.record(subject.examples).tensors if subject.examples else {}
        if shard is None or f"{which}/images" not in examples:
            return None
        images = examples[f"{which}/images"]
        records = ((e, self._store.record(score_file(shard, e))) for e in self.manifest.explainers)
        made = [(entry, record.tensors) for entry, record in records if record.status(MAPS) == OK]
        if not made:
            return None
        raw = [(entry, tensors["raw"][: len(images)]) for entry, tensors in made]
        return Gallery(
            images, examples[f"{which}/labels"], made[0][1]["targets"][: len(images)], raw
        )


def estimate_columns(found: Estimate | None, mean: str, bounds: str) -> dict[str, float | None]:
    values = (found.mean, found.low, found.high) if found else (None, None, None)
    return dict(zip((mean, f"{bounds}_low", f"{bounds}_high"), values, strict=True))
