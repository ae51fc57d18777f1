"""Everything that a run folder holds, gathered for a report."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.runner.results.answers import classified_units, is_near_chance, near_chance_warning
from capsx.runner.results.cells import (
    Cell,
    Comparison,
    compare,
    estimate_columns,
    gather,
    is_unbeatable,
    merit,
)
from capsx.runner.results.classifiers import Classified
from capsx.runner.results.conclusion import Conclusion, conclude
from capsx.runner.results.manifest import (
    FAILED,
    OK,
    PENDING,
    Entry,
    Experiment,
    Manifest,
    score_file,
)
from capsx.runner.results.measurements import ModelMeasurement, StoredAnalyses, warnings_of
from capsx.runner.results.model_pairs import ModelPair, model_pairs
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.routing import RouterResult, StoredRouting
from capsx.runner.results.rule import FEWEST_UNITS, Recommendation, apply_rule
from capsx.runner.results.sharing import shared_indices
from capsx.runner.results.store import Store
from capsx.stats.classification import Classification
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_all_seeds, across_seeds
from capsx.stats.task_figures import FIGURES

RESULT_COLUMNS = (
    *("dataset", "model", "explainer", "metric", "protocol", "status", "n", "mean"),
    *("ci_low", "ci_high", "best_control", "difference", "difference_low", "difference_high"),
    *("verdict", "degenerate", "seconds_per_image", "architecture", "router", "seed", "reason"),
    *("left_out", "class_counts", "shared_n", "shared_mean", "shared_ci_low", "shared_ci_high"),
    *("units", "shared_units", "method"),
)
_MODEL_COLUMNS = (
    *("dataset", "model", "architecture", "router", "seed", "accuracy", "images", "parameters"),
    *("training_seconds", "checkpoint", "balanced_accuracy", "majority_share", "never_predicted"),
    "fold",
)
_FIGURES = ("accuracy", "balanced_accuracy", "auc")
MODEL_TABLE_HEADINGS = (
    *("data set", "model", "router", "seeds", "balanced accuracy %", "accuracy %", "majority %"),
    *("AUC", "tree score", "images", "parameters", "training s"),
)
#: The column of models.csv that says what a row that pools folds has of the analyses.
_POOLED_AS = "analyses_pooled_as"
_TAKEN = {*_MODEL_COLUMNS, *MODEL_TABLE_HEADINGS, _POOLED_AS}
_TAKEN |= {"tree_score", "layer_tree_scores", "units", "notes"}
_TAKEN |= {"auc", *(f"{name}_{end}" for name in _FIGURES for end in ("low", "high"))}
NO_LENDER = (
    "Borrowed maps leave out each image whose class has no other scored, independent "
    "image to borrow from."
)
NO_LABELS = (
    "These images have no labels, so nothing shows whether the model is right on them. None is left "
    "out as a mistake: each is explained for its predicted class, and the predicted classes weigh "
    "the same in a mean."
)
COUNTS_IMAGES = (
    "This run folder does not record patients or copies, so its intervals count images and may be "
    "too narrow. Run the benchmark again to count independent units."
)


@dataclass
class Gallery:
    images: Tensor
    labels: Tensor
    targets: Tensor
    raw: list[tuple[Entry, Tensor]]
    masks: Tensor | None = None  #: the true masks, empty for an image that has none


class Results:
    """What `capsx.benchmark` returns. `rows` and `models` are results.csv and models.csv.

    `conclusions` says, for each model and data set, which explainer to use.
    `comparisons` has the models in pairs, with their differences in accuracy and AUC.
    `routers` has each router's tree score, and its comparison with `uniform`.
    `models` also has the columns of the run's analyses.
    `retrained` has a sentence for each stored model that could not be used, which says why.
    """

    def __init__(
        self, store: Store, manifest: Manifest, only: Mapping[int, set[int]] | None = None
    ) -> None:
        self._only = only or {}  # by an experiment's position: the keys of the maps that count
        self._store, self.manifest, self.out = store, manifest, store.folder
        self.cells: list[Cell] = []
        self._by_metric: dict[tuple[int, str], list[Cell]] = defaultdict(list)
        self._classified: dict[int, Classified | None] = {}
        self._near_chance = {id(one): is_near_chance(store, one) for one in manifest.subjects}
        guessing = [one for one in manifest.subjects if self._near_chance[id(one)]]
        notes = [near_chance_warning(store, experiment) for experiment in guessing]
        for position, experiment in enumerate(manifest.subjects):
            notes += experiment.warnings
            for explainer in manifest.explainers:
                records = [self._without_maps(shard, explainer) for shard in experiment.shards]
                counted = self._only.get(position)
                for cell in gather(experiment, explainer, manifest.metrics, records, counted):
                    self.cells.append(cell)
                    self._by_metric[id(experiment), cell.metric.key].append(cell)
                notes += _stored_warnings(records, manifest.metrics)
        self._routing = StoredRouting(store, manifest.subjects)
        tasks = [one.task for one in manifest.subjects if one.labelled]
        #: The figures that the run's tasks report besides accuracy and AUC, such as `kappa`.
        self.figure_names = [
            name
            for name in FIGURES
            if name != "mean_auc" and any(name in task.figure_names for task in tasks)
        ]
        taken = _TAKEN | {FIGURES[name].words for name in self.figure_names}
        taken |= {f"{name}{end}" for name in self.figure_names for end in ("", "_low", "_high")}
        self.analyses = StoredAnalyses(store, manifest, taken)
        notes += [*self._routing.warnings, *warnings_of(self.analyses.measurements)]
        self.warnings = list(dict.fromkeys(note for note in notes if note))
        self.retrained = [s.retraining_note for s in manifest.subjects if s.why_retrained]

    def _without_maps(self, shard: str, explainer: Entry) -> Record:
        record = self._store.record(score_file(shard, explainer))
        record.tensors.pop("raw", None)
        return record

    def units_of(self, subject: Experiment) -> int | None:
        """How many independent units its accuracy rests on; None if the folder does not say."""
        return classified_units(self._store, subject)

    def classified(self, subject: Experiment) -> Classified | None:
        """Its scores for each image; None if the folder does not hold them."""
        if id(subject) not in self._classified:
            self._classified[id(subject)] = Classified.read(self._store, subject)
        return self._classified[id(subject)]

    def figures(self, subject: Experiment) -> Classification | None:
        """Its accuracies and AUC, with intervals; None without labels or stored scores."""
        classified = self.classified(subject)
        return classified.figures if classified and subject.labelled else None

    def chosen_method(self, subject: Experiment, explainer: Entry) -> str:
        """The method that an explainer such as `auto` stood for; empty if it chose none."""
        cells = (cell for metric in self.manifest.metrics for cell in self.column(subject, metric))
        return next(
            (c.chosen_method for c in cells if c.explainer is explainer and c.chosen_method), ""
        )

    def notes_of(self, subject: Experiment) -> list[str]:
        """What every report says beside this model's results."""
        notes = [note for one in (subject, *subject.folds) for note in one.notes]
        if not subject.labelled:
            notes.append(NO_LABELS)
        elif subject.images is not None:
            notes.append(subject.task.accuracy_note)
            notes.append(subject.task.scoring_note if self.manifest.metrics else "")
        if subject.accuracy is not None and not subject.group_ids and not self.units_of(subject):
            notes.append(COUNTS_IMAGES)
        notes += [*self._notes_on_limit(subject), *self._notes_on_lenders(subject)]
        return list(dict.fromkeys(filter(None, notes)))

    def _notes_on_limit(self, subject: Experiment) -> Iterator[str]:
        limit = self.manifest.settings.get("images per cell")
        if not (limit and subject.shards and subject.images) or subject.accuracy is None:
            return
        classified = self.classified(subject)
        right = (
            classified.scorable_images if classified else round(subject.accuracy * subject.images)
        )
        if subject.fold is None and right < min(limit, subject.images):
            yield (
                f"The limit is {limit:,} images, but only the {right:,} of {subject.images:,} that "
                "the model classifies correctly can be scored."
            )

    def _notes_on_lenders(self, subject: Experiment) -> Iterator[str]:
        for metric in self.manifest.metrics:
            scored = [cell for cell in self.column(subject, metric) if cell.status == OK]
            most = max((len(cell.values) for cell in scored), default=0)
            if any(cell.explainer.borrows_from and len(cell.values) < most for cell in scored):
                yield NO_LENDER

    def shared_images(self) -> "Results":
        """The same cells, in the same order, from only the images that a data set's models share.

        A model is scored on images that it classifies correctly, so two models' own means rest on
        different images. Compare models here. A model with no scored cell narrows nothing.
        """
        return self._on_shared_images

    @cached_property
    def _on_shared_images(self) -> "Results":
        only = {} if self._only else shared_indices(self.manifest.subjects, self.cells)
        return Results(self._store, self.manifest, only) if only else self

    @cached_property
    def conclusions(self) -> list[Conclusion]:
        """For each model and data set: which explainer to use, and how far to trust it."""
        return [conclude(finding) for finding in self.findings]

    @cached_property
    def findings(self) -> list[Recommendation]:
        """The evidence behind each of the `conclusions`."""
        if not self.manifest.metrics:
            return []
        return list(map(self._finding, self.manifest.subjects))

    def _finding(self, experiment: Experiment) -> Recommendation:
        columns = [self.column(experiment, metric) for metric in self.manifest.metrics]
        # On a sample too small for any conclusion, even a perfect model may be near chance.
        has_sample = (self.units_of(experiment) or experiment.images or 0) >= FEWEST_UNITS
        return apply_rule(experiment, columns, has_sample and self._near_chance[id(experiment)])

    def with_status(self, status: str) -> list[Cell]:
        return [cell for cell in self.cells if cell.status == status]

    @property
    def failed(self) -> list[Cell]:
        return self.with_status(FAILED)

    @property
    def failed_models(self) -> list[Experiment]:
        """Those that could not be trained or run. A run with no cells shows a failure only here."""
        return [experiment for experiment in self.manifest.subjects if experiment.status == FAILED]

    @property
    def failed_analyses(self) -> list[ModelMeasurement]:
        """Each has a `title`, which names the analysis and the model, and a `reason`."""
        return [one for one in self.analyses.measurements if one.status == FAILED]

    def column(self, subject: Experiment, metric: Entry) -> list[Cell]:
        """Every explainer's cell for one model and metric."""
        return self._by_metric[id(subject), metric.key]

    def ranked(self, subject: Experiment, metric: Entry) -> list[Cell]:
        """A column, best first."""
        return sorted(self.column(subject, metric), key=merit, reverse=True)

    def density(self, subject: Experiment, beside: Entry) -> list[Cell]:
        """The density column under the same protocol; empty if the run has none."""
        return self._column_named(subject, "density", beside.protocol)

    def read_beside(self, subject: Experiment, metric: Entry) -> list[Cell]:
        """The column that `metric` asks to be shown beside; empty if the run has none."""
        return self._column_named(subject, metric.read_beside, metric.protocol)

    def _column_named(self, experiment: Experiment, label: str | None, protocol: str) -> list[Cell]:
        for metric in self.manifest.metrics:
            if metric.label == label and metric.protocol == protocol:
                return self.column(experiment, metric)
        return []

    @cached_property
    def against_controls(self) -> dict[Cell, Comparison]:
        """Each explainer beside the best fixed guess on the same images, where that is a fair bar."""
        comparisons: dict[Cell, Comparison] = {}
        for column in self._by_metric.values():
            controls = [cell for cell in column if cell.explainer.is_fixed_guess]
            others = [cell for cell in column if not cell.explainer.control]
            if controls and not any(map(is_unbeatable, controls)):
                comparisons |= _compare_each(others, max(controls, key=merit))
        return comparisons

    def against(self, explainer: str) -> dict[Cell, Comparison]:
        """Each explainer beside the named one."""
        position = self.manifest.explainers.index(self.manifest.explainer_named(explainer))
        comparisons: dict[Cell, Comparison] = {}
        for column in self._by_metric.values():
            comparisons |= _compare_each(column, column[position])
        return comparisons

    @cached_property
    def rows(self) -> list[dict[str, Any]]:
        pairs = zip(self.cells, self.shared_images().cells, strict=True)
        return [self._row(cell, shared) for cell, shared in pairs if cell.status != PENDING]

    def _row(self, cell: Cell, shared: Cell) -> dict[str, Any]:
        experiment, versus = cell.subject, self.against_controls.get(cell)
        return {
            **cell.names,
            "status": cell.status,
            "n": len(cell.values),
            **estimate_columns(cell.estimate, "mean", "ci"),
            "best_control": versus.other.explainer.label if versus else None,
            **estimate_columns(versus.difference if versus else None, "difference", "difference"),
            "verdict": versus.verdict if versus else None,
            "degenerate": cell.degenerate,
            "seconds_per_image": cell.seconds_per_image,
            "architecture": experiment.architecture,
            "router": experiment.router,
            "seed": experiment.seed,
            "reason": cell.reason,
            "left_out": cell.left_out,
            "class_counts": json.dumps(cell.class_counts, ensure_ascii=False),
            "shared_n": len(shared.values),
            **estimate_columns(shared.estimate, "shared_mean", "shared_ci"),
            "units": cell.known_units,
            "shared_units": shared.known_units,
            "method": cell.chosen_method or cell.explainer.label,
        }

    @cached_property
    def models(self) -> list[dict[str, Any]]:
        return [
            self._model_row(one)
            for experiment in self.manifest.subjects
            for one in (experiment, *experiment.folds)
        ]

    def _model_row(self, experiment: Experiment) -> dict[str, Any]:
        row = {name: getattr(experiment, name) for name in _MODEL_COLUMNS}
        if experiment.never_predicted is not None:
            row["never_predicted"] = "; ".join(experiment.never_predicted)
        layers = [[name, round(score, 8)] for name, score in self._routing.layer_scores(experiment)]
        row["tree_score"] = self._routing.tree_score(experiment)
        row["layer_tree_scores"] = json.dumps(layers, ensure_ascii=False) if layers else None
        row["units"] = self.units_of(experiment)
        row["notes"] = " ".join(self.notes_of(experiment))
        figures = self.figures(experiment)
        for name in _FIGURES:
            found = getattr(figures, name) if figures else None
            for column, value in estimate_columns(found, name, name).items():
                row.setdefault(column, value)  # an older folder has the accuracies alone
        for name in self.figure_names:
            row |= estimate_columns(figures.figures.get(name) if figures else None, name, name)
        row |= self.analyses.values(experiment)
        if self.analyses.columns and any(one.folds for one in self.manifest.subjects):
            row[_POOLED_AS] = f"mean of {len(experiment.folds)} folds" if experiment.folds else None
        return row

    @cached_property
    def comparisons(self) -> list[ModelPair]:
        """The paired differences in accuracy, balanced accuracy and AUC between the models."""
        labelled = (one for one in self.manifest.subjects if one.labelled)
        return model_pairs(list(filter(None, map(self.classified, labelled))))

    @cached_property
    def routers(self) -> list[RouterResult]:
        """For each data set, architecture and router: the tree score, and the lead over `uniform`."""
        return self._routing.routers([group for group, _, _ in self.across_seeds()])

    @property
    def lacks_tree_scores(self) -> bool:
        """Whether running the benchmark again would add some."""
        routed = (one for one in self.manifest.subjects if one.router and one.status == OK)
        return any(map(self._routing.is_pending, routed))

    def across_seeds(self) -> Iterator[tuple[list[Experiment], Estimate | None, Estimate | None]]:
        """For each data set, architecture and router: its models, accuracy and training time."""
        groups: dict[tuple[str, ...], list[Experiment]] = defaultdict(list)
        for experiment in self.manifest.subjects:
            if experiment.images is None:
                continue
            if experiment.checkpoint:
                network = [experiment.architecture, experiment.router]
            else:  # a ready model stands alone
                network = [experiment.model]
            groups[experiment.dataset, *network].append(experiment)
        for group in groups.values():
            times = [s.training_seconds for s in group if s.training_seconds is not None]
            accuracy = across_all_seeds([s.accuracy for s in group])
            yield group, accuracy, across_seeds(times) if times else None

    def maps(self, subject: Experiment, explainer: Entry) -> dict[str, Tensor]:
        """An explainer's stored `raw` maps of the scored images, their `targets` and `indices`."""
        records = [self._store.record(score_file(shard, explainer)) for shard in subject.shards]
        names = ("raw", "targets", "indices")
        found = {name: torch.cat([record.tensors[name] for record in records]) for name in names}
        if subject.indices:
            found["indices"] = torch.tensor(subject.indices)
        return found

    def gallery(self, subject: Experiment, which: str) -> Gallery | None:
        """A few of the `correct` images or of the `mistakes`, with every explainer's maps."""
        if subject.folds:
            galleries = (self.gallery(fold, which) for fold in subject.folds)
            return next((gallery for gallery in galleries if gallery), None)
        shard = subject.mistakes if which == "mistakes" else next(iter(subject.shards), None)
        examples = self._store.record(subject.examples).tensors if subject.examples else {}
        if shard is None or f"{which}/images" not in examples:
            return None
        images = examples[f"{which}/images"]
        raw, targets = [], None
        for explainer in self.manifest.explainers:
            record = self._store.record(score_file(shard, explainer))
            if record.status(MAPS) == OK:
                raw.append((explainer, record.tensors["raw"][: len(images)]))
                targets = record.tensors["targets"][: len(images)]
        if targets is None:
            return None
        labels, masks = examples[f"{which}/labels"], examples.get(f"{which}/masks")
        return Gallery(images, labels, targets, raw, masks)


def _stored_warnings(records: list[Record], metrics: list[Entry]) -> list[str]:
    messages = []
    for record in records:
        for key in (MAPS, *(metric.key for metric in metrics)):
            messages += record.outcomes.get(key, {}).get("warnings", [])
    return messages


def _compare_each(cells: list[Cell], other: Cell) -> dict[Cell, Comparison]:
    comparisons = {cell: compare(cell, other) for cell in cells}
    return {cell: comparison for cell, comparison in comparisons.items() if comparison}
