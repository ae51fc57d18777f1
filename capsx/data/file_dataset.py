"""What the data sets of image files and of scans have in common."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.preprocessing import Preprocessing
from capsx.data.masks.prepared import prepared_mask
from capsx.data.masks.reading import read_mask
from capsx.data.pixel_range import PixelRange


class FileDataset(Dataset):
    """`files` pairs each path with a class name; `masks`, if given, has each one's mask files.

    With no `classes` there are no labels, and the names in `files` are not read.
    """

    #: True if capsx chose its size, from those of its files.
    size_is_fitted = False
    #: True if the user chose its range, which then holds even against a model's.
    range_is_given = False
    #: True if a square mask is known to show the whole of its oblong image.
    stretches_masks = False
    #: With several labels, the mask files of each class of each image.
    class_masks: Sequence[Mapping[int, Sequence[Path]]] = ()

    def __init__(
        self,
        files: Sequence[tuple[Path, str]],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        masks: Sequence[Sequence[Path]] | None = None,
    ) -> None:
        numbers = {name: index for index, name in enumerate(classes)}
        self._paths = [str(path.absolute()) for path, _ in files]
        self.set_masks(masks)
        self.labelled = bool(classes)
        if self.labelled:
            self.labels = torch.tensor([numbers[name] for _, name in files], dtype=torch.long)
        self.classes, self.preprocessing = list(classes), preprocessing

    def set_masks(self, masks: Sequence[Sequence[Path]] | None) -> None:
        self._masks = [[path.absolute() for path in paths] for paths in masks or ()]

    @property
    def paths(self) -> Sequence[str]:
        return self._paths

    def with_pixel_range(self, pixel_range: PixelRange | None) -> Self:
        data = copy.copy(self)
        data.preprocessing = dataclasses.replace(self.preprocessing, pixel_range=pixel_range)
        return data

    def __len__(self) -> int:
        return len(self._paths)

    def mask(self, index: int) -> Tensor | None:
        return prepared_mask(self, index)

    def original_mask(self, index: int) -> Tensor | None:
        if not self._masks:
            return None
        return read_mask(self._masks[index], Path(self._paths[index]), self.stretches_masks)

    def class_mask(self, index: int, label: int) -> Tensor | None:
        files = self.class_masks[index].get(label) if self.class_masks else None
        return read_mask(files, Path(self._paths[index]), self.stretches_masks) if files else None

    def path(self, index: int) -> str | None:
        return self._paths[index]
