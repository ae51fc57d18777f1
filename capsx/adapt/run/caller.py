"""Calling someone else's module with the labels that it wants, in batches that it can cope with."""

import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from capsx.adapt.record.placing import Placement
from capsx.core import per_channel
from capsx.runtime.torch_internals import without_checkpointing
from capsx.runtime.watching import tensors_in

#: Where a module wants the axis of channels: (B, C, *S), (B, *S, C) or (B, *S).
Channels = Literal["first", "last", "absent"]


@dataclass(frozen=True)
class Labels:
    """Stand-in labels. They never matter: scores ignore them, and a decoder's mask is replaced."""

    form: Literal["absent", "none", "one-hot", "integer"] = "absent"
    classes: int = 0

    def arguments(self, like: Tensor) -> tuple[Any, ...]:
        """What to pass after the batch `like`."""
        if self.form == "absent":
            return ()
        if self.form == "none":
            return (None,)
        zeros = torch.zeros(len(like), dtype=torch.long, device=like.device)
        if self.form == "integer":
            return (zeros,)
        return (torch.eye(self.classes, dtype=like.dtype, device=like.device)[zeros],)


def label_forms(function: Callable[..., Any], class_counts: list[int]) -> Iterator[Labels]:
    """The forms of label that are worth trying on a function, the plainest first."""
    yield Labels()
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None, None)
    except (TypeError, ValueError):
        return
    yield from (Labels("none"), Labels("integer"))
    yield from (Labels("one-hot", count) for count in class_counts)


def prepare_copy(module: nn.Module, memo: dict[int, Any]) -> None:
    """Let `deepcopy` pass activations that a module keeps on itself, which it would refuse."""
    for part in module.modules():
        for _, tensor in tensors_in(vars(part)):
            if not tensor.is_leaf:
                memo[id(tensor)] = tensor.detach().clone()


class Caller(nn.Module):
    """Gives a module normalised images and stand-in labels, and knows which batches it takes."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, module: nn.Module, input_shape: Sequence[int], mean: Tensor, std: Tensor
    ) -> None:
        super().__init__()
        self.module, self.input_shape = module, tuple(input_shape)
        self.num_axes = len(input_shape) - 1
        self.register_buffer("mean", per_channel(mean, self.num_axes)[0])
        self.register_buffer("std", per_channel(std, self.num_axes)[0])
        self.channels: Channels = "first"
        #: For each of the module's channels the image's, if it takes another order, such as BGR.
        self.channel_order: list[int] | None = None
        self.labels = Labels()
        self.select: Callable[[Any], Any] | None = None  #: the user's `scores=` function
        self.smallest_batch = 1  #: a smaller batch is padded to this size
        self.fixed_batch = False  #: whether a larger batch must be split to that size too
        self.one_at_a_time = False  #: whether images must not share a pass
        self.takes_channels_last = False  #: whether that layout was found to change no result
        self.may_name_devices = True  #: False if no code of the user's runs in the module
        self.device_notes: dict[str, str] = {}  #: the `notes` of the recorded passes

    @property
    def placement(self) -> Placement:
        return Placement(self.mean.device, copies_views=self.takes_channels_last)

    def call(self, images: Tensor, labels: Labels | None = None, quickest: bool = False) -> Any:
        """With `labels`, the module's whole output; else what the scores are read from.

        A call that is made through `placement` may ask for the `quickest` memory layout.
        """
        layout = torch.contiguous_format
        is_scoring = images.is_cpu and not images.requires_grad and not self.module.training
        if quickest and self.takes_channels_last and is_scoring:
            layout = torch.channels_last
        if self.channel_order:
            images = torch.cat([images[:, index : index + 1] for index in self.channel_order], 1)
        # Taps count torch calls, so the calls are the same in either layout.
        normalised = ((images - self.mean) / self.std).contiguous(memory_format=layout)
        if self.channels == "last":
            normalised = normalised.movedim(1, -1).contiguous()
        elif self.channels == "absent":
            normalised = normalised.squeeze(1)
        with without_checkpointing():
            output = self.module(normalised, *(labels or self.labels).arguments(images))
        return self.select(output) if self.select and labels is None else output

    def in_images_order(self, decoded: Tensor) -> Tensor:
        """Images that the module made, with their channels in the order of capsx's own."""
        if order := self.channel_order:
            return torch.stack([decoded[:, order.index(index)] for index in sorted(order)], 1)
        return decoded

    def grey_images(self, count: int) -> Tensor:
        return self.mean.new_full((count, *self.input_shape), 0.5)

    def passes(self, count: int, one_at_a_time: bool) -> Iterator[tuple[Tensor, int]]:
        """For each pass, the indices of its images, padded with repeats, and how many are real."""
        step = self.smallest_batch if self.fixed_batch else count
        if one_at_a_time:
            step = 1
        for start in range(0, count, step):
            real = min(step, count - start)
            padded = max(real, self.smallest_batch)
            yield start + torch.arange(padded, device=self.mean.device).clamp(max=real - 1), real

    def __deepcopy__(self, memo: dict[int, Any]) -> "Caller":
        prepare_copy(self.module, memo)
        copied = memo[id(self)] = type(self).__new__(type(self))
        copied.__setstate__(copy.deepcopy(vars(self), memo))
        return copied
