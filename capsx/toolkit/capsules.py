"""Arithmetic that capsule layers share."""

import torch
from torch import Tensor

from capsx.core.holding import hold


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """`s · |s| / (1 + |s|²)`, with a finite value and gradient at zero."""
    length = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True)
    return vectors * hold(length / (1 + length.square()))


def strongest_rival(scores: Tensor, classes: Tensor) -> Tensor:
    """For each image, the highest-scoring class other than the given one."""
    return scores.scatter(1, classes[:, None], -torch.inf).argmax(dim=1)
