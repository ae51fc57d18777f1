"""Where an explained image came from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from capsx.core.preprocessing import Preprocessing


@dataclass(frozen=True)
class Source:
    """What is not known is None. Originals are read again when drawn, since they may be large."""

    file: str | None = None
    index: int | None = None  #: in its data set's split
    label: str | None = None  #: the true class
    read: Callable[[], Tensor] | None = None  #: the original, (C, H, W)
    read_mask: Callable[[], Tensor | None] | None = None  #: the original's true mask, (H, W)
    preprocessing: Preprocessing | None = None  #: what made the input from the original
    inverted: bool = False  #: dark and light were swapped after that
    group: str | None = None  #: its patient or other group
    #: The millimetres that a scan spans along each axis, which resizing does not change. Its axes
    #: run to the patient's right, to the front and up.
    extent: tuple[float, ...] | None = None
    #: The classes that the one true mask stands for. None for all, as with one label.
    masked_classes: frozenset[int] | None = None
    read_class_mask: Callable[[int], Tensor | None] | None = None  #: for any other class

    def has_mask_of(self, target: int) -> bool:
        """Whether a mask of the whole image says where this class is."""
        return self.masked_classes is None or target in self.masked_classes

    def of_class(self, target: int) -> "Source":
        """The source with the true mask of one class."""
        if self.has_mask_of(target):
            return self
        read = self.read_class_mask
        return replace(self, read_mask=partial(read, target) if read else None)

    def spacing(self, size: Sequence[int]) -> tuple[float, ...] | None:
        """The millimetres between a scan's voxels, once it has this size."""
        if self.extent is None:
            return None
        return tuple(span / side for span, side in zip(self.extent, size, strict=True))

    def prepared_mask(self) -> Tensor | None:
        """The true mask, cropped and resized as the image was."""
        mask = self.read_mask() if self.read_mask else None
        if mask is None or self.preprocessing is None:
            return None
        return self.preprocessing.reframe_mask(mask)


def of_classes(sources: Sequence[Source], targets: Tensor) -> list[Source]:
    """Each source with the mask of its row's target."""
    return [source.of_class(each) for source, each in zip(sources, targets.tolist(), strict=False)]


def true_masks(sources: Sequence[Source], missing_as_empty: bool = False) -> Tensor | None:
    """(B, H, W) at the inputs' size; None unless every image has one, or some may be missing."""
    masks = [source.prepared_mask() for source in sources]
    known = [mask for mask in masks if mask is not None]
    if not known or (len(known) < len(masks) and not missing_as_empty):
        return None
    return torch.stack([torch.zeros_like(known[0]) if mask is None else mask for mask in masks])
