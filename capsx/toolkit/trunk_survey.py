"""What one watched pass tells of a trunk: its grid, where its cells look, and how it divides."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from capsx.core import CellCentres

_WINDOWED = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)


@dataclass
class Call:
    """One call of a module. Calls are listed in the order in which they begin."""

    name: str
    module: Any
    given: Tensor | None  #: its argument, if that is one tensor and nothing else
    output: Any = None
    end: int = 0  #: the index of the first call that begins after this one has ended


def watch(network: Any, image: Tensor) -> tuple[Any, list[Call]]:
    """Run a timm network's `forward_features`, and return its output and every module's call."""
    names = {module: name for name, module in network.named_modules()}
    calls: list[Call] = []
    running: list[Call] = []

    def begin(module: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        alone = len(arguments) == 1 and not keywords and isinstance(arguments[0], Tensor)
        calls.append(Call(names[module], module, arguments[0] if alone else None))
        running.append(calls[-1])

    def end(module: nn.Module, arguments: tuple[Any, ...], output: Any) -> None:
        call = running.pop()
        call.output, call.end = output, len(calls)

    with ExitStack() as stack, torch.no_grad():
        for module in names:
            stack.enter_context(module.register_forward_pre_hook(begin, with_kwargs=True))
            stack.enter_context(module.register_forward_hook(end))
        return network.forward_features(image), calls


def outermost_after(calls: Sequence[Call], boundary: Call) -> list[Call]:
    """The calls that follow `boundary`, without those that are made inside them."""
    following, index = [], boundary.end
    while index < len(calls):
        following.append(calls[index])
        index = calls[index].end
    return following


def is_chain(boundary: Call, following: Sequence[Call], output: Tensor) -> bool:
    """Whether the output is just each of the `following` modules applied to the one before."""
    value = boundary.output
    for call in following:
        if call.given is None or call.given is not value:
            return False
        value = call.output
    return value is output


def output_sizes(calls: Sequence[Call]) -> list[int]:
    """How many numbers each call of a module with weights gave."""
    weighted = (call for call in calls if list(call.module.parameters(recurse=False)))
    return [call.output.numel() for call in weighted if isinstance(call.output, Tensor)]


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
    calls: Sequence[Call], size: tuple[int, int], grid: tuple[int, int]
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
