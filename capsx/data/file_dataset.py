"""What the data sets of image files and of scans have in common."""

import copy
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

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
        self._paths: Sequence[str] = [str(path.absolute()) for path, _ in files]
        self.set_masks(masks)
        self.labelled = bool(classes)
        if self.labelled:
            self.labels = torch.tensor([numbers[name] for _, name in files], dtype=torch.long)
        self.classes, self.preprocessing = list(classes), preprocessing

    def set_masks(self, masks: Sequence[Sequence[Path]] | None) -> None:
        self._masks: Sequence[Sequence[Path]] = [
            [path.absolute() for path in paths] for paths in masks or ()
        ]

    @property
    def paths(self) -> Sequence[str]:
        return self._paths

    def with_pixel_range(self, pixel_range: PixelRange | None) -> Self:
        data = copy.copy(self)
        data.preprocessing = dataclasses.replace(self.preprocessing, pixel_range=pixel_range)
        return data

    def all_files(self) -> Iterator[str]:
        """Every file that it may read, masks included. A series counts as its folder."""
        yield from self._paths
        for files in (*self._masks, *(each for row in self.class_masks for each in row.values())):
            yield from map(str, files)

    def located_by(self, locate: Callable[[str], str]) -> Self:
        """A copy that asks `locate` where each of `all_files` is, whenever it needs that file."""
        data = copy.copy(self)
        data._paths, data._masks = _Located(self._paths, locate), _Located(self._masks, locate)
        data.class_masks = _Located(self.class_masks, locate)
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


class _Located(Sequence[Any]):
    """Paths, or lists or mappings of them, each of which is located only when it is asked for."""

    def __init__(self, items: Sequence[Any], locate: Callable[[str], str]) -> None:
        self._items, self._locate = items, locate

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, index: Any) -> Any:
        return self._located(self._items[index])

    def _located(self, item: Any) -> Any:
        if isinstance(item, str | Path):
            return type(item)(self._locate(str(item)))
        if isinstance(item, Mapping):
            return {key: self._located(files) for key, files in item.items()}
        return [self._located(each) for each in item]
