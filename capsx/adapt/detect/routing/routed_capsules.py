"""Which child casts each vote of a routed layer, and which parent receives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.routing.elements import Unreadable, between, numbered, origins, rerun, whole
from capsx.adapt.detect.routing.weighted_sums import WeightedSum, moves_to
from capsx.adapt.detect.transforms import Transform
from capsx.adapt.record.graph import Graph, Node, ancestors


@dataclass(eq=False)
class RecordedCapsules:
    """A layer of capsules within a recorded tensor."""

    node: Node
    indices: Tensor  #: (B, N, Z), into the flattened tensor
    grid: tuple[int, int, int] | None = None  #: if they are the primary capsules, in their order

    @property
    def count(self) -> int:
        return self.indices.shape[1]

    def capsule_of_each_element(self) -> Tensor:
        """Flat. The capsules are numbered image after image, and other elements have −1."""
        images, count, _ = self.indices.shape
        found = torch.full((self.node.value.numel(),), -1)
        found[self.indices] = torch.arange(images * count).reshape(images, count, 1)
        return found


def find_children(
    votes: Node, recording: Recording, primary: RecordedCapsules | None, transforms: list[Transform]
) -> tuple[RecordedCapsules, Tensor]:
    """The capsules that cast the votes, and the one that casts each element of the votes."""
    for children in _possible_children(votes, recording, primary, transforms):
        voters = _voters(recording.graph, children, votes)
        if voters is not None:
            return children, voters
    raise Unreadable("no capsules were found of which each vote comes from one alone")


def find_parents(
    last: WeightedSum, recording: Recording, known: Sequence[RecordedCapsules]
) -> tuple[RecordedCapsules, Tensor]:
    """The capsules that the last round gives, and the one that receives each element of the votes.

    The `known` layers are tried first, and then each squash.
    """
    graph, result = recording.graph, last.result
    later = set(graph.descendants(result))
    squashed = [_along(each.after, (each.axis,), graph.batch) for each in recording.squashes]
    sum_of_vote = last.sum_of_each_vote()
    for parents in filter(None, [*known, *squashed]):
        found = origins(graph, result, parents.node) if parents.node in later else None
        if found is None or sum_of_vote is None:
            continue
        sums = RecordedCapsules(result, found.flatten()[parents.indices])
        if torch.equal(sums.indices.flatten().sort().values, numbered(result).flatten()):
            return parents, sums.capsule_of_each_element()[sum_of_vote]
    raise Unreadable(
        "the capsules that its votes are added up to were not found; if they are the last "
        "capsules, name their module or output with capsules="
    )


def _possible_children(
    votes: Node, recording: Recording, primary: RecordedCapsules | None, transforms: list[Transform]
) -> Iterator[RecordedCapsules]:
    """The primary capsules, what the last squash gave, and what the last transform was given."""
    graph, earlier = recording.graph, set(ancestors(votes))
    squashes = [squash for squash in recording.squashes if squash.after in earlier]
    transforms = [transform for transform in transforms if transform.votes in earlier]
    if primary and primary.node in earlier:
        steps = set(between(graph, primary.node, votes))
        is_squashed = any(squash.after in steps for squash in squashes)
        if not is_squashed and not any(step.name == "softmax" for step in steps):
            yield primary
    others = [_along(squash.after, (squash.axis,), graph.batch) for squash in squashes[-1:]]
    if len(transforms) > 1 and squashes and squashes[-1].after.order < transforms[-2].votes.order:
        others = []  # that squash is of an earlier layer
    for capsules in filter(None, others):
        yield _lined_up(capsules, primary, graph)
    for transform in transforms[-1:]:
        for capsules in _poses_of(transform, graph):
            yield _lined_up(capsules, primary, graph)


def _poses_of(transform: Transform, graph: Graph) -> Iterator[RecordedCapsules]:
    """Its poses, from before they were repeated for each parent or cut into windows."""
    source = min(reversed(moves_to(transform.poses)), key=lambda node: node.value.numel())
    found = origins(graph, source, transform.poses)
    for axes in transform.pose_axes():
        repeated = _along(transform.poses, axes, graph.batch)
        if repeated and found is not None:
            indices = found.flatten()[repeated.indices].unique(dim=1)
            if indices.min() >= 0 and len(indices.unique()) == indices.numel():
                yield RecordedCapsules(source, indices)


def _along(node: Node, axes: tuple[int, ...], images: int) -> RecordedCapsules | None:
    """The vectors along `axes`. The axis of images is a guess, which the votes must bear out."""
    vectors = numbered(node).movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes))
    sizes = list(vectors.shape[:-1])
    fitting = [axis for axis, size in enumerate(sizes) if size % images == 0]
    if not fitting:
        return None
    axis = sizes.index(images) if images in sizes else fitting[0]
    return RecordedCapsules(node, vectors.movedim(axis, 0).reshape(images, -1, vectors.shape[-1]))


def _lined_up(
    capsules: RecordedCapsules, primary: RecordedCapsules | None, graph: Graph
) -> RecordedCapsules:
    """In the primary capsules' order, if each is one of them that was only squashed or scaled."""
    if primary is None or primary.indices.shape != capsules.indices.shape:
        return capsules
    found = origins(graph, primary.node, capsules.node)
    if found is None:
        return capsules
    sources = found.flatten()[capsules.indices]
    owners = primary.capsule_of_each_element()[sources].where(sources >= 0, -1)
    in_order, order = owners[..., 0].flatten().sort()
    if (owners != owners[..., :1]).any() or not torch.equal(in_order, torch.arange(len(order))):
        return capsules
    indices = capsules.indices.flatten(0, 1)[order].reshape(capsules.indices.shape)
    return replace(capsules, indices=indices, grid=primary.grid)


def _voters(graph: Graph, children: RecordedCapsules, votes: Node) -> Tensor | None:
    """A vote is linear in its child, so it grows n times if the n-th capsule is made n times as long."""
    steps = between(graph, children.node, votes)
    numbers = children.capsule_of_each_element().reshape(children.node.value.shape) + 1
    recorded = children.node.value.detach().cpu().double()
    generator = torch.Generator().manual_seed(0)
    poses = 1 + torch.rand(numbers.shape, generator=generator, dtype=torch.float64)

    def votes_of(values: Tensor) -> Tensor:
        given = values.where(numbers > 0, recorded)
        return rerun(steps, {children.node: given}).flatten() if steps else given.flatten()

    biases = votes_of(poses * 0)
    found = whole((votes_of(poses * numbers) - biases) / (votes_of(poses) - biases))
    if found is None or found.min() < 1 or found.max() > numbers.max():
        return None
    return found - 1
