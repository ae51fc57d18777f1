"""Arithmetic that capsule layers share."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor
from torch.nn import functional as F


class _State(threading.local):
    frozen = False


_state = _State()


@contextmanager
def freezing(frozen: bool = True) -> Iterator[None]:
    """Within this, `hold` stops gradients. An architecture's `trace(frozen=True)` enters it."""
    before, _state.frozen = _state.frozen, frozen
    try:
        yield
    finally:
        _state.frozen = before


def hold(factor: Tensor) -> Tensor:
    """Mark a gain, coupling or attention weight that a frozen trace treats as a constant."""
    return factor.detach() if _state.frozen else factor


def squash(vectors: Tensor, dim: int = -1) -> Tensor:
    """`s · |s| / (1 + |s|²)`, with a finite value and gradient at zero."""
    length = torch.linalg.vector_norm(vectors, dim=dim, keepdim=True)
    return vectors * hold(length / (1 + length.square()))


def margin_loss(scores: Tensor, labels: Tensor) -> Tensor:
    """Sabour's loss: the true class above 0.9, the others below 0.1 at half weight."""
    present = torch.zeros_like(scores).scatter(1, labels[:, None], 1.0)
    misses = present * F.relu(0.9 - scores) ** 2 + 0.5 * (1 - present) * F.relu(scores - 0.1) ** 2
    return misses.sum(dim=1).mean()


def strongest_rival(scores: Tensor, classes: Tensor) -> Tensor:
    """For each image, the highest-scoring class other than the given one."""
    return scores.scatter(1, classes[:, None], -torch.inf).argmax(dim=1)


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    """From (B, J) scores, each image's score for its own class."""
    return scores.gather(1, classes[:, None])[:, 0]
