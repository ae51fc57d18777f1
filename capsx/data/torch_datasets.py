"""Any map-style torch Dataset, as a capsx one."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.core.architecture import UnnamedClasses
from capsx.core.dataset import Dataset, Item, item_label
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.core.tasks.naming import task_of_labels
from capsx.core.tasks.task import Task
from capsx.data.arrays.labels import MAX_CLASSES
from capsx.data.splits.groups import check_group_count
from capsx.data.tensors import one_image, prepared_image
from capsx.runtime.progress import tracked


def class_names_of(source: Any) -> Any:
    """Its `classes`, which the parts that `random_split` makes leave with their whole."""
    while isinstance(source, torch.utils.data.Subset) and not hasattr(source, "classes"):
        source = source.dataset
    return getattr(source, "classes", None)


def groups_of(source: Any) -> list[Any] | None:
    """Each item's group, from its `groups` or from those of the data sets that it wraps."""
    if isinstance(source, torch.utils.data.Subset) and "groups" not in vars(source):
        whole = groups_of(source.dataset)
        return None if whole is None else [whole[int(index)] for index in source.indices]
    if isinstance(source, torch.utils.data.ConcatDataset) and not hasattr(source, "groups"):
        parts = [groups_of(part) for part in source.datasets]
        if all(part is None for part in parts):
            return None
        # A part with no groups gets blank ones, which are refused where groups matter.
        sizes = np.diff([0, *source.cumulative_sizes]).tolist()
        return [
            name for part, size in zip(parts, sizes, strict=True) for name in part or [""] * size
        ]
    groups = getattr(source, "groups", None)
    if not isinstance(groups, Collection) or isinstance(groups, str | Mapping):
        return None
    check_group_count(groups, len(source), type(source).__name__)
    return groups.tolist() if isinstance(groups, Tensor | np.ndarray) else list(groups)


def task_stated_by(source: Any) -> Task | None:
    """The one that it states. Its `task` may well be something else of its own."""
    while isinstance(source, torch.utils.data.Subset) and not hasattr(source, "task"):
        source = source.dataset
    task = getattr(source, "task", None)
    return task if isinstance(task, Task) else None


def _label(label: Any) -> int | list[float]:
    """A class index, or a mark for each class."""
    if isinstance(label, list | tuple) or (getattr(label, "ndim", 0) == 1 and len(label) > 1):
        return [float(mark) for mark in label]
    if isinstance(label, Tensor | np.ndarray | np.floating):
        label = label.item()
    if isinstance(label, float) and not label.is_integer():
        raise ValueError(f"its label is {label}")
    return int(label)


class TorchDataset(Dataset):
    """Any map-style data set of (image, label), with each item checked as it is read.

    A label is a class index, or a row with a 1 or a 0 for each class.
    """

    def __init__(self, source: Any) -> None:
        self.source, self.name = source, type(source).__name__
        self.groups = groups_of(source)
        names = class_names_of(source)
        stated = task_stated_by(source)
        self.task = task_of_labels(self.labels) if stated is None else stated
        has_columns = self.labels.ndim == 2
        count = self.labels.shape[1] if has_columns else int(self.labels.max()) + 1
        if count > MAX_CLASSES:
            raise CapsxError(
                f"{self.name} has the label {count - 1}; the limit is {MAX_CLASSES - 1}."
            )
        self.classes = UnnamedClasses.up_to(count) if names is None else list(map(str, names))
        if has_columns:
            self.labels = self.task.checked_labels(self.labels, len(self.classes))
        elif self.labels.min() < 0 or count > len(self.classes):
            raise CapsxError(
                f"{self.name} has labels from {int(self.labels.min())} to {count - 1}; with "
                f"{len(self.classes)} classes they must be from 0 to {len(self.classes) - 1}."
            )

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> Item:
        return self.preprocessing(self.original(index)), item_label(self, index)

    def item(self, index: int) -> tuple[Any, int | list[float]]:
        """The image as the source gives it, and its label."""
        item = self.source[index]
        try:
            image, label, *_ = item
            return image, _label(label)
        except (TypeError, ValueError, RuntimeError) as error:
            raise CapsxError(
                f"Item {index} of {self.name} must be a pair (image, class index): {error}."
            ) from error

    @cached_property
    def labels(self) -> Tensor:
        labels = [self.item(index)[1] for index in tracked(range(len(self)), "Reading labels")]
        if len(set(map(np.shape, labels))) > 1:
            raise CapsxError(
                f"The labels of {self.name} differ in length. With several labels, each item needs "
                "a 1 or a 0 for every class."
            )
        return torch.tensor(labels)

    @cached_property
    def preprocessing(self) -> Preprocessing:
        channels, height, width = self.original(0).shape
        return Preprocessing(channels, (height, width))

    def prepared(self, index: int, preprocessing: Preprocessing) -> Tensor:
        return prepared_image(self.item(index)[0], preprocessing, f"Image {index} of {self.name}")

    def original(self, index: int) -> Tensor:
        return one_image(self.item(index)[0], f"Image {index} of {self.name}").cpu()


def is_map_style(items: Any) -> bool:
    """Whether it has a length and items by index, and is neither an array nor text."""
    if isinstance(
        items, Tensor | np.ndarray | str | bytes | dict | torch.utils.data.IterableDataset
    ):
        return False
    return hasattr(items, "__len__") and hasattr(items, "__getitem__")
