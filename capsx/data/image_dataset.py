"""A data set of image files, each read only when it is asked for."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.preprocessing import Preprocessing
from capsx.data.images import natural_order, read_image
from capsx.data.masks import read_mask
from capsx.data.prepared_masks import prepared_mask

_SAMPLE = 64


def ordered_classes(names: Iterable[str]) -> list[str]:
    """Alphabetical, except that 2 comes before 10."""
    unique = set(names)
    if all(name.removeprefix("-").isdecimal() for name in unique):
        return sorted(unique, key=lambda name: (int(name), name))
    return sorted(unique, key=natural_order)


def usual_shape(paths: Sequence[Path]) -> Preprocessing:
    """The commonest size in an even sample of the images; grey unless one of them has colour."""
    sizes: Counter[tuple[int, int]] = Counter()
    channels = 1
    for path in paths[:: math.ceil(len(paths) / _SAMPLE)]:
        image = read_image(path)
        sizes[image.shape[1], image.shape[2]] += 1
        if (image != image[:1]).any():
            channels = 3
    return Preprocessing(channels, sizes.most_common(1)[0][0])


class ImageFiles(Dataset):
    """`files` pairs each path with a class name; `masks`, if given, has each one's mask files."""

    def __init__(
        self,
        files: Sequence[tuple[Path, str]],
        classes: Sequence[str],
        preprocessing: Preprocessing,
        masks: Sequence[Sequence[Path]] | None = None,
    ) -> None:
        numbers = {name: index for index, name in enumerate(classes)}
        self._paths = [str(path.absolute()) for path, _ in files]
        self._masks = [[path.absolute() for path in paths] for paths in masks or ()]
        self.labels = torch.tensor([numbers[name] for _, name in files], dtype=torch.long)
        self.classes, self.preprocessing = list(classes), preprocessing

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.preprocessing(self.original(index)), int(self.labels[index])

    def original(self, index: int) -> Tensor:
        return read_image(self._paths[index])

    def mask(self, index: int) -> Tensor | None:
        return prepared_mask(self, index)

    def original_mask(self, index: int) -> Tensor | None:
        if not self._masks:
            return None
        return read_mask(self._masks[index], Path(self._paths[index]))

    def path(self, index: int) -> str | None:
        return self._paths[index]
