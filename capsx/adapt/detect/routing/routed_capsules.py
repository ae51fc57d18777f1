"""Which child casts each vote of a routed layer, and which parent receives it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import torch
from torch import Tensor

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.routing.couplings import shares_of
from capsx.adapt.detect.routing.elements import (
    Unreadable,
    between,
    numbered,
    origins,
    random_like,
    rerun,
    whole,
)
from capsx.adapt.detect.routing.weighted_sums import WeightedSum, moves_to
from capsx.adapt.detect.transforms import Transform
from capsx.adapt.record.graph import DIVISIONS, Graph, Node, ancestors


@dataclass(eq=False)
class RecordedCapsules:
    """A layer of capsules within a recorded tensor."""

    node: Node
    indices: Tensor  #: (B, N, Z), into the flattened tensor
    grid: tuple[int, ...] | None = None  #: if they are the primary capsules, in their order
    members: int = 1  #: how many of the network's capsules each one joins, end to end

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
    last: WeightedSum,
    recording: Recording,
    primary: RecordedCapsules | None,
    transforms: list[Transform],
) -> tuple[RecordedCapsules, Tensor]:
    """The capsules that cast the votes, and the one that casts each element of the votes."""
    graph, votes = recording.graph, last.votes
    possible = list(_possible_children(votes, recording, primary, transforms))
    groups = (_voting_together(graph, each, votes) for each in possible if last.has_votes)
    for children in filter(None, chain(possible, groups)):
        voters = (
            _voters(graph, children, votes) if last.has_votes else _choosers(graph, children, last)
        )
        if voters is not None:
            return children, voters
    cast = "vote" if last.has_votes else "coupling"
    raise Unreadable(
        f"no capsules, or separate groups of them, were found of which each {cast} comes from one alone"
    )


def find_parents(
    last: WeightedSum,
    recording: Recording,
    known: Sequence[RecordedCapsules],
    transforms: list[Transform],
) -> tuple[RecordedCapsules, Tensor] | None:
    """The capsules that the last round gives, and the one that receives each element of the votes.

    The `known` layers are tried first, then each squash, and then what later votes are made from.
    """
    graph, result = recording.graph, last.result
    later = set(graph.descendants(result))
    squashed = [vectors_along(each.after, (each.axis,), graph.batch) for each in recording.squashes]
    sum_of_vote = last.sum_of_each_vote
    voting = (
        poses for each in transforms if each.poses in later for poses in _poses_of(each, graph)
    )
    for parents in filter(None, chain(known, squashed, voting)):
        found = origins(graph, result, parents.node) if parents.node in later else None
        if found is None or sum_of_vote is None:
            continue
        sums = RecordedCapsules(result, found.flatten()[parents.indices])
        if torch.equal(sums.indices.flatten().sort().values, numbered(result).flatten()):
            return parents, sums.capsule_of_each_element()[sum_of_vote]
    return None


def find_activated(
    last: WeightedSum, image_of_vote: Tensor, recording: Recording
) -> tuple[RecordedCapsules, Tensor]:
    """As `find_parents`, for parents that have an activation and no pose."""
    graph, result, sum_of_vote = recording.graph, last.result, last.sum_of_each_vote
    if sum_of_vote is None:
        raise Unreadable("its couplings are not each added to one parent")
    order = numbered(result).flatten()
    scored = origins(graph, result, recording.nodes[-1])
    if scored is not None and torch.equal(scored.flatten().sort().values, order):
        order = scored.flatten()  # they are the classes, and keep the scores' order
    image_of_sum = torch.zeros_like(order).scatter(0, sum_of_vote, image_of_vote)
    indices = order[image_of_sum[order].argsort(stable=True)].reshape(graph.batch, -1, 1)
    parents = RecordedCapsules(result, indices)
    receivers = parents.capsule_of_each_element()[sum_of_vote]
    # The sums are usually divided by the children's whole activation.
    for node in (user for form in graph.moved_to(result) for user in graph.children[form]):
        is_scaled = node.name in DIVISIONS and node.value.numel() == len(order)
        if is_scaled and (found := origins(graph, result, node)) is not None:
            return RecordedCapsules(node, found.flatten().argsort()[indices]), receivers
    return parents, receivers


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
        if not is_squashed and not any(map(shares_of, steps - {votes})):
            yield primary
    others = [vectors_along(squash.after, (squash.axis,), graph.batch) for squash in squashes[-1:]]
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
        repeated = vectors_along(transform.poses, axes, graph.batch)
        if repeated and found is not None:
            indices = found.flatten()[repeated.indices].unique(dim=1)
            if indices.min() >= 0 and len(indices.unique()) == indices.numel():
                yield RecordedCapsules(source, indices)


def vectors_along(node: Node, axes: tuple[int, ...], images: int) -> RecordedCapsules | None:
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


def _voting_together(
    graph: Graph, capsules: RecordedCapsules, votes: Node
) -> RecordedCapsules | None:
    """Those that feed the very same votes, as a convolution's window does, joined into one child.

    With weights of 1 and a random number on each vote, they have equal gradients.
    """
    steps = between(graph, capsules.node, votes)
    if not steps:
        return None
    poses = torch.ones(capsules.node.value.shape, dtype=torch.float64, requires_grad=True)
    result = rerun(steps, {capsules.node: poses}, weights_of_1=True)
    if not result.requires_grad:
        return None
    # Whole numbers add up to the same in any order.
    (gradients,) = torch.autograd.grad(result, poses, (2**24 * random_like(votes)).round())
    _, group = gradients.flatten()[capsules.indices[0]].sum(dim=-1).unique(return_inverse=True)
    sizes = group.bincount()
    if 1 in (len(sizes), int(sizes[0])) or (sizes != sizes[0]).any():
        return None
    members = group.argsort(stable=True).reshape(len(sizes), -1)
    indices = capsules.indices[:, members[members[:, 0].argsort()]].flatten(2)
    return RecordedCapsules(capsules.node, indices, members=members.shape[1])


def _voters(graph: Graph, children: RecordedCapsules, votes: Node) -> Tensor | None:
    """A vote is linear in its child, so it grows n times if the n-th capsule is made n times as long."""
    steps = between(graph, children.node, votes)
    numbers = children.capsule_of_each_element().reshape(children.node.value.shape) + 1
    recorded = children.node.value.detach().cpu().double()

    def votes_of(values: Tensor) -> Tensor:
        given = values.where(numbers > 0, recorded)
        return rerun(steps, {children.node: given}).flatten() if steps else given.flatten()

    biases = votes_of(torch.zeros_like(recorded))
    # Among millions of votes one may cancel to nearly 0, and its ratio is then rounding noise.
    for seed in range(2):
        poses = 1 + random_like(children.node, seed)
        found = whole((votes_of(poses * numbers) - biases) / (votes_of(poses) - biases))
        if found is not None and found.min() >= 1 and found.max() <= numbers.max():
            return found - 1
    return None


def _choosers(graph: Graph, children: RecordedCapsules, last: WeightedSum) -> Tensor | None:
    """The child whose pose decides each coupling, which need not be linear in it.

    The children that have a bit set in their number are changed, and then the others. A coupling
    must follow just one of the two, and so spells out the number of its child.
    """
    shares = shares_of(last.couplings)
    # Shares over children depend on them all, so their logits are asked.
    logits = [node for node in ancestors(last.couplings) if shares and node.tap == shares.logits]
    decided = next(
        (n for n in logits if n.value.shape == last.couplings.value.shape), last.couplings
    )
    steps = between(graph, children.node, decided)
    if not steps:
        return None
    numbers = children.capsule_of_each_element().reshape(children.node.value.shape)
    recorded = children.node.value.detach().cpu().double()
    redrawn, before = random_like(children.node), rerun(steps, {children.node: recorded})

    def follows(is_changed: Tensor) -> Tensor:
        after = rerun(steps, {children.node: redrawn.where(is_changed & (numbers >= 0), recorded)})
        return ((after - before).abs() > 1e-12 * before.abs()).flatten()

    found = torch.zeros(before.numel(), dtype=torch.long)
    for bit in range(int(numbers.max()).bit_length()):
        is_set = (numbers >> bit) % 2 == 1
        has_bit = follows(is_set)
        if (has_bit == follows(~is_set)).any():
            return None
        found += has_bit.long() << bit
    return found
