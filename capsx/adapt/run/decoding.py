"""Making someone else's decoder decode any masked capsules."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor, nn

from capsx.adapt.record.placing import move_whole
from capsx.adapt.record.taps import Swapping, Swaps, Tap
from capsx.adapt.run.caller import Caller, Labels
from capsx.adapt.run.places import Place
from capsx.core import input_noun, resized
from capsx.runtime.watching import tensors_in

#: Ways to hand over (B, J, D) capsules.
FORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "as they are": lambda capsules: capsules,
    "flat": lambda capsules: capsules.flatten(1),
    "columns": lambda capsules: capsules[..., None],
    "transposed": lambda capsules: capsules.mT.flatten(1),
    "one capsule": lambda capsules: capsules.sum(dim=1),
}


@dataclass
class Decoding:
    """Runs a decoder, with our masked capsules put in at its first weights, after its own mask."""

    #: A part of the module by name, any function, or None for the whole forward pass.
    target: str | Callable[..., Any] | None
    labels: Labels
    form: str = "as they are"  #: the one of `FORMS` that the target takes
    output: tuple[Any, ...] = ()  #: the keys to the image in what it returns
    entry: Tap | None = None  #: the input of its first weights
    entry_form: str = "flat"  #: the one of `FORMS` that they take
    ends_in_sigmoid: bool = False
    size: tuple[int, ...] | None = None  #: its images' size, if not the input's
    fed_by_others: bool = False  #: whether forward gives it other capsules than the last

    def move_to(self, device: torch.device) -> None:
        """A decoder that was given apart from the network is no submodule of it."""
        if isinstance(self.target, nn.Module):
            move_whole(self.target, device)

    def call(self, caller: Caller, given: Tensor) -> Any:
        if self.target is None:
            return caller.call(given, self.labels)
        function = resolve(caller.module, self.target)
        return function(FORMS[self.form](given), *self.labels.arguments(given))

    def decode(self, caller: Caller, capsules: Tensor) -> Tensor:
        """(B, C, *S) from masked (B, J, D), for a batch of a size that the model accepts."""
        entering = FORMS[self.entry_form](capsules)
        swaps: Swaps = [(self.entry, lambda own: entering.reshape(own.shape))] if self.entry else []
        given = capsules if self.target else caller.grey_images(len(capsules))
        with Swapping(swaps, caller.placement):
            output = self.call(caller, given)
        channels, *input_size = caller.input_shape
        images = dict(tensors_in(output))[self.output]
        size = self.size or input_size
        if caller.channels == "last" and images.shape[1:] != (channels, *size):
            images = images.reshape(len(capsules), *size, channels).movedim(-1, 1)
        images = images.reshape(len(capsules), channels, *size)
        return resized(images, input_size) if self.size else images

    def __str__(self) -> str:
        parts = [getattr(self.target, "__name__", str(self.target or "inside forward"))]
        if self.fed_by_others:
            parts.append("forward feeds it other capsules of the same shape, and capsx these")
        if self.size:
            size, noun = " x ".join(map(str, self.size)), input_noun(len(self.size))
            parts.append(f"its {size} {noun}s are resized to the input's size")
        return "; ".join(parts)


def resolve(module: nn.Module, target: str | Callable[..., Any]) -> Callable[..., Any]:
    return attrgetter(target)(module) if isinstance(target, str) else target


class WrappedDecoder(nn.Module):
    """Takes masked (B, J, D) class capsules, and returns (B, C, *S); images are in [0, 1]."""

    def __init__(self, caller: Caller, decoding: Decoding, place: Place) -> None:
        super().__init__()
        self.decoding, self.place = decoding, place
        self._caller = [caller]  # in a list, or it would be a submodule twice

    def forward(self, capsules: Tensor) -> Tensor:
        (caller,) = self._caller
        if self.place.rows:  # capsules that belong to no class are masked too
            whole = capsules.new_zeros(len(capsules), *self.place.whole().sizes)
            whole[:, list(self.place.rows)] = capsules
            capsules = whole
        decoded = []
        for indices, real in caller.passes(len(capsules), one_at_a_time=False):
            decoded.append(self.decoding.decode(caller, capsules[indices])[:real])
        images = torch.cat(decoded)
        if not self.decoding.ends_in_sigmoid:  # so it reconstructs the normalised image
            images = images * caller.std + caller.mean
        return caller.in_images_order(images).clamp(0, 1) if caller.num_axes == 2 else images
