"""What one watched pass tells of a trunk: its grid, where its cells look, and how it divides."""

from collections.abc import Sequence
from itertools import dropwhile
from typing import Any, Literal

import torch
from einops import rearrange
from torch import Tensor, nn

from capsx.core import CellCentres
from capsx.runtime.watching import ModuleCall, watching_modules

GridLayout = Literal["channels first", "channels last", "tokens"]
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


def as_grid(features: Tensor, layout: GridLayout, size: tuple[int, int]) -> Tensor:
    """The features as (B, C, *size), without class and register tokens."""
    rows, columns = size
    if layout == "tokens":
        return rearrange(features[:, -rows * columns :], "b (h w) c -> b c h w", h=rows)
    return features.movedim(-1, 1) if layout == "channels last" else features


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


def cell_centres(
    calls: Sequence[ModuleCall], size: tuple[int, int], grid: tuple[int, int]
) -> CellCentres | None:
    """Follow the grid back to the image. None if anything but a convolution or a pool shrank it."""
    shrinking = [
        (_size(call.given), _size(call.output), call.module)
        for call in calls
        if isinstance(call.module, _WINDOWED)
        and call.given is not None
        and _size(call.given) != _size(call.output)
    ]
    first, step = [0.0, 0.0], [1.0, 1.0]
    while grid != size:
        sources = [before for before, after, _ in shrinking if after == grid]
        if not sources:
            return None
        # Of a block's two branches, the main one runs before the shortcut.
        index = [entry[:2] for entry in shrinking].index((sources[-1], grid))
        before, _, module = shrinking[index]
        for axis in (0, 1):
            offset, stride = _window(module, axis, before[axis], grid[axis])
            first[axis], step[axis] = offset + stride * first[axis], stride * step[axis]
        grid, shrinking = before, shrinking[:index]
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
