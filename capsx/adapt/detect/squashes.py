"""Finding each squash, however it is written."""

from dataclasses import dataclass

import torch

from capsx.adapt.record.graph import PRODUCTS, Node, ancestors, reach

_SCALINGS = {
    *("mul", "rmul", "imul", "multiply"),
    *("div", "truediv", "itruediv", "true_divide", "divide", "normalize"),
}
_MOST_CANDIDATES = 7
_MOST_STEPS = 30


@dataclass(eq=False)
class Squash:
    """`after` is `before`, with its vectors along `axis` squashed."""

    before: Node
    after: Node
    axis: int


def find_squashes(nodes: list[Node]) -> list[Squash]:
    """A squash scales vectors to at most unit length, by a gain computed from them alone."""
    found: dict[Node, Squash] = {}
    for after in nodes:
        if after.name not in _SCALINGS:
            continue
        for before in _unscaled(after):
            if before.name == "exp":  # a softmax written out
                break
            steps = _steps_between(before, after)
            others = {squash.after for squash in found.values() if squash.before is not before}
            if steps is None or others & set(steps):
                continue
            axis = _scaled_axis(before, after, steps)
            if axis is not None:
                found[before] = Squash(before, after, axis)  # a later step of the same squash wins
                break
    return list(found.values())


def first_squashes(squashes: list[Squash]) -> list[Squash]:
    """Those with no other squash before them."""
    ends = {squash.after for squash in squashes}
    return [squash for squash in squashes if not ends & set(ancestors(squash.before))]


def _unscaled(after: Node) -> list[Node]:
    """What it might be a scaled copy of, the nearest first."""

    def step(node: Node) -> list[Node]:
        scales = node.name in _SCALINGS or node.name in ("add", "expand_as")
        return [p for p in node.parents if scales and p.value.shape == after.value.shape]

    earlier = reach([after], step)[:-1]
    return earlier[::-1][:_MOST_CANDIDATES]


def _steps_between(before: Node, after: Node) -> list[Node] | None:
    """The nodes between the two; None if they are many, mix capsules or use another input."""
    steps = reach([after], lambda node: node.parents if node.order > before.order else ())
    if steps[0] is not before or len(steps) > _MOST_STEPS:
        return None
    mixing = any(node.name in PRODUCTS or "softmax" in node.name for node in steps[1:])
    choosing = not all(node.value.is_floating_point() for node in steps)  # a decoder's mask
    return None if mixing or choosing else steps[1:]


@torch.no_grad()
def _scaled_axis(before: Node, after: Node, steps: list[Node]) -> int | None:
    """The axis whose vectors keep their direction and shrink to at most unit length.

    It may have size 1: a well-known implementation squashes each number alone.
    """
    reductions = [node for node in steps if node.name == "sum" or "norm" in node.name]
    sizes = {before.value.numel() // node.value.numel() for node in reductions}
    if any(node.name == "normalize" for node in reductions):
        sizes = set(before.value.shape) - {1}
    x, y = before.value.double(), after.value.double().nan_to_num()
    for axis in reversed(range(x.ndim)):
        x_length, y_length = x.norm(dim=axis, keepdim=True), y.norm(dim=axis, keepdim=True)
        live = (x_length > 0) & (y_length > 1e-30)
        if x.shape[axis] not in sizes or not live.any() or y_length.max() > 1.001:
            continue
        cosines = ((x * y).sum(dim=axis, keepdim=True) / (x_length * y_length))[live]
        gains = (y_length / x_length)[live]
        is_softmax = x.min() >= 0 and (y.sum(dim=axis) - 1).abs().max() < 1e-4
        if cosines.median() > 1 - 1e-6 and gains.max() > 1.0001 * gains.min() and not is_softmax:
            return axis
    return None
