"""The data sets of a grid, opened and labelled."""

import os
import warnings
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx import api, registry
from capsx.api.inputs import as_dataset
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset
from capsx.core.errors import MissingData
from capsx.core.options import Spec, parameters_of
from capsx.core.preprocessing import Preprocessing
from capsx.data.scaling import on_trained_scale
from capsx.data.splits.folds import assign_folds, split_fold
from capsx.data.splits.names import split_named
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.splitter import Part, grouped, overlap
from capsx.data.views import View, in_own_size
from capsx.runner.keys import key_of
from capsx.runner.plan.grid import Grid, sweep
from capsx.runner.plan.mean_mask import MeanMask
from capsx.study.opening import task_of_model
from capsx.training.fold_checkpoints import fold_record
from capsx.training.images import TrainingImages
from capsx.training.plan import Splits, TrainingPlan

#: The share of a data set with no splits that is kept out of training, to be scored.
HELD_OUT = 0.2


@dataclass(frozen=True)
class Division:
    """The images that a run's own models learn from, and those on which they are scored."""

    training: Dataset
    test: Dataset
    #: Where the images of `test` are in the scored split; None if they are all of it.
    indices: Tensor | None = None
    notes: list[str] = field(default_factory=list)
    scores_seen_images: bool = False

    @classmethod
    def of_parts(cls, training: Part, test: Part) -> "Division":
        return cls(training, test, test.indices)


class DataSource:
    """One data set of the grid, as the user gave it: a name, a path or an object."""

    #: From 1, for a `FoldSource`.
    fold: int | None = None

    def __init__(self, given: Any, grid: Grid, dry_run: bool) -> None:
        self._given, self._grid, self._dry_run = given, grid, dry_run
        self.split = grid.split
        self._mean_masks: dict[tuple[Dataset, str], MeanMask] = {}
        self._fingerprints: dict[Dataset, str] = {}
        #: The grid's split. None in a dry run, if the data is not on this machine.
        self.scored: Dataset | None = None
        try:
            self.scored = self._open(grid.split)
        except MissingData as error:
            if not dry_run:
                raise
            warnings.warn(str(error), CapsxWarning, stacklevel=1)
        self.label = self.scored.name if self.scored else str(given)

    @property
    def num_axes(self) -> int:
        """Data that a dry run has not downloaded is taken for images, as all such data is."""
        return 2 if self.scored is None else self.scored.preprocessing.num_axes

    @property
    def training_data(self) -> Dataset:
        return self.division.training

    @cached_property
    def has_masks(self) -> bool:
        data = self.scored
        return data is not None and any(data.mask(i) is not None for i in range(len(data)))

    def mean_mask(self, preprocessing: Preprocessing, scored: Tensor, trained: bool) -> MeanMask:
        """Of the training images, or else of the split's others; never of a `scored` image's group.

        `scored` are indices in the split, and `trained` says whether the run trains the model.
        """
        is_apart = trained and not self.division.scores_seen_images
        training = self.training_data if is_apart else self._unrelated_training_images
        if not training:
            others, _ = self.whole.split_off(scored)
            return MeanMask.of(View(others, None, preprocessing))
        key = (training, repr(preprocessing))
        if key not in self._mean_masks:
            self._mean_masks[key] = MeanMask.of(View(training, None, preprocessing))
        return self._mean_masks[key]

    @cached_property
    def _unrelated_training_images(self) -> Dataset | None:
        """Those of a training split that share no group and no picture with the scored split."""
        if self._is_one_set or self._scores_training_split:
            return None
        try:
            training = self._training_split
        except CapsxError:  # a given model needs no training split
            return None
        unrelated = torch.from_numpy(~overlap(self.whole, training))
        return View(training, unrelated.nonzero()[:, 0]) if unrelated.any() else None

    @cached_property
    def _training_split(self) -> Dataset:
        return self._open("train")

    @property
    def _scores_training_split(self) -> bool:
        return split_named(self._grid.split) == "train"

    @property
    def _is_one_set(self) -> bool:
        assert self.scored is not None
        return self.scored.unsplit or not isinstance(self._given, str | os.PathLike)

    @cached_property
    def whole(self) -> Part:
        """`scored`, ready to divide. Its duplicates are searched for once in a run."""
        assert self.scored is not None
        return grouped(self.scored)

    @cached_property
    def splits(self) -> Splits:
        """What every training on this source starts from, so that all hold the same images out."""
        # The results of folds are pooled, so their networks have one size.
        return Splits(self.training_data if self.fold else in_own_size(self.training_data))

    def fingerprint(self, part: Dataset) -> str:
        """The hash that a checkpoint records of some of this source's images."""
        if part not in self._fingerprints:
            self._fingerprints[part] = TrainingImages(part).fingerprint
        return self._fingerprints[part]

    @cached_property
    def division(self) -> Division:
        if self._is_one_set:
            return Division.of_parts(*hold_out(self.whole, HELD_OUT, seed=0))
        if self._scores_training_split and not self._grid.include_seen:
            rest, held = hold_out(self.whole, HELD_OUT, seed=0)
            note = (
                f"Of the {len(self.whole):,} images of the training split, {len(held):,} are held "
                "out of training, and only those are scored."
            )
            return Division(rest, held, held.indices, [note])
        return self._without_overlap(self._training_split)

    def _without_overlap(self, training: Dataset) -> Division:
        """The user's own splits. The training split stays whole, and the scored one gives way."""
        assert self.scored is not None
        shared = overlap(training, self.whole)
        if not shared.any():
            return Division(training, self.scored)
        rest, seen = self.whole.split_off(shared)
        found = (
            f"{len(seen):,} of the {len(self.whole):,} images of the {self._grid.split} split "
            "share a group or a picture with the training images"
        )
        if self._grid.include_seen:
            note = f"{found}. These seen images are included, so the results flatter the model."
            return Division(training, self.scored, None, [note], scores_seen_images=True)
        if not len(rest):
            raise CapsxError(
                f"In {self.label}, {found}, so none is left to score. Divide the training split "
                "with folds=5, or score seen images with include_seen=True."
            )
        return Division(training, rest, rest.indices, [f"{found}, and are set apart."])

    @property
    def _models(self) -> list[Any]:
        return [item[1] if isinstance(item, tuple) else item for item in self._grid.models]

    @cached_property
    def _task(self) -> str | None:
        """For a name that has none of its own: the grid's, or else one that all its models share."""
        if "task" in Spec.parse_path(str(self._given)).options:
            return None
        if self._grid.task:
            return self._grid.task
        try:
            tasks = {task_of_model(self._given, model) for model in self._models}
        except CapsxError:  # it is reported when the model's turn comes
            return None
        return tasks.pop() if len(tasks) == 1 else None

    def _open(self, split: str) -> Dataset:
        given, root = self._given, self._grid.data_root
        if not isinstance(given, str | os.PathLike):
            ready = (model for model in self._models if isinstance(model, Architecture))
            return as_dataset(given, model=next(ready, None))
        reading: dict[str, Any] = {
            "image_size": self._grid.image_size,
            "pixel_range": self._grid.pixel_range,
            "task": self._task,
        }
        if not (self._dry_run and _can_download(str(given))):
            return api.dataset(given, root, split, **reading)
        data = api.dataset(given, root, split, download=False, **reading)
        data.name = str(Spec.parse(str(given)))  # as in a real run, without `download`
        return data


class FoldSource(DataSource):
    """A data set for a model that is scored on one fold, and trained on the others."""

    def __init__(self, source: DataSource, assignment: Tensor, fold: int) -> None:
        self.scored, self.label, self.fold = source.scored, source.label, fold
        self.has_masks, self.whole = source.has_masks, source.whole
        self._mean_masks, self._fingerprints = {}, {}
        self.division = Division.of_parts(*split_fold(source.whole, assignment, fold - 1))
        self._source, self._assignment = source, assignment

    def record(self, training: TrainingPlan, seed: int | None) -> dict[str, Any]:
        """What its checkpoint keeps of the fold, so that other commands take the folds together."""
        assert self.fold is not None and self.division.indices is not None
        as_read = on_trained_scale(self.whole, training.splits.training)
        count = int(self._assignment.max()) + 1
        record = fold_record(as_read, self.division.indices.numpy(), self.fold, count)
        how = (training.blueprint, training.recipe_name, training.settings, seed)
        digest = key_of(how, self._source.fingerprint(self.whole), self._assignment)
        return record | {"split": self._source.split, "limit": None, "training": digest}


def folds_of(source: DataSource, count: int | None) -> list[DataSource]:
    """A source for each model that an experiment needs. All experiments and seeds get the same folds."""
    if count is None or source.scored is None:
        return [source]
    assignment = assign_folds(source.whole, count)
    return [FoldSource(source, assignment, fold) for fold in range(1, count + 1)]


def open_sources(grid: Grid, dry_run: bool) -> list[DataSource]:
    sources = []
    for entry in grid.datasets:
        variants = [str(spec) for spec in sweep([entry])] if isinstance(entry, dict) else [entry]
        sources += [DataSource(given, grid, dry_run) for given in variants]
    labels = number_repeats([source.label for source in sources])
    for source, label in zip(sources, labels, strict=True):
        source.label = label
    return sources


def number_repeats(labels: list[str]) -> list[str]:
    """`a, a` becomes `a, a (2)`."""
    seen: Counter[str] = Counter()
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(label if seen[label] == 1 else f"{label} ({seen[label]})")
    return numbered


def _can_download(given: str) -> bool:
    name = Spec.name_in(given)
    if name not in registry.available("dataset"):
        return False
    return "download" in parameters_of(registry.load("dataset", name))
