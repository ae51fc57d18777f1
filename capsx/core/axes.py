"""Inputs of one to three spatial axes: signals, images and volumes."""

from collections.abc import Collection, Sequence

from torch import Tensor
from torch.nn import functional as F

#: For the `spatial_axes` of a plugin that takes signals, images and volumes alike.
ANY_AXES = frozenset({1, 2, 3})
_NOUNS = {1: "signal", 2: "image", 3: "volume"}
_LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}


def input_noun(num_axes: int) -> str:
    """What one input is called: `signal`, `image` or `volume`."""
    return _NOUNS[num_axes]


def unfit_axes(declared: Collection[int], num_axes: int) -> str | None:
    """Why a plugin with these `spatial_axes` cannot take such inputs, if it cannot."""
    if num_axes in declared:
        return None
    kinds = " and ".join(f"{input_noun(count)}s" for count in sorted(declared))
    return f"it is for {kinds}, not for {input_noun(num_axes)}s"


def axes_from(first: int, values: Tensor) -> tuple[int, ...]:
    """Return the axes from `first` to the last, to reduce over all the spatial ones.

    Examples:
        >>> import torch
        >>> axes_from(1, torch.ones(2, 5, 5, 5))
        (1, 2, 3)
    """
    return tuple(range(first, values.ndim))


def per_channel(values: Tensor, num_axes: int) -> Tensor:
    """Return (C,) values as (1, C, 1, ...), to broadcast against a batch.

    Examples:
        >>> import torch
        >>> per_channel(torch.tensor([1.0, 2.0]), num_axes=1)
        tensor([[[1.],
                 [2.]]])
    """
    return values.reshape(1, -1, *[1] * num_axes)


def resized(values: Tensor, size: Sequence[int]) -> Tensor:
    """Return (B, C, *S) values at another size, interpolated linearly along each axis.

    Nothing is smoothed first, so this is for enlarging.

    Examples:
        >>> import torch
        >>> resized(torch.tensor([[[0.0, 4.0]]]), (4,))
        tensor([[[0., 1., 3., 4.]]])
    """
    return F.interpolate(values, tuple(size), mode=_LINEAR_MODES[len(size)])
