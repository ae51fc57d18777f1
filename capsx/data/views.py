"""Subsets of a data set, and a data set as a particular model needs it."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.core.architecture import Architecture
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.data.inputs import one_image


class View(Dataset):
    """Some of a data set's images, perhaps preprocessed anew or with its classes renumbered."""

    def __init__(
        self,
        source: Dataset,
        indices: Tensor | None = None,
        preprocessing: Preprocessing | None = None,
        classes: Sequence[str] | None = None,
        renumber: Tensor | None = None,
    ) -> None:
        self.source = source
        self.indices = torch.arange(len(source)) if indices is None else indices
        self.preprocessing = preprocessing or source.preprocessing
        self.classes = classes or source.classes
        self.name, self.top_k, self.unsplit = source.name, source.top_k, source.unsplit
        self.description, self.recipe_changes = source.description, source.recipe_changes
        self.split_sizes, self.passed_over = source.split_sizes, source.passed_over
        self.notes = source.notes
        self.source_indices = source.source_indices[self.indices]
        labels = source.labels[self.indices]
        self.labels = labels if renumber is None else renumber[labels]

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.preprocessing(self.original(index)), int(self.labels[index])

    def original(self, index: int) -> Tensor:
        return self.source.original(int(self.indices[index]))

    def mask(self, index: int) -> Tensor | None:
        return self.source.mask(int(self.indices[index]))

    def path(self, index: int) -> str | None:
        return self.source.path(int(self.indices[index]))


class _Foreign(Dataset):
    """Any map-style data set of (image, label), with each item checked as it is read."""

    def __init__(self, source: Any) -> None:
        self.source, self.name = source, type(source).__name__
        named = getattr(source, "classes", None)
        count = int(self.labels.max()) + 1
        self.classes = [str(name) for name in (range(count) if named is None else named)]
        if self.labels.min() < 0 or count > len(self.classes):
            raise CapsxError(
                f"{self.name} has labels from {int(self.labels.min())} to {count - 1}; with "
                f"{len(self.classes)} classes they must be from 0 to {len(self.classes) - 1}."
            )

    def __len__(self) -> int:
        return len(self.source)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.preprocessing(self.original(index)), self._item(index)[1]

    def _item(self, index: int) -> tuple[Any, int]:
        item = self.source[index]
        try:
            image, label, *_ = item
            return image, int(label)
        except (TypeError, ValueError, RuntimeError) as error:
            raise CapsxError(
                f"Item {index} of {self.name} must be a pair (image, class index): {error}."
            ) from error

    @cached_property
    def labels(self) -> Tensor:
        return torch.tensor([self._item(index)[1] for index in range(len(self))])

    @cached_property
    def preprocessing(self) -> Preprocessing:
        channels, height, width = self.original(0).shape
        return Preprocessing(channels, (height, width))

    def original(self, index: int) -> Tensor:
        return one_image(self._item(index)[0], f"Image {index} of {self.name}")


def as_dataset(data: Any) -> Dataset:
    """A capsx Dataset as it is, or any map-style torch Dataset dressed as one."""
    if isinstance(data, str) or not (hasattr(data, "__len__") and hasattr(data, "__getitem__")):
        raise CapsxError(
            f"Expected a data set with a length and (image, label) items, got "
            f"{type(data).__name__}. For a name or a path, use capsx.dataset(...)."
        )
    if len(data) == 0:
        raise CapsxError("The data set has no images.")
    return data if isinstance(data, Dataset) else _Foreign(data)


def is_unnamed(classes: Sequence[str]) -> bool:
    return list(classes) == [str(index) for index in range(len(classes))]


def for_model(data: Dataset, model: Architecture) -> Dataset:
    """The data with the model's preprocessing, and its labels matched to the model's by name."""
    places = {name: index for index, name in enumerate(model.classes)}
    if all(name in places for name in data.classes):
        renumber = torch.tensor([places[name] for name in data.classes])
        return View(data, None, model.preprocessing, model.classes, renumber)
    if is_unnamed(model.classes) and len(data.classes) == model.num_classes:
        return View(data, None, model.preprocessing)
    if is_unnamed(data.classes) and len(data.classes) <= model.num_classes:
        return View(data, None, model.preprocessing, model.classes)
    strangers = [name for name in data.classes if name not in places]
    raise CapsxError(
        f"The model does not know these classes of {data.name}: {', '.join(strangers[:10])}. Its "
        f"{model.num_classes} classes are {', '.join(model.classes[:30])}. Use matching data."
    )


def masks_of(data: Dataset, indices: Sequence[int]) -> Tensor | None:
    """(B, H, W) true masks, cropped and resized as the images are; None if there are none."""
    masks = [data.mask(index) for index in indices]
    known = [data.preprocessing.reframe(m[None].float())[0] for m in masks if m is not None]
    if len(known) < len(masks):
        return None
    # Relative to the peak, so that a small mask survives shrinking.
    return torch.stack([(mask >= mask.max() / 2) & (mask > 0) for mask in known])
