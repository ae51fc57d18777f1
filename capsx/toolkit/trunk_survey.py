"""What one watched pass tells of a trunk: its grid, where its cells look, and how it divides."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, Literal, NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from capsx.core import CellCentres
from capsx.runtime.watching import ModuleCall, watching_modules

GridLayout = Literal["channels first", "channels last", "tokens"]
Size = tuple[int, int]
_WINDOWED = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)


def watch(network: Any, image: Tensor) -> tuple[Any, list[ModuleCall]]:
    """A timm network's `forward_features`, and its modules' calls in the order in which they begin."""
    calls: list[ModuleCall] = []
    with watching_modules(dict(network.named_modules()), calls.append), torch.no_grad():
        return network.forward_features(image), calls


def calls_after(calls: list[ModuleCall], boundary: ModuleCall) -> list[ModuleCall]:
    """Those that begin once `boundary` has ended."""
    later = calls[calls.index(boundary) + 1 :]
    return list(dropwhile(lambda call: call.depth > boundary.depth, later))


def outermost_after(calls: list[ModuleCall], boundary: ModuleCall) -> list[ModuleCall]:
    """The calls that follow `boundary`, without those that are made inside them."""
    following = []
    while later := calls_after(calls, boundary):
        boundary = later[0]
        following.append(boundary)
    return following


def is_chain(boundary: ModuleCall, following: Sequence[ModuleCall], output: Tensor) -> bool:
    """Whether the output is just each of the `following` modules applied to the one before."""
    value = boundary.output
    for call in following:
        if call.given is None or call.given is not value:
            return False
        value = call.output
    return value is output


def output_sizes(calls: Sequence[ModuleCall]) -> list[int]:
    """How many numbers each call of a module with weights gave."""
    weighted = (call for call in calls if list(call.module.parameters(recurse=False)))
    return [call.output.numel() for call in weighted if isinstance(call.output, Tensor)]


def as_grid(
    features: Tensor, layout: GridLayout, size: Size, first_patch: int | None = None
) -> Tensor:
    """The features as (B, C, *size), without class and register tokens.

    The patches' tokens start at `first_patch`. By default they are the last.
    """
    rows, columns = size
    if layout == "tokens":
        start = features.shape[1] - rows * columns if first_patch is None else first_patch
        patches = features[:, start : start + rows * columns]
        return rearrange(patches, "b (h w) c -> b c h w", h=rows)
    return features.movedim(-1, 1) if layout == "channels last" else features


def extra_tokens(network: Any) -> int:
    """How many class, distillation and register tokens a timm network puts before its patches."""
    # CoaT has a class token for each stage, and gives the last stage's.
    has_class_token = any(
        name.startswith("cls_token") for name, _ in network.named_parameters(recurse=False)
    )
    return getattr(network, "num_prefix_tokens", int(has_class_token))


def token_grid(tokens: int, size: Sequence[int]) -> tuple[int, int] | None:
    """The grid of this many square patches that covers an image, if there is one."""
    height, width = size
    for stride in range(1, min(size) + 1):
        rounded_down = (height // stride, width // stride)
        rounded_up = (-(-height // stride), -(-width // stride))
        for rows, columns in (rounded_down, rounded_up):
            if rows * columns == tokens:
                return rows, columns
    return None


class Shrinking(NamedTuple):
    """A convolution or a pool that changed a grid's size."""

    before: Size
    after: Size
    #: For each axis, the centre of the first window, and the stride.
    windows: list[tuple[float, int]]


def shrinkings(calls: Sequence[ModuleCall]) -> list[Shrinking]:
    found = []
    for call in calls:
        if isinstance(call.module, _WINDOWED) and call.given is not None:
            before, after = _size(call.given), _size(call.output)
            if before != after:
                windows = [_window(call.module, axis, before[axis], after[axis]) for axis in (0, 1)]
                found.append(Shrinking(before, after, windows))
    return found


def cell_centres(steps: list[Shrinking], size: Size, grid: Size) -> CellCentres | None:
    """Follow the grid back to the image. None if anything but a convolution or a pool shrank it."""
    first, step = [0.0, 0.0], [1.0, 1.0]
    while grid != size:
        sources = [before for before, after, _ in steps if after == grid]
        if not sources:
            return None
        # Of a block's two branches, the main one runs before the shortcut.
        index = [entry[:2] for entry in steps].index((sources[-1], grid))
        for axis, (offset, stride) in enumerate(steps[index].windows):
            first[axis], step[axis] = offset + stride * first[axis], stride * step[axis]
        grid, steps = steps[index].before, steps[:index]
    return CellCentres((first[0], first[1]), (step[0], step[1]))


def _size(grid: Tensor) -> tuple[int, int]:
    return grid.shape[-2], grid.shape[-1]


def _window(module: nn.Module, axis: int, before: int, after: int) -> tuple[float, int]:
    """The centre of a layer's first window along an axis, and its stride."""

    def along(name: str) -> int:
        value = getattr(module, name, 1)
        return value if isinstance(value, int) else value[axis]

    span, stride = along("dilation") * (along("kernel_size") - 1) + 1, along("stride")
    # A layer that pads as TensorFlow does declares no padding, and puts the smaller half first.
    padding = along("padding") or max((after - 1) * stride + span - before, 0) // 2
    return (span - 1) / 2 - padding, stride
