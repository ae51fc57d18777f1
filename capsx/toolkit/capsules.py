"""Arithmetic that capsule layers share."""

import torch
from torch import Tensor

from capsx.core.holding import hold


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Shrink each vector s along `dim` to a length below 1, and keep its direction.

    Paper: <https://arxiv.org/abs/1710.09829>

    Returns:
        `s · |s| / (1 + |s|²)`, with a finite value and gradient at zero.

    Examples:
        >>> squash(torch.tensor([0.0, 3.0]))
        tensor([0.0000, 0.9000])
    """
    length = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True)
    return vectors * hold(length / (1 + length.square()))


def exponential_squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """Efficient-CapsNet's squash, which shrinks short vectors less than `squash` does.

    Paper: <https://arxiv.org/abs/2101.12491>

    Returns:
        `(1 − e^−|s|) · s / |s|`, with a finite value and gradient at zero.

    Examples:
        >>> exponential_squash(torch.tensor([0.0, 1.0]))
        tensor([0.0000, 0.6321])
    """
    length = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True).clamp(min=1e-12)
    return vectors * hold(-torch.expm1(-length) / length)


def strongest_rival(scores: Tensor, classes: Tensor) -> Tensor:
    """For each image, the highest-scoring class other than the given one.

    Returns:
        (B,) class indices, from (B, J) `scores` and (B,) `classes`.

    Examples:
        >>> strongest_rival(torch.tensor([[0.9, 0.1, 0.4]]), torch.tensor([0]))
        tensor([2])
    """
    return scores.scatter(1, classes[:, None], -torch.inf).argmax(dim=1)
