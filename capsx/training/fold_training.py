"""Cross-validation: a model for each fold, and each image scored by the one that never saw it."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.passes import class_scores
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset, Task, input_noun
from capsx.data.matching import for_model
from capsx.data.scaling import on_trained_scale
from capsx.data.splits import duplicate_report
from capsx.data.splits.duplicates import find_duplicates
from capsx.data.splits.folds import assign_folds, check_fold_count, split_fold
from capsx.data.splits.seen import fingerprint
from capsx.data.splits.splitter import Part, grouped
from capsx.drawing.csv_files import write_own_csv
from capsx.drawing.words import counted
from capsx.runtime.atomic_files import check_writable
from capsx.runtime.progress import tracked
from capsx.runtime.unrecorded_outputs import starts_with
from capsx.stats.accuracy import AccuracySummary
from capsx.training.fold_checkpoints import SCORES_SUFFIX, fold_path, fold_record, training_digest
from capsx.training.plan import Splits, apart_from
from capsx.training.recipes import Recipe
from capsx.training.saving import beside, check_destination, check_replaceable

_DUPLICATES_SUFFIX = "-duplicates.csv"
#: How each table that lies beside the checkpoints begins.
_HEADINGS = {SCORES_SUFFIX: b"index,fold,label,", _DUPLICATES_SUFFIX: b"picture,differs_in,"}


@dataclass
class TrainedFold:
    path: Path
    seconds: float
    summary: AccuracySummary
    measured_on: str


@dataclass
class Pooled:
    """The figures of all folds' held-out images together, and the files that hold them."""

    summary: AccuracySummary
    measured_on: str
    folds: list[AccuracySummary]
    scores: Path
    duplicates: duplicate_report.DuplicateReport
    duplicates_file: Path
    curves: Path | None


def check_fold_outputs(out: Path, count: int) -> None:
    """Refuse, before any work, to write over files that an earlier training did not make."""
    check_fold_count(count)
    if out.is_dir():
        raise CapsxError(f"{out} is a folder. Give out= a name such as {out / 'dr.safetensors'}.")
    for number in range(1, count + 1):
        check_destination(fold_path(out, number))
    for suffix, heading in _HEADINGS.items():
        table = check_writable(beside(out, suffix))
        check_replaceable(table, starts_with(table, heading), "The folds")


class FoldTraining:
    """The folds of a data set. They are the same for every model and seed, so that those compare.

    `validation` is a split to validate on, or a share of each fold's training images. `source` is
    how `data` was opened, for the checkpoints to record. `is_choosing` says that validation images
    choose the epoch or thresholds, so that each fold needs some.
    """

    def __init__(
        self,
        data: Dataset,
        count: int,
        validation: Dataset | float,
        is_choosing: bool,
        source: Mapping[str, Any],
    ) -> None:
        copies = find_duplicates(data)
        self.data, self.source = grouped(data, copies), source
        self.folds = assign_folds(self.data, count)
        self.duplicates = duplicate_report.report_duplicates(data, copies)
        #: All that decides what the folds learn from.
        self._inputs: list[Any] = [fingerprint(data), list(data.classes), self.folds.tolist()]
        if pixel_range := data.preprocessing.pixel_range:
            self._inputs.append(pixel_range)
        if isinstance(validation, Dataset):
            validation = apart_from([self.data], validation, "validation")
            self._inputs.append(fingerprint(validation) if is_choosing else None)
        else:
            self._inputs.append(validation or None)
        self._parts = []
        for fold in range(count):
            rest, own = split_fold(self.data, self.folds, fold)
            if isinstance(validation, Dataset):
                splits = Splits(rest, validation)
            else:
                splits = Splits.of(rest, validation)
            self._parts.append((splits.with_validation if is_choosing else splits, own))

    def run(
        self,
        blueprint: dict[str, Any],
        recipe: Recipe,
        fit: Callable[..., Architecture],
        seed: int,
        out: Path,
    ) -> Iterator[TrainedFold | Pooled]:
        """`fit` trains a model from its splits, its seed, its path and its record of its fold."""
        data, count = self.data, len(self._parts)
        scores = torch.empty(len(data), len(data.classes))
        histories, summaries, noun = {}, [], input_noun(data.preprocessing.num_axes)
        tasks = []
        shared = {**self.source, "training": training_digest(blueprint, recipe, seed, self._inputs)}
        for number, (splits, scored) in enumerate(tracked(self._parts, "Folds"), start=1):
            path, held_out = fold_path(out, number), scored.indices
            as_read = on_trained_scale(data, splits.training)
            record = fold_record(as_read, held_out.numpy(), number, count) | shared
            model = fit(splits, seed, path, record)
            histories[number] = model.history["epochs"]
            scores[held_out] = class_scores(model, for_model(scored, model), title="Predicting")
            tasks.append(model.task)
            summaries.append(_summary(scores[held_out], scored, model.task))
            if warning := summaries[-1].warning(path.name):
                warnings.warn(warning, CapsxWarning, stacklevel=1)
            description = f"the {counted(len(scored), noun)} of fold {number} of {count}"
            yield TrainedFold(path, model.history["seconds"], summaries[-1], description)

        task = tasks[0].out_of_fold(tasks, self.folds)
        pooled, curves = _summary(scores, data, task), None
        if warning := pooled.chance_warning("the folds"):
            warnings.warn(warning, CapsxWarning, stacklevel=1)
        if splits.validation is not None:
            from capsx.training.curves import write_curves

            curves = write_curves(histories, out, unit="fold")
        scores_file = write_own_csv(beside(out, SCORES_SUFFIX), self._rows(scores, task))
        duplicates_file = write_own_csv(
            beside(out, _DUPLICATES_SUFFIX), self.duplicates.rows(), duplicate_report.COLUMNS
        )
        description = f"all {len(data):,} {noun}s, each scored out of its fold"
        yield Pooled(
            pooled, description, summaries, scores_file, self.duplicates, duplicates_file, curves
        )

    def _rows(self, scores: Tensor, task: Task) -> Iterator[dict[str, Any]]:
        data, predicted = self.data, task.decide(scores)
        unknown = ~task.known(data.labels, len(data.classes))
        has_unknown = bool(unknown.any())
        per_class = {"score": scores, "threshold": task.class_thresholds(scores)}
        for index in range(len(data)):
            not_known = " + ".join(compress(data.classes, unknown[index].tolist()))
            yield {
                "index": int(data.source_indices[index]),
                "fold": int(self.folds[index]) + 1,
                "label": data.label_name(index),
                **({"unknown": not_known} if has_unknown else {}),
                "predicted": task.label_name(predicted[index], data.classes),
                **{
                    f"{kind}_{name}": value
                    for kind, values in per_class.items()
                    if values is not None
                    for name, value in zip(data.classes, values[index].tolist(), strict=True)
                },
                "path": data.path(index),
            }


def _summary(scores: Tensor, data: Part, task: Task) -> AccuracySummary:
    return AccuracySummary.of_scores(
        scores, data.labels, data.classes, data.top_k, data.group_ids, task=task
    )
