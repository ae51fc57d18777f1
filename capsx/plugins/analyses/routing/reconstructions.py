"""Each image decoded from its labelled class's capsule, and those that come out worst."""

from collections.abc import Callable
from dataclasses import dataclass, field

import torch
from torch import Tensor

from capsx.core import NOT_IN_JSON
from capsx.plugins.analyses.routing.image_names import ImageName
from capsx.plugins.analyses.routing.layers import FEW_UNITS
from capsx.toolkit import counted

WORST_LISTED = 12


@dataclass(frozen=True)
class Reconstruction(ImageName):
    error: float  #: the mean squared error of its pixels
    picture: Tensor = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    reconstruction: Tensor = field(repr=False, compare=False, metadata=NOT_IN_JSON)

    @property
    def image(self) -> ImageName:
        return ImageName(self.index, self.path, self.label, self.predicted)


@dataclass(frozen=True)
class Reconstructions:
    """Each image decoded from its labelled class's capsule."""

    images: int
    units: int  #: the independent ones among them
    mean_error: float
    mean_image_error: float  #: that of always drawing the mean of these images
    worst: list[Reconstruction]


class ReconstructionTally:
    """Running totals, which do not grow with the number of images."""

    def __init__(self) -> None:
        self._images, self._errors, self._squares = 0, 0.0, 0.0
        self._pixels = torch.zeros((), dtype=torch.float64)
        self._worst: list[Reconstruction] = []

    def add(self, images: Tensor, decoded: Tensor, name: Callable[[int], ImageName]) -> None:
        """`name` describes a row of the batch."""
        errors = (decoded - images).square().flatten(1).mean(dim=1)
        self._images += len(images)
        self._errors += float(errors.double().sum())
        self._pixels = self._pixels + images.double().sum(dim=0)
        self._squares += float(images.double().square().flatten(1).mean(dim=1).sum())
        for row in errors.argsort(descending=True, stable=True)[:WORST_LISTED].tolist():
            # Copies, since a view would keep its whole batch alive.
            worst = Reconstruction(
                **vars(name(row)),
                error=float(errors[row]),
                picture=images[row].clone(),
                reconstruction=decoded[row].clone(),
            )
            self._worst.append(worst)
        self._worst.sort(key=lambda each: -each.error)
        del self._worst[WORST_LISTED:]

    def figures(self, units: int) -> Reconstructions:
        square_of_mean = float((self._pixels / self._images).square().mean())
        variance = max(0.0, self._squares / self._images - square_of_mean)
        return Reconstructions(
            self._images, units, self._errors / self._images, variance, self._worst
        )


def reconstructions_conclusion(found: Reconstructions) -> str:
    images = counted(found.images, "image")
    facts = f"Over {images} the mean squared error is {found.mean_error:.4f}"
    if found.units < FEW_UNITS:
        enough = FEW_UNITS if found.units == found.images else f"{FEW_UNITS} independent units"
        return f"{facts}. It takes at least {enough} to judge the decoder."
    facts += f", where always drawing their mean gives {found.mean_image_error:.4f}."
    if found.mean_error >= found.mean_image_error:
        return f"The decoder does no better than the mean image, so its worst say little. {facts}"
    return f"The decoder does better than the mean image. {facts}"
