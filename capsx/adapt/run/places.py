"""Where the scores and the class capsules lie in a forward pass."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.record.taps import ARGUMENT, Swaps, Tap
from capsx.core import CapsxError

#: What a module's output may be.
KINDS = ("lengths", "activations", "probabilities", "log-probabilities", "logits", "capsules")


@dataclass
class Place:
    """A tensor that holds (B, J) or (B, J, D), perhaps in another order and with axes of size 1."""

    where: Tap | tuple[Any, ...]  #: inside the network, or the keys to it in the output
    axes: tuple[int, ...]  #: which of its axes are B, J and D; a J of 1 has no axis
    sizes: tuple[int, ...]  #: (J,) or (J, D)

    def read(self, tensor: Tensor, count: int) -> Tensor:
        moved = tensor.movedim(self.axes, tuple(range(len(self.axes))))
        if moved.shape[: len(self.axes)] != (count, *(size for size in self.sizes if size > 1)):
            raise CapsxError(
                f"The model gave a tensor of {tuple(tensor.shape)} for {count} images."
            )
        return moved.reshape(count, *self.sizes)

    def transposed(self) -> "Place":
        """The same capsules, with J and D exchanged."""
        batch, first, second = self.axes
        return Place(self.where, (batch, second, first), self.sizes[::-1])

    def as_one_capsule(self) -> "Place":
        """A row of values, as (B, 1, D)."""
        return Place(self.where, self.axes, (1, *self.sizes))


@dataclass
class Scores:
    """Where the scores are, and how they are brought into [0, 1]."""

    place: Place
    kind: str  #: one of `KINDS`
    capsules: Place | None = None  #: the last capsules, which need not be one for each class
    detaches: list[Tap] = field(default_factory=list)  #: calls that cut off the scores' gradient

    @property
    def num_classes(self) -> int:
        return max(self.place.sizes[0], 2)

    @property
    def is_binary(self) -> bool:
        """Whether the model gives one value p, which stands for the two scores (1 - p, p)."""
        return self.place.sizes[0] == 1

    @property
    def has_class_capsules(self) -> bool:
        return self.capsules is not None and self.capsules.sizes[0] == self.num_classes

    def reattaching(self) -> Swaps:
        """Swaps that make each of `detaches` return its argument."""
        waiting: list[Tensor] = []

        def note(argument: Tensor) -> Tensor:
            waiting.append(argument)
            return argument

        swaps: Swaps = []
        for tap in self.detaches:
            swaps.append((Tap(tap.function, tap.call, ARGUMENT), note))
            swaps.append((tap, lambda _detached: waiting.pop().clone()))
        return swaps

    def convert(self, values: Tensor) -> Tensor:
        """To (B, J) in [0, 1]."""
        scores = self._in_unit_range(values)
        return torch.cat([1 - scores, scores], dim=1) if self.is_binary else scores

    def _in_unit_range(self, values: Tensor) -> Tensor:
        if self.kind == "capsules":
            return torch.linalg.vector_norm(values, dim=-1)
        if self.kind == "logits":
            return values.sigmoid() if self.is_binary else values.softmax(dim=1)
        return values.exp() if self.kind == "log-probabilities" else values
