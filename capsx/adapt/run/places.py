"""Where the scores and the class capsules lie in a forward pass."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.record.taps import ARGUMENT, Swaps, Tap
from capsx.core import CapsxError, Task
from capsx.core.tasks.single_label import MULTICLASS

#: What a module's output may be.
KINDS = ("lengths", "activations", "probabilities", "log-probabilities", "logits", "capsules")


@dataclass
class Place:
    """A tensor that holds (B, J) or (B, J, D), perhaps in another order and with axes of size 1."""

    where: Tap | tuple[Any, ...]  #: inside the network, or the keys to it in the output
    axes: tuple[int, ...]  #: which of its axes are B, J and D; a J of 1 has none, a matrix's D two
    sizes: tuple[int, ...]  #: (J,) or (J, D)
    #: Which of the tensor's capsules are the classes', if not all, as with one for the background.
    rows: tuple[int, ...] = ()
    capsule_count: int = 0  #: how many the tensor has, if there are `rows`

    def read(self, tensor: Tensor, count: int) -> Tensor:
        if self.rows:
            return self.whole().read(tensor, count)[:, list(self.rows)]
        moved = tensor.movedim(self.axes, tuple(range(len(self.axes))))
        leading = (count, *(size for size in self.sizes[:1] if size > 1))
        if moved.shape[: len(leading)] != leading or moved.numel() != count * math.prod(self.sizes):
            raise CapsxError(
                f"The model gave a tensor of {tuple(tensor.shape)} for {count} images."
            )
        return moved.reshape(count, *self.sizes)

    def written(self, tensor: Tensor, values: Tensor) -> Tensor:
        """A copy of the tensor, from which `read` gives these values."""
        flat = tensor.flatten().cpu().clone()
        flat[self.read(torch.arange(len(flat)).view(tensor.shape), len(values))] = values.to(flat)
        return torch.empty_like(tensor).copy_(flat.view(tensor.shape))

    def with_rows(self, rows: tuple[int, ...]) -> "Place":
        """Only these capsules, in this order."""
        count, dimensions = self.sizes
        if rows == tuple(range(count)):
            return self
        return replace(self, sizes=(len(rows), dimensions), rows=rows, capsule_count=count)

    def whole(self) -> "Place":
        """All the tensor's capsules."""
        if not self.rows:
            return self
        return Place(self.where, self.axes, (self.capsule_count, *self.sizes[1:]))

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
    #: If nothing was proven to keep them in [0, 1], what to say of a pass in which they leave it.
    range_advice: str | None = None
    task: Task = MULTICLASS  #: it says what logits stand for

    @property
    def num_classes(self) -> int:
        return 2 if self.is_binary else self.place.sizes[0]

    @property
    def is_binary(self) -> bool:
        """Whether the model gives one value p, which stands for the two scores (1 - p, p)."""
        return self.place.sizes[0] == 1 and self.task.decides_by_order()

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
        if self.range_advice and not is_in_unit_range(scores):
            raise CapsxError(
                f"The model's scores leave [0, 1] on these images. {self.range_advice}"
            )
        return torch.cat([1 - scores, scores], dim=1) if self.is_binary else scores

    def _in_unit_range(self, values: Tensor) -> Tensor:
        if len(self.place.sizes) == 2:
            values = torch.linalg.vector_norm(values, dim=-1)
        if self.kind == "logits":
            return values.sigmoid() if self.is_binary else self.task.probabilities(values)
        return values.exp() if self.kind == "log-probabilities" else values


def is_in_unit_range(scores: Tensor) -> bool:
    """But for rounding. NaN has a check of its own."""
    return not ((scores < -1e-6) | (scores > 1 + 1e-4)).any()
