"""Finding where poses are transformed into votes, and which of their axes make up one pose."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from capsx.adapt.detect.routing.couplings import shares_of, softmaxes_weighing
from capsx.adapt.record.graph import (
    ADDITIONS,
    PRODUCTS,
    Graph,
    Node,
    ancestors,
    constants_of,
    moved_from,
    reach,
    replay,
    value_of,
)

_MULTIPLICATIONS = {"mul", "rmul", "multiply"}
_LARGEST_MATRIX = 8


@dataclass(eq=False)
class Transform:
    """`steps` multiply `poses` by weights and add up, which gives votes."""

    poses: Node
    steps: list[Node]

    @property
    def votes(self) -> Node:
        return self.steps[-1]

    @property
    def weight_axes(self) -> int:
        return max(len(_long_axes(weight)) for weight in constants_of(self.steps[0]))

    @property
    def is_convolution(self) -> bool:
        return "conv" in self.votes.name

    @cached_property
    def runs(self) -> list[int]:
        """Along each axis of the poses, how many neighbours are mixed into the very same votes.

        With weights of 1 and a random number on each vote, such elements have equal gradients.
        """
        values = {self.poses: torch.zeros(self.poses.value.shape, requires_grad=True)}
        with torch.enable_grad():
            for step in self.steps:
                function, args, kwargs = step.call_with(
                    lambda given: (
                        values[given]
                        if given is self.poses or given is self.steps[0]
                        else _ones(given)
                    )
                )
                values[step] = function(*args, **kwargs)
        votes, generator = values[self.votes], torch.Generator().manual_seed(0)
        numbers = torch.randint(256, votes.shape, generator=generator).to(votes)
        (reach,) = torch.autograd.grad(votes, values[self.poses], numbers)
        return [_longest_run(reach, axis) for axis in range(reach.ndim)]

    def pose_axes(self, square_only: bool = True) -> list[tuple[int, ...]]:
        """The axes that may make up one pose, the likeliest first: those that are added up over.

        A matrix pose has a second axis, whose rows all meet the same weights. Some code adds up
        those very rows by mistake; the pose is still the whole matrix.
        """
        shape, axes = self.poses.value.shape, _long_axes(self.poses.value)
        summed = [axis for axis in axes if self.runs[axis] == shape[axis]]
        found: list[tuple[int, ...]] = []
        for axis in reversed(summed):
            place = axes.index(axis)
            for row in axes[max(place - 1, 1) : place + 2]:
                if row in summed or self.is_convolution or shape[row] > _LARGEST_MATRIX:
                    continue
                is_square = shape[row] == shape[axis] and self._has_square_weights(shape[axis])
                if square_only and not is_square:
                    continue
                if self._shares(row) or (row > axis and self._shares(axis)):
                    found.append((min(row, axis), max(row, axis)))
            found.append((axis,))
        return found

    def _one_element(self, axis: int | None) -> dict[Node, Tensor]:
        """Poses that are 0 but for their first element, or for its neighbour along `axis`."""
        poses = torch.zeros_like(self.poses.value)
        poses[tuple(int(each == axis) for each in range(poses.ndim))] = 1
        return {self.poses: poses}

    def _has_square_weights(self, side: int) -> bool:
        return any(weight.shape.count(side) > 1 for weight in constants_of(self.steps[0]))

    def _shares(self, axis: int) -> bool:
        first, second = (replay(self.steps, self._one_element(each)) for each in (None, axis))
        first, second = (votes[votes != 0].sort().values for votes in (first, second))
        return len(first) > 0 and torch.equal(first, second)


def weighted_layers(nodes: list[Node]) -> list[Transform]:
    """All that multiply one tensor by weights and add up, whether or not that gives votes."""
    found = []
    for node in nodes:
        if len(node.parents) != 1:
            continue
        (parent,) = node.parents
        if (node.name in {"linear", *PRODUCTS} or "conv" in node.name) and constants_of(node):
            found.append(Transform(parent, [node]))
        elif node.name in ("sum", "mean") and _spreads_over_weights(parent):
            found.append(Transform(parent.parents[0], [parent, node]))
    return found


def find_transforms(nodes: list[Node]) -> list[Transform]:
    """Products with a matrix for each child or parent, and dense layers whose result is routed."""
    routed = routed_nodes(nodes)
    return [
        layer
        for layer in weighted_layers(nodes)
        if not layer.is_convolution
        # With two axes, a dense layer gives scores and not votes.
        and (
            layer.votes in routed or min(layer.weight_axes, len(_long_axes(layer.votes.value))) > 2
        )
    ]


def first_transforms(transforms: list[Transform]) -> list[Transform]:
    """One for each tensor of poses that has no votes before it."""
    votes = {transform.votes for transform in transforms}
    by_poses = {transform.poses: transform for transform in reversed(transforms)}
    first = [each for poses, each in by_poses.items() if not votes & set(ancestors(poses))]
    return sorted(first, key=lambda transform: transform.votes.order)


def routed_nodes(nodes: list[Node]) -> set[Node]:
    """Those that are multiplied by something, and then weighed by what comes of that."""
    products: dict[Node, set[Node]] = defaultdict(set)
    routed = []
    for node in nodes:
        if node.name not in PRODUCTS | _MULTIPLICATIONS or len(node.parents) != 2:
            continue
        for votes, other in (node.parents, node.parents[::-1]):
            size, factors = votes.value.numel(), moved_from(other)
            # A larger source may hold other things too, as attention's holds keys and values.
            sources = [source for source in moved_from(votes) if source.value.numel() <= size]
            weighs = any(each.value.numel() < size or shares_of(each) for each in factors)
            for source in set(sources).difference(factors):
                if (
                    weighs
                    and products[source]
                    and not products[source].isdisjoint(ancestors(other))
                ):
                    routed.append(source)
                products[source].add(node)
    return set(reach(routed, lambda node: node.parents if _only_shifts(node) else ()))


def _only_shifts(node: Node) -> bool:
    return node.moves or (node.name in ADDITIONS and len(node.parents) == 1)


def _ones(like: Node | Tensor) -> Tensor:
    return torch.ones(value_of(like).shape)


def _longest_run(values: Tensor, axis: int) -> int:
    """The length of the equal blocks that `values` comes in along the axis."""
    rows = values.movedim(axis, 0).reshape(values.shape[axis], -1)
    tolerance = 1e-5 * rows.abs().max()
    run = int(((rows - rows[0]).abs() <= tolerance).all(dim=1).cumprod(dim=0).sum())
    if run < 2 or len(rows) % run:
        return 1
    blocks = rows.unflatten(0, (-1, run))
    return run if (blocks - blocks[:, :1]).abs().max() <= tolerance else 1


def _long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size > 1]


def _spreads_over_weights(node: Node) -> bool:
    """Whether it multiplies each value by several weights. Constant couplings are no weights."""
    if node.name not in _MULTIPLICATIONS or len(node.parents) != 1 or len(constants_of(node)) != 1:
        return False
    (weights,) = constants_of(node)
    distinct_values = min(source.value.numel() for source in moved_from(node.parents[0]))
    return node.value.numel() > distinct_values and bool(weights.min() < weights.max())


def voting_convolutions(graph: Graph, nodes: list[Node]) -> list[Transform]:
    """The convolutions whose results are weighed by how well they agree."""
    routed, softmaxes = routed_nodes(nodes), softmaxes_weighing(nodes)
    return [
        layer
        for layer in weighted_layers(nodes)
        if layer.is_convolution
        and (layer.votes in routed or _meets_consensus(graph, layer.votes, softmaxes[layer.votes]))
    ]


def _meets_consensus(graph: Graph, votes: Node, softmaxes: list[Node]) -> bool:
    """Whether the softmaxes come from comparing the votes with a weighted sum of themselves."""
    forms, before = set(graph.moved_to(votes)), set(ancestors(*softmaxes))
    # A convolution's own axes have none for children and parents.
    own_axes = votes.value.ndim if graph.convolves_a_grid(votes) else graph.num_axes + 2
    if not any(form.value.ndim > own_axes for form in forms):
        return False
    sums = [n for n in graph.descendants(votes) if n in before and n.name in ("sum", "mean")]
    later = before.intersection(graph.descendants(*sums)).difference(sums)
    return any(not forms.isdisjoint(node.parents) for node in later)
