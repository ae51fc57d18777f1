"""A model's scores for any images, and the CSV file that holds them."""

import csv
import logging
import numbers
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.api import plugin_calls
from capsx.core import Architecture, CapsxError, Dataset
from capsx.core.options import in_range
from capsx.data.inputs import as_images
from capsx.data.mask_pairing import images_without_masks
from capsx.data.matching import for_model
from capsx.data.polarity import warn_of_polarity
from capsx.data.torch_datasets import as_dataset
from capsx.report.csv_files import write_csv
from capsx.runtime.atomic_files import check_writable
from capsx.runtime.modes import check_model
from capsx.runtime.progress import progress_bar
from capsx.training.accuracy import AccuracySummary, is_correct

_FIRST_COLUMNS = ["index", "path", "predicted", "score"]
_LABEL_COLUMNS = ["label", "correct"]


@dataclass
class Predictions:
    """What a model says of each image. Every tensor is on the CPU."""

    scores: Tensor  #: (N, J). A capsule network's are lengths, which need not sum to 1.
    classes: Sequence[str]
    #: Each image's file, or None if it came from none.
    paths: Sequence[str | None] = field(repr=False)
    #: (N,), each image's place among those given, or in the whole split of a data set.
    indices: Tensor = field(repr=False)
    labels: Tensor | None = None  #: (N,) class indices, if a data set gave them
    #: An image counts as correct if its label is among this many top classes.
    top_k: int = 1

    def __len__(self) -> int:
        return len(self.scores)

    @property
    def predicted(self) -> Tensor:
        """(N,), the index of each image's highest score."""
        return self.scores.argmax(dim=1)

    @property
    def correct(self) -> Tensor | None:
        """(N,) bool, or None without labels."""
        return None if self.labels is None else is_correct(self.scores, self.labels, self.top_k)

    @property
    def accuracy(self) -> AccuracySummary | None:
        """Accuracy, balanced accuracy and the majority's share, or None without labels."""
        if self.labels is None:
            return None
        return AccuracySummary.of(self.labels, self.predicted, self.classes, self.correct)

    def save(self, file: str | os.PathLike[str]) -> Path:
        """Write a CSV file with a row for each image.

        Raises:
            CapsxError: if the file exists and is not an earlier one of predictions.
        """
        return write_csv(check_destination(file), self._rows())

    def _rows(self) -> Iterator[dict[str, Any]]:
        score_columns = [f"score_{name}" for name in self.classes]
        if len(set(score_columns)) < len(score_columns):
            score_columns = [f"score_{index}_{name}" for index, name in enumerate(self.classes)]
        correct = self.correct
        for row, predicted in enumerate(self.predicted.tolist()):
            scores = self.scores[row].tolist()
            cells = {
                "index": int(self.indices[row]),
                "path": self.paths[row],
                "predicted": self.classes[predicted],
                "score": scores[predicted],
            }
            if self.labels is not None and correct is not None:
                cells |= {
                    "label": self.classes[int(self.labels[row])],
                    "correct": int(correct[row]),
                }
            yield cells | dict(zip(score_columns, scores, strict=True))


def predict(
    model: Architecture,
    images: Any,
    *,
    invert: bool = False,
    batch_size: int = plugin_calls.BATCH_SIZE,
) -> Predictions:
    """Classify images, reading one batch at a time.

    Args:
        model: from `build`, `load` or `wrap`.
        images: a (B, C, H, W) tensor or array in [0, 1], a Pillow image, a file, a folder, or a
            list of those; or a data set, whose labels are then kept. A folder is searched to any
            depth, and its masks are passed over.
        invert: swap dark and light, as for a scan of ink on paper.
        batch_size: halved whenever the device runs out of memory.

    Returns:
        `Predictions`, with `scores` (N, J), `predicted` (N,) and `save`.

    Raises:
        CapsxError: if an image cannot be read or does not fit, the model does not know a data
            set's classes, or a score is not finite.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> found = capsx.predict(model, capsx.dataset("digits", limit=30))
        >>> found.scores.shape, found.predicted.shape
        (torch.Size([30, 10]), torch.Size([30]))
    """
    check_model(model)
    in_range("batch_size", batch_size, 1, plugin_calls.LARGEST_BATCH_SIZE)
    if _is_data_set(images):
        return predict_data(model, for_model(as_dataset(images), model), invert, batch_size)

    items = expand_folders(images if isinstance(images, list | tuple) else [images])
    paths = [path for item in items for path in _paths_of(item)]
    batches = (as_images(batch, model) for batch in _in_batches(items, batch_size))
    scores, medians = _score(model, batches, len(paths), invert, batch_size)
    if files := [row for row, path in enumerate(paths) if path]:
        names = [Path(str(paths[row])).name for row in files]
        warn_of_polarity(model, medians[files, None], names, invert)
    return Predictions(scores, list(model.classes), paths, torch.arange(len(scores)))


def predict_data(
    model: Architecture,
    data: Dataset,
    invert: bool = False,
    batch_size: int = plugin_calls.BATCH_SIZE,
) -> Predictions:
    """For data that already suits the model."""
    batches = (images for images, _ in data.batches(batch_size))
    scores, _ = _score(model, batches, len(data), invert, batch_size)
    paths = [data.path(index) for index in range(len(data))]
    return Predictions(
        scores, list(data.classes), paths, data.source_indices, data.labels, data.top_k
    )


def _score(
    model: Architecture, batches: Iterable[Tensor], count: int, invert: bool, batch_size: int
) -> tuple[Tensor, Tensor]:
    """(N, J) scores, and each image's median, which shows whether its background is light."""
    scores, medians, done = [], [], 0
    with progress_bar("Predicting", count) as update:
        for batch in batches:
            images = 1 - batch if invert else batch.clone()  # a model may write in its input
            medians.append(images.flatten(1).cpu().median(dim=1).values)
            scores.append(plugin_calls.predict(model, images, batch_size).float())
            done += len(images)
            update(done)
    return torch.cat(scores), torch.cat(medians)


def _is_data_set(images: Any) -> bool:
    if isinstance(images, list | tuple):
        return bool(images) and _is_labelled_image(images[0])
    if isinstance(images, Tensor | np.ndarray | str | bytes | dict):
        return False
    return hasattr(images, "__len__") and hasattr(images, "__getitem__")


def _is_labelled_image(item: Any) -> bool:
    if not isinstance(item, list | tuple) or len(item) < 2:
        return False
    return isinstance(item[1], numbers.Number) or getattr(item[1], "ndim", None) in (0, 1)


def expand_folders(items: Sequence[Any]) -> list[Any]:
    """The items, with each folder replaced by its images, and each inner list by its items."""
    if not items:
        raise CapsxError("There are no images: the list is empty.")
    expanded: list[Any] = []
    for item in items:
        if isinstance(item, list | tuple):
            expanded += expand_folders(item)
        elif isinstance(item, str | os.PathLike) and os.path.isdir(os.path.expanduser(item)):
            files, masks = images_without_masks(Path(item).expanduser())
            if masks:
                logging.getLogger("capsx").info(f"{item}: passed over masks ({masks:,}).")
            if not files:
                raise CapsxError(f"There are no images in {item}.")
            expanded += files
        else:
            expanded.append(item)
    return expanded


def _is_stack(item: Any) -> bool:
    return isinstance(item, Tensor | np.ndarray) and item.ndim == 4 and len(item) > 0


def _paths_of(item: Any) -> list[str | None]:
    """An entry for each image of the item."""
    if isinstance(item, str | os.PathLike):
        return [os.fspath(item)]
    return [None] * len(item) if _is_stack(item) else [None]


def _in_batches(items: Sequence[Any], size: int) -> Iterator[Any]:
    """Lists of single images, and slices of stacked ones, in their order."""
    singles: list[Any] = []
    for item in items:
        if singles and (len(singles) == size or _is_stack(item)):
            yield singles
            singles = []
        if _is_stack(item):
            yield from (item[start : start + size] for start in range(0, len(item), size))
        else:
            singles.append(item)
    if singles:
        yield singles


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
            are_ours = all(name in _LABEL_COLUMNS or name.startswith("score_") for name in others)
            return path.stat().st_size == 0 or (first == _FIRST_COLUMNS and are_ours)
    return False
