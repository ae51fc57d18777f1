"""How the section names an image."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from capsx.core import Dataset


@dataclass(frozen=True)
class ImageName:
    index: int  #: in the whole split
    path: str | None
    label: str
    predicted: str

    def __str__(self) -> str:
        return f"image {self.index}" + (f" ({Path(self.path).name})" if self.path else "")


def name_image(data: Dataset, place: int, scores: Tensor) -> ImageName:
    label, predicted = data.classes[int(data.labels[place])], data.classes[int(scores.argmax())]
    return ImageName(int(data.source_indices[place]), data.path(place), label, predicted)
