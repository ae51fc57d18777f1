"""Telling shares of 1 and gates by what their steps do to other logits, however they are written."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import combinations
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from capsx.adapt.detect.routing.elements import Unreadable, keeps_places, random_like, rerun
from capsx.adapt.record.graph import MULTIPLICATIONS, PRODUCTS, Node, moved_from
from capsx.adapt.record.taps import Tap
from capsx.core.routed_layers import TOLERANCE

_LONGEST_SOFTMAX = 6  #: in steps from its logits


@dataclass(frozen=True)
class Shares:
    """How a tensor adds up to 1."""

    axes: tuple[int, ...]  #: usually one; none for a softmax over an axis of size 1
    logits: Tap | None  #: no node, which would keep the whole recording alive in the cache
    uneven: Tensor  #: what its steps make of random logits, in float64 on the CPU
    is_softmax: bool  #: whether they are made of exponentials, unlike weights over their total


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
    for logits in _possible_logits(node):
        is_passed_on = len(inputs_of(node)) == 1 and "softmax" not in node.name
        if is_passed_on and shares_of(logits) and _are_close(logits.value, node.value):
            return None
        with suppress(Unreadable, RuntimeError):
            steps = _steps_from(logits, node)
            uneven = rerun(steps, {logits: 0.1 + random_like(logits)})
            axes = _axes_adding_to_one(uneven)
            is_uneven = uneven.max() > uneven.min() * (1 + 1e-9)
            if axes is not None and ((axes and is_uneven) or "softmax" in node.name):
                names = [step.name for step in [*moved_from(logits), *steps]]
                return Shares(
                    axes, logits.tap, uneven, any(n == "exp" or "softmax" in n for n in names)
                )
    return None


def are_gates(node: Node) -> bool:
    """Whether each element stays in [0, 1] and follows one logit alone, as a sigmoid's does."""
    if node.moves or not _is_in_unit_range(node.value.detach()):
        return False
    for logits in _possible_logits(node):
        with suppress(Unreadable, RuntimeError):
            steps = _steps_from(logits, node)
            if _is_in_unit_range(rerun(steps, {logits: 20 * random_like(logits) - 10})):
                return keeps_places(steps, logits)
    return False


def _is_in_unit_range(values: Tensor) -> bool:
    return values.is_floating_point() and bool(values.min() >= 0 and values.max() <= 1)


def _are_close(first: Tensor, second: Tensor) -> bool:
    return torch.allclose(first.flatten().cpu().float(), second.flatten().cpu().float(), 1e-4, 1e-6)


def _possible_logits(node: Node) -> Iterator[Node]:
    """The nearest first."""
    for each in _shortly_before(node):
        if each.value.numel() == node.value.numel() and each.value.is_floating_point():
            yield each


def _shortly_before(node: Node) -> Iterable[Node]:
    found: dict[Node, None] = {}
    latest = [node]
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
            inputs_follow = [visit(each) for each in inputs_of(node) if each in nearby]
            follows[node] = any(inputs_follow)
            if follows[node]:
                steps.append(node)
        return follows[node]

    visit(last)
    return steps
