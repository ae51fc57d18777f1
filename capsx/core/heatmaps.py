"""From signed maps to heatmaps in [0, 1]."""

import torch
from torch import Tensor

#: A range below this share of the largest magnitude is rounding noise, not a heatmap.
CONSTANT_BELOW = 1e-5


def min_max(values: Tensor, dims: tuple[int, ...] = (-2, -1)) -> Tensor:
    """Return the values scaled to [0, 1] over `dims`.

    Values whose range is under 1e-5 of their largest magnitude count as constant, and become zero.

    Examples:
        >>> min_max(torch.tensor([[2.0, 3.0, 6.0]]))
        tensor([[0.0000, 0.2500, 1.0000]])
    """
    low, high = values.amin(dims, keepdim=True), values.amax(dims, keepdim=True)
    span = high - low
    varies = span > CONSTANT_BELOW * torch.maximum(low.abs(), high.abs())
    return (values - low) / torch.where(varies, span, torch.inf)


def heatmap(raw: Tensor) -> Tensor:
    """Return the positive part of signed (B, *S) maps, each scaled to [0, 1].

    Examples:
        >>> heatmap(torch.tensor([[[-3.0, 1.0, 2.0]]]))
        tensor([[[0.0000, 0.5000, 1.0000]]])
    """
    return min_max(raw.relu().flatten(1), dims=(1,)).reshape(raw.shape)


def is_constant(maps: Tensor) -> Tensor:
    """Return (B,) booleans: which of the (B, *S) maps vary by no more than rounding noise.

    Examples:
        >>> is_constant(torch.stack([torch.ones(2, 2), torch.eye(2)]))
        tensor([ True, False])
    """
    return min_max(maps.flatten(1), dims=(1,)).amax(dim=1) == 0
