"""How the section names an image."""

from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from capsx.core import AnalysisRun


@dataclass(frozen=True)
class ImageName:
    index: int  #: in the whole split
    path: str | None
    label: str
    predicted: str

    def __str__(self) -> str:
        return f"image {self.index}" + (f" ({Path(self.path).name})" if self.path else "")


def name_image(run: AnalysisRun, place: int, scores: Tensor) -> ImageName:
    data, task = run.data, run.task.of_images([place])
    label = task.label_name(data.labels[place], data.classes)
    predicted = task.label_name(task.decide(scores[None].cpu())[0], data.classes)
    return ImageName(int(data.source_indices[place]), data.path(place), label, predicted)
