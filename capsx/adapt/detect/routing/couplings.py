"""Finding shares of 1 by their values, however their softmax is written, and what they weigh."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from capsx.adapt.detect.routing.elements import Unreadable, rerun
from capsx.adapt.record.graph import MULTIPLICATIONS, PRODUCTS, Node, moved_from
from capsx.adapt.run.routed_layers import TOLERANCE

_LONGEST_SOFTMAX = 6  #: in steps from its logits


@dataclass(frozen=True)
class Shares:
    """How a tensor adds up to 1."""

    axes: tuple[int, ...]  #: usually one; none for a softmax over an axis of size 1
    uneven: Tensor  #: what its steps make of random logits, in float64 on the CPU


_found: WeakKeyDictionary[Node, Shares | None] = WeakKeyDictionary()


def shares_of(node: Node) -> Shares | None:
    """Its axes, if the node ends a softmax or another normalisation. Later views of it do not.

    Nearly equal values may add up along any axis, so its steps are run again on random logits.
    """
    if node not in _found:
        _found[node] = _try_random_logits(node) if _may_be_shares(node) else None
    return _found[node]


def softmaxes_weighing(nodes: list[Node]) -> dict[Node, list[Node]]:
    """For each factor of a product, such as votes, the shares that it is multiplied by."""
    weighed_by: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.name not in PRODUCTS | MULTIPLICATIONS or len(node.parents) < 2 or shares_of(node):
            continue
        sources = {source for parent in node.parents for source in moved_from(parent)}
        shares = sorted(filter(shares_of, sources), key=lambda source: source.order)
        for source in sources.difference(shares):
            weighed_by[source] += shares
    return weighed_by


def inputs_of(node: Node) -> list[Node]:
    """Its parents, and what the pass made for it without the image."""
    return [*node.parents, *node.constants.values()]


def _may_be_shares(node: Node) -> bool:
    values = node.value.detach()
    if node.moves or node.tap is None or not values.is_floating_point() or values.numel() < 2:
        return False
    # One row settles it for most of a trunk's large tensors.
    for part in (values[(0,) * (values.ndim - 1)], values):
        if part.min() < 0 or part.max() > 1 + TOLERANCE:
            return False
    return _axes_adding_to_one(values.nan_to_num(0)) is not None


def _axes_adding_to_one(values: Tensor) -> tuple[int, ...] | None:
    long_axes = [axis for axis, size in enumerate(values.shape) if size > 1]
    total = float(values.sum())
    for count in range(len(long_axes) + 1):
        for axes in combinations(long_axes, count):
            groups = values.numel() // torch.Size(values.shape[axis] for axis in axes).numel()
            if abs(total / groups - 1) <= TOLERANCE:
                sums = values.sum(dim=axes) if axes else values
                if (sums - 1).abs().max() <= TOLERANCE:
                    return axes
    return None


def _try_random_logits(node: Node) -> Shares | None:
    """Each tensor shortly before the node is tried as its logits, the nearest first."""
    generator = torch.Generator().manual_seed(0)
    for logits in _shortly_before(node):
        if logits.value.numel() != node.value.numel() or not logits.value.is_floating_point():
            continue
        if shares_of(logits):  # so the node only passes them on, or normalises them once more
            is_same = torch.allclose(logits.value.flatten(), node.value.flatten(), 1e-4, 1e-6)
            if is_same and node.name != "softmax" and len(inputs_of(node)) == 1:
                return None
        random = 0.1 + torch.rand(logits.value.shape, generator=generator, dtype=torch.float64)
        with suppress(Unreadable, RuntimeError):
            uneven = rerun(_steps_from(logits, node), {logits: random})
            axes = _axes_adding_to_one(uneven)
            is_uneven = uneven.max() > uneven.min() * (1 + 1e-9)
            if axes is not None and (is_uneven or "softmax" in node.name):
                return Shares(axes, uneven)
    return None


def _shortly_before(node: Node) -> Iterable[Node]:
    found, latest = {}, [node]
    for _ in range(_LONGEST_SOFTMAX):
        latest = [each for step in latest for each in inputs_of(step) if each not in found]
        found |= dict.fromkeys(latest)
    return found


def _steps_from(first: Node, last: Node) -> list[Node]:
    """In an order in which they can run. They may be constants, whose order is not recorded."""
    nearby, steps = {last, *_shortly_before(last)}, []
    follows = {first: True}

    def visit(node: Node) -> bool:
        if node not in follows:
            follows[node] = any([visit(each) for each in inputs_of(node) if each in nearby])
            if follows[node]:
                steps.append(node)
        return follows[node]

    visit(last)
    return steps
