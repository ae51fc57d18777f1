"""Finding where poses are transformed into votes, and which of their axes make up one pose."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.record.graph import (
    PRODUCTS,
    Graph,
    Node,
    ancestors,
    constants_of,
    moved_from,
    replay,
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

    def pose_axes(self) -> list[tuple[int, ...]]:
        """The axes that may make up one pose, the likeliest first.

        They are those that are added up over, which shows when one element at a time is set to 1.
        A matrix pose has a second axis, whose rows all meet the same weights. Some code adds up
        those very rows by mistake; the pose is still the whole matrix.
        """
        shape, axes = self.poses.value.shape, _long_axes(self.poses.value)
        reached = self._reached_from(None)
        summed = [axis for axis in axes if torch.equal(self._reached_from(axis), reached)]
        found: list[tuple[int, ...]] = []
        for axis in reversed(summed):
            place = axes.index(axis)
            for row in axes[max(place - 1, 1) : place + 2]:
                is_square = row not in summed and shape[row] == shape[axis] <= _LARGEST_MATRIX
                if not is_square or not self._has_square_weights(shape[axis]):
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

    def _reached_from(self, axis: int | None) -> Tensor:
        return replay(self.steps, self._one_element(axis), torch.ones_like) != 0

    def _has_square_weights(self, side: int) -> bool:
        return any(weight.shape.count(side) > 1 for weight in constants_of(self.steps[0]))

    def _shares(self, axis: int) -> bool:
        first, second = (replay(self.steps, self._one_element(each)) for each in (None, axis))
        first, second = (votes[votes != 0].sort().values for votes in (first, second))
        return len(first) > 0 and torch.equal(first, second)


def find_transforms(nodes: list[Node]) -> list[Transform]:
    """Products with a matrix for each child or parent, and dense layers whose result is routed."""
    found, routed = [], routed_nodes(nodes)
    for node in nodes:
        if len(node.parents) != 1:
            continue
        (parent,) = node.parents
        if node in routed and node.name in {"linear", *PRODUCTS} and constants_of(node):
            found.append(Transform(parent, [node]))
        elif len(_long_axes(node.value)) <= 2:  # a dense layer that gives scores, not votes
            continue
        elif node.name in PRODUCTS and _has_many_matrices(node):
            found.append(Transform(parent, [node]))
        elif node.name == "sum" and _spreads_over_weights(parent):
            found.append(Transform(parent.parents[0], [parent, node]))
    return found


def first_transforms(transforms: list[Transform]) -> list[Transform]:
    """One for each tensor of poses that has no votes before it."""
    votes = {transform.votes for transform in transforms}
    by_poses = {transform.poses: transform for transform in reversed(transforms)}
    first = [each for poses, each in by_poses.items() if not votes & set(ancestors(poses))]
    return sorted(first, key=lambda transform: transform.votes.order)


def softmaxes_weighing(nodes: list[Node]) -> dict[Node, list[Node]]:
    """For each factor of a product, the softmaxes that it is multiplied by."""
    weighed_by: dict[Node, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.name not in PRODUCTS | _MULTIPLICATIONS or len(node.parents) < 2:
            continue
        sources = {source for parent in node.parents for source in moved_from(parent)}
        softmaxes = {source for source in sources if source.name == "softmax"}
        for source in sources - softmaxes:
            weighed_by[source] += softmaxes
    return weighed_by


def routed_nodes(nodes: list[Node]) -> set[Node]:
    """Those weighed by a softmax, and again by a later one that depends on it, as in routing."""
    return {
        source
        for source, softmaxes in softmaxes_weighing(nodes).items()
        if len(set(softmaxes)) > 1 and set(softmaxes) <= set(ancestors(softmaxes[-1]))
    }


def _long_axes(tensor: Tensor) -> list[int]:
    return [axis for axis, size in enumerate(tensor.shape) if size > 1]


def _has_many_matrices(node: Node) -> bool:
    return any(len(_long_axes(weight)) > 2 for weight in constants_of(node))


def _spreads_over_weights(node: Node) -> bool:
    """Whether it multiplies each value by several weights. Constant couplings are no weights."""
    if node.name not in _MULTIPLICATIONS or len(node.parents) != 1 or not _has_many_matrices(node):
        return False
    (weights,) = constants_of(node)
    distinct_values = min(source.value.numel() for source in moved_from(node.parents[0]))
    return node.value.numel() > distinct_values and bool(weights.min() < weights.max())


def voting_convolutions(graph: Graph, nodes: list[Node]) -> list[Node]:
    """The first convolutions whose results are weighed by how well they agree."""
    routed = routed_nodes(nodes)
    voting = {
        node
        for node, softmaxes in softmaxes_weighing(nodes).items()
        if node.name == "conv2d" and (node in routed or _meets_consensus(graph, node, softmaxes))
    }
    return [n for n in nodes if n in voting and voting.isdisjoint(ancestors(*n.parents))]


def poses_read_by(convolution: Node, given: Tensor) -> Tensor:
    """A tensor shaped as the convolution's input, as (rows, groups, Z, H, W)."""
    (kernel,) = (weight for weight in constants_of(convolution) if weight.ndim == 4)
    return given.unflatten(1, (-1, kernel.shape[1]))


def _meets_consensus(graph: Graph, votes: Node, softmaxes: list[Node]) -> bool:
    """Whether the softmaxes come from comparing the votes with a weighted sum of themselves."""
    forms, before = set(graph.moved_to(votes)), set(ancestors(*softmaxes))
    # A convolution's own four axes have none for children and parents.
    if not any(form.value.ndim > 4 for form in forms):
        return False
    sums = [n for n in graph.descendants(votes) if n in before and n.name in ("sum", "mean")]
    later = before.intersection(graph.descendants(*sums)).difference(sums)
    return any(not forms.isdisjoint(node.parents) for node in later)
