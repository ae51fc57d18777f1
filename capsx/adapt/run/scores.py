"""Reading the class scores and the class capsules out of a forward pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.record.taps import Tap
from capsx.core import CapsxError

#: What a module's output may be.
KINDS = ("lengths", "activations", "probabilities", "log-probabilities", "logits", "capsules")


@dataclass
class Place:
    """A tensor that holds (B, J) or (B, J, D), perhaps in another order and with axes of size 1."""

    where: Tap | tuple[Any, ...]  #: inside the network, or the keys to it in the output
    axes: tuple[int, ...]  #: which of its axes are B, J and D
    sizes: tuple[int, ...]  #: (J,) or (J, D)

    def read(self, tensor: Tensor, count: int) -> Tensor:
        moved = tensor.movedim(self.axes, tuple(range(len(self.axes))))
        if moved.shape[: len(self.axes)] != (count, *self.sizes):
            raise CapsxError(
                f"The model gave a tensor of {tuple(tensor.shape)} for {count} images."
            )
        return moved.reshape(count, *self.sizes)


@dataclass
class Scores:
    """Where the scores are, and how they are brought into [0, 1]."""

    place: Place
    kind: str  #: one of `KINDS`
    capsules: Place | None = None  #: the class capsules

    @property
    def num_classes(self) -> int:
        return self.place.sizes[0]

    def convert(self, values: Tensor) -> Tensor:
        """To (B, J) in [0, 1]."""
        if self.kind == "capsules":
            return torch.linalg.vector_norm(values, dim=-1)
        if self.kind == "logits":
            return values.softmax(dim=1)
        return values.exp() if self.kind == "log-probabilities" else values
