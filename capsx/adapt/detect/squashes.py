"""Finding each squash, however it is written."""

from dataclasses import dataclass
from itertools import product

import torch

from capsx.adapt.detect.transforms import find_transforms
from capsx.adapt.record.graph import (
    DIVISIONS,
    MULTIPLICATIONS,
    PRODUCTS,
    Graph,
    Node,
    ancestors,
    calls_of,
    constants_of,
    moved_from,
    reach,
    replay,
)
from capsx.core import CapsxError

_SCALINGS = {*MULTIPLICATIONS, *DIVISIONS, "normalize"}
_REDUCTIONS = {
    *("sum", "mean", "norm", "linalg_norm", "linalg_vector_norm", "normalize", "linalg_vecdot"),
    *PRODUCTS,
}
#: The lengths at which a candidate is tried: a squash keeps the first short and bounds the second.
_SHORT, _LONG = 0.1, 30.0
_MOST_CANDIDATES = 7
_MOST_STEPS = 30


@dataclass(eq=False)
class Squash:
    """`after` is `before`, with its vectors along `axis` squashed."""

    before: Node
    after: Node
    axis: int

    @property
    def dimensions(self) -> int:
        return self.after.value.shape[self.axis]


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
            if before in found and len(after.parents) == 1:  # a finished squash, scaled or masked
                break
            others = {squash.after for squash in found.values() if squash.before is not before}
            if steps is None or others & set(steps):
                continue
            axis = _scaled_axis(before, after, steps)
            if axis is not None and _bounds_lengths(Squash(before, after, axis)):
                found[before] = Squash(before, after, axis)  # a later step of the same squash wins
                break
    return _without_other_normalisations(list(found.values()), nodes)


def sums_to_one(values: torch.Tensor, axis: int) -> bool:
    return bool((values.sum(dim=axis) - 1).abs().max() < 1e-4)


def first_squashes(squashes: list[Squash]) -> list[Squash]:
    """Those with no other squash before them."""
    ends = {squash.after for squash in squashes}
    return [squash for squash in squashes if not ends & set(ancestors(squash.before))]


def _without_other_normalisations(squashes: list[Squash], nodes: list[Node]) -> list[Squash]:
    """Scaling to unit length counts among capsules only: attention and cosine heads do it too."""
    to_unit = [squash for squash in squashes if (_length_from(squash, _SHORT) or 0) > 0.99]
    if not to_unit:
        return squashes
    transforms = find_transforms(nodes)
    poses = {node for transform in transforms for node in moved_from(transform.poses)}
    capsules = {transform.votes for transform in transforms}
    capsules |= {squash.after for squash in squashes if squash not in to_unit}
    return [
        squash
        for squash in squashes
        if squash.after in poses or capsules & set(ancestors(squash.after))
    ]


def _bounds_lengths(squash: Squash) -> bool:
    """A gate on small values looks like a squash, until it is given long vectors."""
    short, long = _length_from(squash, _SHORT), _length_from(squash, _LONG)
    return short is None or long is None or short - 1e-3 <= long <= 1.001


def _length_from(squash: Squash, length: float) -> float | None:
    """The longest that it makes vectors of this length; None if its steps cannot be run again."""
    steps = _steps_between(squash.before, squash.after)
    if not steps or not all(step.tap for step in steps):
        return None
    like = squash.before.value
    vectors = torch.full_like(like, length / like.shape[squash.axis] ** 0.5)
    return float(replay(steps, {squash.before: vectors}).norm(dim=squash.axis).max())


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
    return steps[1:] if all(map(_may_be_in_a_squash, steps[1:])) else None


def _may_be_in_a_squash(node: Node) -> bool:
    constants = constants_of(node)
    if any((constant != constant.flatten()[:1]).any() for constant in constants):
        return False  # weights, or a mask made from labels
    if node.name in PRODUCTS:
        # Only a squared length may be a product.
        return not constants and len({moved_from(parent)[0] for parent in node.parents}) == 1
    return node.value.is_floating_point() and "softmax" not in node.name


@torch.no_grad()
def _scaled_axis(before: Node, after: Node, steps: list[Node]) -> int | None:
    """The axis whose vectors keep their direction and shrink to at most unit length.

    It may have size 1: a well-known implementation squashes each number alone.
    """
    reductions = [node for node in steps if node.name in _REDUCTIONS]
    if not reductions:
        return None
    sizes = {before.value.numel() // node.value.numel() for node in reductions}
    if any(node.name == "normalize" for node in reductions):
        sizes = set(before.value.shape) - {1}
    x, y = before.value.cpu().double(), after.value.cpu().double().nan_to_num()
    for axis in reversed(range(x.ndim)):
        x_length, y_length = x.norm(dim=axis, keepdim=True), y.norm(dim=axis, keepdim=True)
        live = (x_length > 0) & (y_length > 1e-30)
        if x.shape[axis] not in sizes or not live.any() or y_length.max() > 1.001:
            continue
        cosines = ((x * y).sum(dim=axis, keepdim=True) / (x_length * y_length))[live]
        gains = (y_length / x_length)[live]
        is_softmax = x.min() >= 0 and sums_to_one(y, axis)
        if cosines.median() > 1 - 1e-6 and gains.max() > 1.0001 * gains.min() and not is_softmax:
            return axis
    return None


def named_squashes(graph: Graph, names: list[str]) -> list[Squash]:
    """Each call of each module must return a tensor that it was given, with its vectors scaled."""
    squashes = []
    for name in names:
        for given, returned in calls_of(graph.module_tensors, name, "squash"):
            found = [
                Squash(before, after, axis)
                for before, after in product(given, returned)
                if (axis := _axis_of_kept_directions(before, after)) is not None
            ]
            if not found:
                raise CapsxError(
                    f"squash={name!r} is no squash: nothing that it returns is its input with each "
                    "vector scaled. Name a module that only squashes, or leave squash= out."
                )
            squashes += found
    return squashes


@torch.no_grad()
def _axis_of_kept_directions(before: Node, after: Node) -> int | None:
    """The last axis along which each vector keeps its direction."""
    if before is after or before.value.shape != after.value.shape:
        return None
    given, result = before.value.cpu().double(), after.value.cpu().double().nan_to_num()
    for axis in reversed(range(given.ndim)):
        lengths = given.norm(dim=axis, keepdim=True).clamp(min=1e-30)
        rebuilt = given * result.norm(dim=axis, keepdim=True) / lengths
        if given.shape[axis] > 1 and (rebuilt - result).abs().max() <= 1e-4 * result.abs().max():
            return axis - given.ndim
    return None
