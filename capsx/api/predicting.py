"""A model's scores for any images, and the CSV file that holds them."""

import csv
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.held_out import Models, models_and_inputs
from capsx.api.inputs import Images
from capsx.api.marking import CANNOT_TELL, SeenMarker, is_unfinished
from capsx.api.passes import BATCH_SIZE, batch_scores, stream
from capsx.core import Architecture, CapsxError, Dataset, ImageBatch, Task
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import NO_LABEL
from capsx.data.polarity import check_invertible, warn_of_polarity
from capsx.data.splits.seen import NAMESAKES
from capsx.data.splits.splitter import grouped
from capsx.drawing.csv_files import write_own_csv
from capsx.drawing.words import counted
from capsx.runtime.atomic_files import check_writable
from capsx.stats.accuracy import AccuracySummary

_FIRST_COLUMNS = ["index", "path", "predicted", "score"]
_OTHER_COLUMNS = ["label", "correct", "seen", "training", "scored_by"]
_CLASS_PREFIXES = ("score_", "predicted_", "threshold_", "label_")


@dataclass(frozen=True)
class PredictedAccuracy(AccuracySummary):
    """An accuracy that says which images it counts."""

    note: str | None = None

    def __str__(self) -> str:
        return ". ".join(filter(None, [super().__str__(), self.note]))


@dataclass
class Predictions:
    """What a model says of each image. Every tensor is on the CPU."""

    scores: Tensor  #: (N, J). A capsule network's are lengths, which need not sum to 1.
    classes: Sequence[str]
    #: Each image's file, or None if it came from none.
    paths: Sequence[str | None] = field(repr=False)
    #: (N,), each image's place among those given, or in the whole split of a data set.
    indices: Tensor = field(repr=False)
    #: If a data set gave them: (N,) class indices, or (N, J) where an image may have several.
    labels: Tensor | None = None
    #: An image counts as correct if its label is among this many top classes.
    top_k: int = 1
    #: (N,) bool: the model was trained on the image or its group. None if it cannot tell.
    seen: Tensor | None = field(default=None, repr=False)
    include_seen: bool = False  #: whether `accuracy` counts seen images
    unfinished: bool = False  #: the model's training had not finished
    #: The record of training has gaps, so images that are not marked may have been seen too.
    partial_record: bool = False
    #: The data set, whose independent units `accuracy` counts.
    data: Dataset | None = field(default=None, repr=False)
    #: For a set of folds, what scored each image: "out of fold (fold 2)" or "mean of 5 folds".
    scored_by: Sequence[str] | None = field(default=None, repr=False)
    #: (N,), the fold that held each image out, counted from 1; None unless scored out of fold.
    folds: Tensor | None = field(default=None, repr=False)
    scoring_note: str | None = None  #: for a set of folds, how they scored, in a sentence
    task: Task = field(default=MULTICLASS, repr=False)  #: how the scores become predictions

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def predicted(self) -> Tensor:
        """(N,), the index of each image's highest score. With several labels, (N, J) of 1 and 0."""
        return self.task.decide(self.scores)

    @property
    def correct(self) -> Tensor | None:
        """(N,) bool, or None without labels. An image is right if all its known labels are."""
        if self.labels is None:
            return None
        return self.task.correct(self.scores, self.labels, self.top_k)

    @cached_property
    def accuracy(self) -> PredictedAccuracy | None:
        """Accuracy, balanced accuracy and the majority's share, or None without labels.

        Its `figures` are the task's own, such as `mean_auc` or `kappa`, with their intervals.
        Seen images are left out, and the result's `note` says how many.

        Raises:
            CapsxError: if the model has seen every image, unless `include_seen` was given.
        """
        if self.labels is None:
            return None
        kept = torch.ones(len(self), dtype=torch.bool)
        if self.seen is not None and not self.include_seen:
            kept = ~self.seen
        if not kept.any():
            raise CapsxError(
                "No accuracy is given, since the model was trained on all these images, or on "
                "their groups. To count them, which flatters the model, give include_seen=True."
                + ("" if self.data is None or self.data.groups is None else f" {NAMESAKES}")
            )
        group_ids = None if self.data is None else grouped(self.data).group_ids[kept.numpy()]
        summary = AccuracySummary.of_scores(
            self.scores[kept],
            self.labels[kept],
            self.classes,
            self.top_k,
            group_ids,
            task=self.task.of_images(kept),
        )
        return PredictedAccuracy(**vars(summary), note=self._accuracy_note())

    def _accuracy_note(self) -> str | None:
        if self.seen is None:
            return CANNOT_TELL
        if not (count := int(self.seen.sum())):
            return None
        if self.include_seen:
            return (
                f"It includes {counted(count, 'seen image')}, as asked, and so flatters the model."
            )
        doubt = " capsx cannot tell whether it has seen the others." if self.partial_record else ""
        return (
            f"It is that of {counted(len(self) - count, 'unseen image')}, with "
            f"{counted(count, 'seen image')} left out.{doubt}"
        )

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write a CSV file with a row for each image. An earlier one that was edited is kept.

        Raises:
            CapsxError: if the file exists and is not an earlier one of predictions.
        """
        return write_own_csv(check_destination(file), self._rows())

    def _rows(self) -> Iterator[dict[str, Any]]:
        names, task, count = list(self.classes), self.task, len(self.classes)
        if len(set(names)) < count:
            names = [f"{index}_{name}" for index, name in enumerate(names)]
        predicted, correct = self.predicted, self.correct
        given, thresholds = task.present(predicted, count), task.class_thresholds(self.scores)
        for row, scores in enumerate(self.scores.tolist()):
            cells = {
                "index": int(self.indices[row]),
                "path": self.paths[row],
                "predicted": task.label_name(predicted[row], self.classes),
                "score": max(compress(scores, given[row].tolist()), default=None),
            }
            by_class = {"score": scores}
            if thresholds is not None:
                by_class["threshold"] = thresholds[row].tolist()
                by_class["predicted"] = predicted[row].tolist()
            if self.labels is not None and correct is not None:
                label = self.labels[row]
                cells["label"] = task.label_name(label, self.classes)
                cells["correct"] = int(correct[row]) if (label != NO_LABEL).any() else None
                if thresholds is not None:
                    by_class["label"] = [
                        None if each == NO_LABEL else each for each in label.tolist()
                    ]
            for prefix, values in by_class.items():
                cells |= {
                    f"{prefix}_{name}": each for name, each in zip(names, values, strict=True)
                }
            cells["seen"] = "unknown" if self.seen is None else int(self.seen[row])
            if self.unfinished:
                cells["training"] = "unfinished"
            if self.scored_by:
                cells["scored_by"] = self.scored_by[row]
            yield cells


def predict(
    model: Models,
    images: Images,
    *,
    invert: bool = False,
    batch_size: int = BATCH_SIZE,
    pixel_range: str | Sequence[float] | None = None,
    include_seen: bool = False,
) -> Predictions:
    """Classify images, reading one batch at a time.

    Args:
        model: from `build`, `load` or `wrap`. Or a set of folds, as a list or the path that named
            them: their own images go to the fold that held them out, and others get their mean.
        images: a (B, C, H, W) tensor or array in [0, 1], a Pillow image, a file, a folder, or a
            list of those; or a data set or a DataLoader, whose labels are then kept. A folder is
            searched to any depth, and its masks are passed over. Signals and volumes are as for
            `explain`.
        invert: swap dark and light, as for a scan of ink on paper.
        batch_size: halved whenever the device runs out of memory.
        pixel_range: as for `explain`.
        include_seen: count the images that the model was trained on in the result's `accuracy`.

    Returns:
        `Predictions`, with `scores` (N, J), `predicted` (N,), `seen` (N,) and `save`. If an image
        may have several labels, `predicted` is (N, J).

    Raises:
        CapsxError: if an image cannot be read or does not fit, the model does not know a data
            set's classes, or a score is not finite.
    """
    models, inputs = models_and_inputs(model, images, pixel_range, invert=invert)
    model, marker = models.models[0], SeenMarker(models)
    check_invertible(model, invert)

    def score(ready: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        if invert:
            batch = replace(batch, images=1 - batch.images)
        # An image's median shows whether its background is light.
        medians = batch.images.flatten(1).cpu().median(dim=1).values
        found = {"medians": medians}
        if marker.can_tell:
            found["known"] = torch.from_numpy(marker.knows(batch.fold, batch.images))
        return found | {"scores": batch_scores(ready, batch)}

    found = stream(models, inputs, score, title="Predicting", batch_size=batch_size)
    scores, data = found["scores"], inputs.data
    paths = [inputs.source(index).file for index in range(len(inputs))]
    groups = None if data is None else data.groups
    seen = marker.settled(found["known"].numpy(), groups, data) if marker.can_tell else None
    predictions = Predictions(
        scores,
        list(model.classes),
        paths,
        torch.arange(len(scores)),
        seen=seen,
        scored_by=models.scored_by,
        folds=models.numbers,
        scoring_note=models.sentence,
        task=models.task_on(data),
        include_seen=include_seen,
        unfinished=is_unfinished(model),
        partial_record=model.seen_images is not None and not model.seen_images.is_complete,
    )
    if data is not None:
        return replace(
            predictions,
            classes=list(data.classes),
            indices=data.source_indices,
            labels=data.labels if data.labelled else None,
            top_k=data.top_k,
            data=data,
        )
    if model.num_axes == 2 and (files := [row for row, path in enumerate(paths) if path]):
        names = [Path(str(paths[row])).name for row in files]
        warn_of_polarity(model, found["medians"][files, None], names, invert)
    return predictions


def check_destination(
    file: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]] = ()
) -> Path:
    """Refuse to replace an input, or any file but an earlier one of predictions."""
    path = check_writable(file)
    if not os.path.lexists(path):
        return path
    if os.path.realpath(path) in (os.path.realpath(os.path.expanduser(name)) for name in inputs):
        raise CapsxError(f"The predictions would replace {path}, an input. Choose another name.")
    if not _holds_predictions(path):
        raise CapsxError(
            f"The predictions would replace {path}, which is not an earlier file of predictions. "
            "Move that file, or choose another name."
        )
    return path


def _holds_predictions(path: Path) -> bool:
    """Whether it is empty, or has our columns and none that the user added."""
    if path.is_file():
        with suppress(OSError, ValueError, csv.Error), path.open(encoding="utf-8") as stream:
            columns = next(csv.reader([stream.readline(2**22)]))
            first, others = columns[: len(_FIRST_COLUMNS)], columns[len(_FIRST_COLUMNS) :]
            are_ours = all(
                name in _OTHER_COLUMNS or name.startswith(_CLASS_PREFIXES) for name in others
            )
            return path.stat().st_size == 0 or (first == _FIRST_COLUMNS and are_ours)
    return False
