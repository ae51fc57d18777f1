"""What the analyses share to study images that have one class each, or several, or none."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.core import AnalysisRun, Architecture, Dataset, ImageBatch, NotApplicable, Task
from capsx.toolkit import cut_name

#: One image's label or prediction: a class index, or 1, 0 or -1 for each class.
Label = int | list[int]
_MOST_NAMES = 3


def labelled_classes(data: Dataset) -> np.ndarray:
    """(N, J) bool, the classes that each image is labelled with."""
    return data.task.present(data.labels, len(data.classes)).numpy()


def rarest_classes(data: Dataset) -> np.ndarray:
    """(N,), each image's labelled class, or the rarest if it has several. It is -1 for none."""
    present = labelled_classes(data)
    by_size = np.argsort(present.sum(axis=0), kind="stable")
    return np.where(present.any(axis=1), by_size[present[:, by_size].argmax(axis=1)], -1)


def with_known_labels(data: Dataset, indices: np.ndarray) -> np.ndarray:
    """Those of which something is known. The others would all count as right."""
    is_known = data.task.known(data.labels[indices], len(data.classes)).any(dim=1).numpy()
    if not is_known.any():
        raise NotApplicable("no label of these images is known")
    return indices[is_known]


def short_names(task: Task, label: Label, names: Sequence[str], longest: int) -> list[str]:
    """The classes of one label or prediction, in a few short lines for a figure."""
    present = task.present(torch.tensor([label]), len(names))[0].nonzero()[:, 0].tolist()
    lines = [cut_name(names[each], each, longest) for each in present]
    if len(lines) > _MOST_NAMES:
        return [*lines[: _MOST_NAMES - 1], f"{len(lines) - _MOST_NAMES + 1} more"]
    return lines or ["none"]


def stream_classes(
    run: AnalysisRun,
    work: Callable[[Architecture, ImageBatch, Tensor], dict[str, Tensor]],
    images: np.ndarray,
    classes: np.ndarray,
    **options: Any,
) -> dict[str, Tensor]:
    """As `run.stream`, with a row for each pair of an image and a class. `images` must ascend.

    `work` also gets the batch's (B,) classes. An image goes through once for each of its classes.
    """
    turns = np.arange(len(images)) - np.searchsorted(images, images)
    targets, parts = torch.zeros(len(run.data), dtype=torch.long), []

    def with_targets(model: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        return work(model, batch, targets[batch.indices].to(model.device))

    for turn in np.unique(turns):
        rows = turns == turn
        targets[images[rows]] = torch.from_numpy(classes[rows])
        parts.append(run.stream(with_targets, images[rows], **options))
    places = np.argsort(np.argsort(turns, kind="stable"))
    return {name: torch.cat([part[name] for part in parts])[places] for name in parts[0]}
