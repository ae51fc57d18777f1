"""How inputs in capsx's layout become those that a file takes."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.run.caller import Channels


@dataclass(frozen=True)
class LabelInput:
    name: str
    shape: tuple[int, ...]  #: for one image
    dtype: torch.dtype

    def for_class(self, label: int, images: Tensor) -> Tensor:
        """One-hot, or the class's number if there is room for one number only."""
        width = math.prod(self.shape)
        row = [label] if width == 1 else [place == label for place in range(width)]
        labels = torch.tensor(row, dtype=self.dtype, device=images.device)
        return labels.reshape(self.shape).expand(len(images), *self.shape)


@dataclass(frozen=True)
class Layout:
    name: str  #: of the file's input
    shape: tuple[int, ...]  #: (C, *S)
    channels: Channels
    labels: tuple[LabelInput, ...] = ()
    scale: float = 1.0  #: the value of white

    def file_inputs(self, images: Tensor, label: int = 0) -> dict[str, Tensor]:
        if images.shape[1:] != self.shape:
            raise ValueError(f"it takes inputs of {self.shape}, got {tuple(images.shape[1:])}")
        given = images if self.scale == 1 else images * self.scale
        if self.channels == "last":
            given = given.movedim(1, -1)
        elif self.channels == "absent":
            given = given.squeeze(1)
        return {self.name: given} | {e.name: e.for_class(label, images) for e in self.labels}

    def as_capsx_has_it(self, output: Tensor) -> Tensor:
        """A decoder's images, flat or not, get their channels first. Other outputs stay."""
        channels, *size = self.shape
        if self.channels != "last":
            return output
        if output.shape[1:] == (math.prod(self.shape),) and channels > 1:
            output = output.reshape(-1, *size, channels)
        is_image = output.ndim == len(size) + 2 and output.shape[-1] == channels
        # Capsules have three axes, as signals do, so those must have the input's length.
        if is_image and (len(size) > 1 or output.shape[1] == size[0]):
            return output.movedim(-1, 1)
        return output
