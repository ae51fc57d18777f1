"""The images on which a module is recorded, and refusing a module that takes no images."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from capsx.adapt.detect.habits.devices import refuse_if_it_needs_cuda
from capsx.adapt.record.placing import Placement, Placing
from capsx.adapt.run.caller import Caller, label_forms
from capsx.core import CapsxError
from capsx.core.errors import describe
from capsx.runtime.watching import ModuleCall, StopPass, watching_modules

_PROBE_BATCHES = (3, 5, 7, 11, 13)
ONLY_IMAGES = "capsx explains 2-D images only, in batches of (B, C, H, W)"
_INPUTS = {1: "1-D signals", 3: "3-D volumes"}


class WrongExample(CapsxError):
    """The module does not run on images of this shape."""


def make_probe(caller: Caller, example: Tensor, classes: int | None) -> Tensor:
    """Distinct images on which the module runs. The caller is left with labels that it takes.

    The batch size differs from the weights' dimensions, so the batch axis can be told apart. If the
    module refuses that size, the example's own is tried.
    """
    sizes = {size for parameter in caller.parameters() for size in parameter.shape}
    taken = {*_axis_sizes(caller), classes}
    count = next((n for n in _PROBE_BATCHES if n not in taken), _PROBE_BATCHES[-1])
    widths = sorted(size for size in sizes if 1 < size <= 1000)
    # A capsule for the background has no label.
    widths += [size - 1 for size in widths if size > 2 and size - 1 not in sizes]
    class_counts = [classes] if classes else widths
    errors = []
    for number in dict.fromkeys([count, len(example)]):
        # The noise keeps repeated or blank examples apart, and their capsules off zero.
        repeated = example[torch.arange(number) % len(example)]
        images = repeated.lerp(torch.rand(repeated.shape).to(repeated), 0.2)
        for labels in label_forms(caller.module, class_counts):
            caller.labels = labels
            try:
                with torch.no_grad(), Placing(caller.placement):
                    caller.call(images)
                return images
            except Exception as error:
                refuse_if_it_needs_cuda(error)
                errors.append(error)
    telling = next((error for error in errors if not isinstance(error, TypeError)), errors[0])
    advice = ""
    if caller.labels.form != "absent":
        advice = (
            " If forward needs one-hot labels, give classes= with a name for each of their columns."
        )
    raise WrongExample(
        f"The module does not run on example images of shape {caller.input_shape}: "
        f"{describe(telling).rstrip('.')}.{advice}"
    ) from telling


def _axis_sizes(network: nn.Module) -> set[int]:
    """The weights' dimensions that may be axes of what they compute, which a kernel's are not."""
    sizes: set[int] = set()
    for part in network.modules():
        for parameter in part.parameters(recurse=False):
            sizes.update(parameter.shape[:1] if isinstance(part, nn.Conv2d) else parameter.shape)
    return sizes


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
