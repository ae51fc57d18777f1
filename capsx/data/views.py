"""A data set seen through another choice of images, preprocessing or class numbers."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor

from capsx.core.dataset import (
    ArrayDataset,
    Dataset,
    Item,
    checked_batch,
    item_label,
    item_labels,
    redefines,
)
from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Preprocessing
from capsx.data.file_values import usual_shape
from capsx.data.image_dataset import ImageFiles
from capsx.data.masks.prepared import prepared_mask
from capsx.data.tensors import without_second_crop
from capsx.data.torch_datasets import TorchDataset, groups_of
from capsx.data.transforms.preprocessing import UserPreprocessing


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
        self.indices = torch.arange(len(source)) if indices is None else indices.cpu()
        self.preprocessing = _suited_to(underlying(source), preprocessing or source.preprocessing)
        self.classes = classes or source.classes
        self.name, self.top_k, self.unsplit = source.name, source.top_k, source.unsplit
        self.description, self.recipe_changes = source.description, source.recipe_changes
        self.split_sizes, self.passed_over = source.split_sizes, source.passed_over
        self.notes, self.thread_safe = source.notes, source.thread_safe
        self.split_name, self.other_splits = source.split_name, source.other_splits
        self.source_indices = source.source_indices[self.indices]
        if (groups := groups_of(source)) is not None:
            self.groups = [groups[index] for index in self.indices.tolist()]
        self.labelled, self.task = source.labelled, source.task
        if self.labelled:
            labels = source.labels.cpu()[self.indices]
            if renumber is not None:
                labels = self.task.renumbered(labels, renumber, len(self.classes))
            self.labels = labels
            if classes is not None:
                self._rename_classes(renumber)

    def _rename_classes(self, renumber: Tensor | None) -> None:
        old = self.source.classes
        places = torch.arange(len(old)) if renumber is None else renumber
        if renumber is None and len(self.classes) > len(old):
            self.labels = self.task.renumbered(self.labels, places, len(self.classes))
        new = [self.classes[place] for place in places.tolist() if place < len(self.classes)]
        self.task = self.task.renamed(dict(zip(old, new, strict=False)))

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Item:
        return self.prepared(index, self.preprocessing), item_label(self, index)

    def prepared(self, index: int, preprocessing: Preprocessing) -> Tensor:
        if isinstance(self.source, ImageFiles | TorchDataset | View):
            return self.source.prepared(int(self.indices[index]), preprocessing)
        return preprocessing(self.original(index))

    def batch(self, indices: Sequence[int]) -> tuple[Tensor, Tensor]:
        if redefines(self, View, "__getitem__", "prepared", "original"):
            return super().batch(indices)
        rows = [int(index) for index in indices]
        images = self.prepared_batch(rows, self.preprocessing)
        return checked_batch(self, images, item_labels(self, rows))

    def prepared_batch(self, indices: list[int], preprocessing: Preprocessing) -> Tensor:
        """`prepared` for each index, stacked."""
        source, rows = self.source, self.indices[indices].tolist()
        if isinstance(source, ImageFiles | View):
            return source.prepared_batch(rows, preprocessing)
        if _is_plain_array(source, preprocessing.shape) and not _is_users(preprocessing):
            return source.batch(rows)[0]
        return torch.stack([self.prepared(index, preprocessing) for index in indices])

    def original(self, index: int) -> Tensor:
        return self.source.original(int(self.indices[index]))

    def mask(self, index: int) -> Tensor | None:
        return prepared_mask(self, index)

    def original_mask(self, index: int) -> Tensor | None:
        return self.source.original_mask(int(self.indices[index]))

    def path(self, index: int) -> str | None:
        return self.source.path(int(self.indices[index]))


class Interleaved(View):
    """Several readings of the same images, of which `choices` names one for each image."""

    def __init__(self, readings: Sequence[View], choices: Sequence[int]) -> None:
        super().__init__(readings[0])
        self._readings = [readings[choice] for choice in choices]

    def prepared(self, index: int, preprocessing: Preprocessing) -> Tensor:
        return self._readings[index].prepared(index, preprocessing)

    def prepared_batch(self, indices: list[int], preprocessing: Preprocessing) -> Tensor:
        return torch.stack([self.prepared(index, preprocessing) for index in indices])

    def original(self, index: int) -> Tensor:
        return self._readings[index].original(index)


def chosen_images(data: Dataset, indices: Sequence[int]) -> Dataset:
    """The images that a user named by their indices."""
    for index in indices:
        if not 0 <= index < len(data):
            raise CapsxError(
                f"There is no image {index} in {data.name}: its indices run from 0 to "
                f"{len(data) - 1}."
            )
    return View(data, torch.tensor(indices))


def underlying(data: Dataset) -> Dataset:
    """The data set at the bottom of any views."""
    while isinstance(data, View):
        data = data.source
    return data


def rows_in_underlying(data: Dataset) -> list[int]:
    """Each image's index in the data set at the bottom of any views."""
    rows = torch.arange(len(data))
    while isinstance(data, View):
        rows, data = data.indices[rows], data.source
    return rows.tolist()


def in_own_size(training: Dataset) -> Dataset:
    """A part of a data set, at the size that it would get if there were no other images."""
    files = underlying(training)
    if not isinstance(files, ImageFiles) or not files.size_is_fitted:
        return training
    paths = [Path(files.paths[row]) for row in rows_in_underlying(training)]
    resized = copy.copy(training)
    resized.preprocessing = replace(training.preprocessing, size=usual_shape(paths).size)
    return resized


def _suited_to(data: Dataset, preprocessing: Preprocessing) -> Preprocessing:
    """A data set that keeps no originals of its own may hold a model's inputs already."""
    if isinstance(data, TorchDataset):
        return without_second_crop(preprocessing, (data.item(i)[0] for i in range(len(data))))
    if redefines(data, Dataset, "original"):
        return preprocessing
    was_read_from_files = isinstance(data, ArrayDataset) and type(data) is not ArrayDataset
    if was_read_from_files and _is_users(preprocessing):
        return preprocessing
    return without_second_crop(preprocessing, (image for image, _ in islice(data, 1)))


def _is_users(preprocessing: Preprocessing) -> bool:
    return isinstance(preprocessing, UserPreprocessing)


def _is_plain_array(data: Dataset, shape: tuple[int, ...]) -> bool:
    """Whether its images are the rows of one array, and already of this shape."""
    return (
        isinstance(data, ArrayDataset)
        and not redefines(data, ArrayDataset, "__getitem__", "original", "batch")
        and data.images[0].shape == shape
    )
