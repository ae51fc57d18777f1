"""A frozen trace of someone else's network, and a guard against its squash's NaN."""

from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from capsx.adapt.record.taps import Swaps, Tap

_SHORTEST = 1e-6


@dataclass
class RoutingTaps:
    """Where a network squashes and couples."""

    #: The input, output and axis of each squash that gradients pass through.
    squashes: list[tuple[Tap, Tap, int]] = field(default_factory=list)
    #: The input and axis of every squash, including those that run under no_grad.
    squash_inputs: list[tuple[Tap, int]] = field(default_factory=list)
    couplings: list[Tap] = field(default_factory=list)

    def freezing(self) -> Swaps:
        """Swaps, good for one pass, that stop gradients at the couplings and the squashes' gains."""
        swaps: Swaps = [(tap, torch.detach) for tap in self.couplings]
        for before, after, axis in self.squashes:
            kept: list[Tensor] = []  # carries the squash's input over to its output
            swaps += [(before, partial(_keep, kept)), (after, partial(_held_gain, kept, axis))]
        return swaps

    def guarding(self) -> Swaps:
        """Swaps that keep each squash from dividing by zero."""
        return [(before, partial(_off_zero, axis)) for before, axis in self.squash_inputs]


def _keep(kept: list[Tensor], vectors: Tensor) -> Tensor:
    kept.append(vectors.clone())
    return vectors


def _held_gain(kept: list[Tensor], axis: int, squashed: Tensor) -> Tensor:
    vectors = kept.pop()
    length_before = vectors.detach().norm(dim=axis, keepdim=True)
    length_after = squashed.detach().norm(dim=axis, keepdim=True)
    gain = length_after / length_before
    return vectors * gain.nan_to_num(0, 0, 0)


def _off_zero(axis: int, vectors: Tensor) -> Tensor:
    lengths = vectors.detach().norm(dim=axis, keepdim=True)
    return torch.where(lengths < _SHORTEST, _SHORTEST, vectors)
