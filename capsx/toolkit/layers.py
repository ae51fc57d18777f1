"""Pieces that the built-in architectures share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from capsx.core import CapsxError


def grid_after_convolutions(
    name: str, size: Sequence[int], *layers: tuple[int, int]
) -> tuple[int, int]:
    """The grid left by unpadded (kernel, stride) convolutions. Refuses an image too small."""
    smallest = 1
    for kernel, stride in reversed(layers):
        smallest = (smallest - 1) * stride + kernel
    height, width = size
    if min(height, width) < smallest:
        raise CapsxError(
            f"An image of {height} x {width} pixels is too small for the kernels of {name}, which "
            f"need at least {smallest} x {smallest}. Enlarge it with image_size=28."
        )
    for kernel, stride in layers:
        height, width = (height - kernel) // stride + 1, (width - kernel) // stride + 1
    return height, width


def quickest_memory_layout(images: Tensor) -> Tensor:
    """Channels last, unless a gradient is taken for the image: that is several times faster with
    channels first."""
    layout = torch.contiguous_format if images.requires_grad else torch.channels_last
    return images.clone(memory_format=layout)


def random_weights(*shape: int, deviation: float) -> nn.Parameter:
    bound = deviation * math.sqrt(3)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def dense_decoder(inputs: int, image_shape: tuple[int, int, int]) -> nn.Module:
    """Sabour's decoder: 512, 1024, then a sigmoid for each pixel."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(inputs, 512),
        nn.ReLU(),
        nn.Linear(512, 1024),
        nn.ReLU(),
        nn.Linear(1024, math.prod(image_shape)),
        nn.Sigmoid(),
        nn.Unflatten(1, image_shape),
    )
