"""The geometry of a recorded call that slides a window over a grid, pads it or resizes it."""

from typing import Any

from capsx.adapt.record.graph import Node, value_of

#: Along one axis, the first cell's centre and the step to the next.
Line = tuple[float, float]

#: The names of each function's arguments after its input, as far as they are needed.
_ARGUMENTS = {
    "conv2d": ("weight", "bias", "stride", "padding", "dilation"),
    "conv_transpose2d": (
        *("weight", "bias", "stride", "padding"),
        *("output_padding", "groups", "dilation"),
    ),
    "max_pool2d": ("kernel_size", "stride", "padding", "dilation"),
    "max_pool2d_with_indices": ("kernel_size", "stride", "padding", "dilation"),
    "avg_pool2d": ("kernel_size", "stride", "padding"),
    "pad": (),
    "interpolate": ("size", "scale_factor", "mode", "align_corners"),
    "adaptive_avg_pool2d": (),
    "adaptive_max_pool2d": (),
    "pixel_shuffle": (),
    "pixel_unshuffle": (),
}


def has_window(node: Node) -> bool:
    return node.name in _ARGUMENTS and node.value.ndim == 4


def padding_of(node: Node) -> tuple[int, ...]:
    """What a call of `pad` adds at each side, from the last axis backwards."""
    _function, args, kwargs = node.call
    return tuple(kwargs["pad"] if "pad" in kwargs else args[1])


def window_line(node: Node, source: Node, axis: int) -> Line:
    """Where the node's cells lie along `axis` (-2 or -1), counted in the cells of its input."""
    _function, args, kwargs = node.call
    given = dict(zip(_ARGUMENTS[node.name], args[1:], strict=False)) | kwargs
    if node.name == "pad":
        left_and_top = (*padding_of(node), 0, 0)[::2]
        return -float(left_and_top[-1 - axis]), 1.0
    if "weight" in given or "kernel_size" in given:
        return _slid(node.name, given, axis)
    before, after = source.value.shape[axis], node.value.shape[axis]
    if given.get("align_corners") and after > 1:
        return 0.0, (before - 1) / (after - 1)
    step = before / after
    if given.get("mode") == "nearest" and step > 1:  # it keeps the first cell of each block
        return 0.0, step
    return (step - 1) / 2, step


def _slid(name: str, given: dict[str, Any], axis: int) -> Line:
    if "weight" in given:
        kernel = value_of(given["weight"]).shape[axis]
        stride = _along(given.get("stride", 1), axis)
    else:
        kernel = _along(given["kernel_size"], axis)
        stride = _along(given.get("stride") or kernel, axis)
    span = _along(given.get("dilation", 1), axis) * (kernel - 1)
    padding = given.get("padding", 0)
    if isinstance(padding, str):
        padding = span // 2 if padding == "same" else 0
    first = span / 2 - _along(padding, axis)
    if name == "conv_transpose2d":
        return -first / stride, 1 / stride
    return first, float(stride)


def _along(setting: Any, axis: int) -> int:
    """A setting is one number for both axes, or one for each."""
    if isinstance(setting, list | tuple):
        return int(setting[axis if len(setting) > 1 else 0])
    return int(setting)
