"""A frozen trace of someone else's network, and a guard against its squash's NaN."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from capsx.adapt.detect.squashes import Squash
from capsx.adapt.record.graph import Graph, Node
from capsx.adapt.record.taps import Tap

Swaps = list[tuple[Tap, Callable[[Tensor], Tensor]]]
_COUPLINGS = {"softmax", "log_softmax", "exp", "sigmoid"}
_SHORTEST = 1e-6


@dataclass
class Holding:
    #: (before, after, axis) of each squash.
    squashes: list[tuple[Tap, Tap, int]] = field(default_factory=list)
    #: The input and axis of each squash, with those that run under no_grad and need no holding.
    inputs: list[tuple[Tap, int]] = field(default_factory=list)
    couplings: list[Tap] = field(default_factory=list)

    def freezing(self) -> Swaps:
        """For one forward pass."""
        swaps: Swaps = [(tap, torch.detach) for tap in self.couplings]
        for before, after, axis in self.squashes:
            kept: list[Tensor] = []
            swaps += [(before, partial(_keep, kept)), (after, partial(_held_gain, kept, axis))]
        return swaps

    def guarding(self) -> Swaps:
        return [(before, partial(_off_zero, axis)) for before, axis in self.inputs]


def _keep(kept: list[Tensor], vectors: Tensor) -> Tensor:
    kept.append(vectors.clone())
    return vectors


def _held_gain(kept: list[Tensor], axis: int, squashed: Tensor) -> Tensor:
    vectors = kept.pop()
    lengths = [values.detach().norm(dim=axis, keepdim=True) for values in (squashed, vectors)]
    return vectors * (lengths[0] / lengths[1]).nan_to_num(0, 0, 0)


def _off_zero(axis: int, vectors: Tensor) -> Tensor:
    return torch.where(
        vectors.detach().norm(dim=axis, keepdim=True) < _SHORTEST, _SHORTEST, vectors
    )


def find_couplings(
    graph: Graph, nodes: list[Node], firsts: list[Squash], last: Squash
) -> list[Node]:
    """Softmaxes and their like between the primary squash and the last one."""
    routed = set(graph.descendants(*(squash.after for squash in firsts)))
    return [n for n in nodes if n in routed and n.order < last.after.order and n.name in _COUPLINGS]


def make_holding(squashes: list[Squash], couplings: list[Node]) -> Holding:
    held = (s for s in squashes if s.before.differentiable and s.after.differentiable)
    return Holding(
        [(s.before.tap, s.after.tap, s.axis) for s in held if s.before.tap and s.after.tap],
        [(s.before.tap, s.axis) for s in squashes if s.before.tap],
        [node.tap for node in couplings if node.tap],
    )


def is_over_children(coupling: Node, classes: int) -> bool:
    values = coupling.value.detach()
    sums_to_one = (
        size
        for axis, size in enumerate(values.shape)
        if (values.sum(dim=axis) - 1).abs().max() < 1e-4
    )
    sizes = [size for size in sums_to_one if size > 1]
    return (
        coupling.name == "softmax"
        and classes in values.shape
        and bool(sizes)
        and classes not in sizes
    )
