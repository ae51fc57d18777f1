"""Pieces that the built-in architectures share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from capsx.core import CapsxError


def grid_after_convolutions(
    name: str, size: Sequence[int], *layers: tuple[int, int]
) -> tuple[int, int]:
    """Work out the grid that unpadded convolutions leave of an image.

    Args:
        name: the architecture's, for the error message.
        size: the image's height and width.
        layers: each convolution's kernel size and stride, in order.

    Returns:
        The grid's height and width.

    Raises:
        CapsxError: the image is too small for the kernels.

    Examples:
        >>> grid_after_convolutions("dr", (28, 28), (9, 1), (9, 2))
        (6, 6)
    """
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
    """Return a copy of (B, C, H, W) images, laid out in memory as convolutions run fastest.

    That is channels last, unless a gradient is taken for the images, which is several times faster
    with channels first.
    """
    layout = torch.contiguous_format if images.requires_grad else torch.channels_last
    return images.clone(memory_format=layout)


def random_weights(*shape: int, deviation: float) -> nn.Parameter:
    """Return a parameter drawn from a uniform distribution of mean 0 and this standard deviation."""
    bound = deviation * math.sqrt(3)
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))


def dense_decoder(inputs: int, image_shape: tuple[int, ...]) -> nn.Module:
    """Sabour's decoder: dense layers of 512 and 1024 units, then a sigmoid for each pixel.

    Paper: <https://arxiv.org/abs/1710.09829>

    Returns:
        A module from (B, J, D) capsules, where J · D is `inputs`, to (B, *image_shape) images.
    """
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
