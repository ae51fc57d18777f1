"""Telling a model of 1-D signals or 3-D volumes from one of images."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn

from capsx.adapt.detect.probe import WrongExample
from capsx.adapt.record.placing import Placement, Placing
from capsx.core import CapsxError
from capsx.runtime.watching import ModuleCall, StopPass, watching_modules

ONLY_IMAGES = "capsx explains 2-D images only, in batches of (B, C, H, W)"
_INPUTS = {1: "1-D signals", 3: "3-D volumes"}


@contextmanager
def images_only(module: nn.Module, example: Any) -> Iterator[None]:
    """Refuse a model that is not for images, at once or when the example fails inside the block."""
    kinds = nn.Conv1d | nn.Conv2d | nn.Conv3d
    convolutions = {name: part for name, part in module.named_modules() if isinstance(part, kinds)}
    ranks = [len(part.kernel_size) for part in convolutions.values()]
    rank = _misfed_rank(module, convolutions) if set(ranks) - {2} else None
    if rank:
        raise CapsxError(f"{ONLY_IMAGES}. {type(module).__name__} takes {_INPUTS[rank]}.")
    if getattr(example, "ndim", 0) > 4:
        raise CapsxError(f"{ONLY_IMAGES}, and example= has the shape {tuple(example.shape)}.")
    try:
        yield
    except CapsxError as error:
        is_unfit = isinstance(error, WrongExample)
        rank = ranks[0] if ranks else next((n for n in _INPUTS if f"conv{n}d" in str(error)), 2)
        if rank == 2 or not (is_unfit or getattr(example, "ndim", 4) < 4):
            raise
        # It stays a WrongExample, so that a factory's model is still tried at other sizes.
        raise WrongExample(
            f"{ONLY_IMAGES}. {type(module).__name__} starts with a {rank}-D convolution, so it "
            f"seems to take {_INPUTS[rank]}. If it does take images, give example= in their shape."
        ) from error


def _misfed_rank(module: nn.Module, convolutions: dict[str, Any]) -> int | None:
    """1 or 3, if a batch of images comes to such a convolution first, with the wrong axes."""
    found = []

    def stop(call: ModuleCall) -> None:
        rank, given = len(call.module.kernel_size), call.args
        if rank != 2 and given and given[0].ndim != rank + 2 and given[0].ndim > 3:
            found.append(rank)
        raise StopPass

    device = next(iter(convolutions.values())).weight.device
    images = torch.zeros(2, 1, 8, 8, device=device)
    with (
        suppress(StopPass, Exception),  # an error on the way there tells nothing
        watching_modules(convolutions, on_start=stop),
        torch.no_grad(),
        Placing(Placement(device)),
    ):
        module(images)
    return found[0] if found else None
