"""Holding couplings and gains constant, so that a score becomes a plain sum of votes."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor


class _Holding(threading.local):
    frozen = False


_state = _Holding()


@contextmanager
def freezing(frozen: bool = True) -> Iterator[None]:
    """Within this, `hold` stops gradients. An architecture's `trace(frozen=True)` enters it.

    Examples:
        >>> import torch
        >>> gain = torch.ones(1, requires_grad=True)
        >>> with freezing():
        ...     hold(gain).requires_grad
        False
    """
    before, _state.frozen = _state.frozen, frozen
    try:
        yield
    finally:
        _state.frozen = before


def hold(factor: Tensor) -> Tensor:
    """Mark a gain, coupling or attention weight that a frozen trace treats as a constant."""
    return factor.detach() if _state.frozen else factor
