"""A layer's votes by child and parent, and the couplings and activations that weigh each."""

from dataclasses import dataclass

import torch
from torch import Tensor

from capsx.adapt.detect.routing.elements import Unreadable, origins, tapped
from capsx.adapt.detect.routing.routed_capsules import RecordedCapsules
from capsx.adapt.detect.routing.weighted_sums import WeightedSum, moves_to
from capsx.adapt.record.graph import MULTIPLICATIONS, Graph
from capsx.adapt.run.routed_layers import Elements, fault_in

NOT_PAIRED = "its couplings do not weigh a separate vote for each child and parent"


@dataclass
class VotePairs:
    """The votes of one layer, by child and parent."""

    votes: Tensor  #: (B, I, R, D), indices into the flattened votes
    #: (I,), the capsule behind each child. In a convolutional layer it has one for each window.
    capsules: Tensor
    reach: Tensor  #: (I, R)


def arrange_votes(
    children: RecordedCapsules, voters: Tensor, parents: RecordedCapsules, receivers: Tensor
) -> VotePairs:
    """Arrange the votes, given the child and the parent of each, both numbered over all images."""
    images, child_count, _ = children.indices.shape
    _, parent_count, dimensions = parents.indices.shape
    if not torch.equal(voters // child_count, receivers // parent_count):
        raise Unreadable("its votes could not be matched with the images of a batch")
    uneven = Unreadable("its children do not each send one vote to equally many parents")
    keys, votes = (voters * parent_count + receivers % parent_count).sort(stable=True)
    if len(keys) % (images * dimensions):
        raise uneven
    keys = keys.reshape(images, -1, dimensions) % (child_count * parent_count)
    pairs = keys[0, :, 0]
    if (keys != pairs[:, None]).any() or len(pairs.unique()) < len(pairs):
        raise uneven
    child, parent = pairs // parent_count, pairs % parent_count

    # Parents that have the same children are one window of a convolutional layer.
    reached = torch.zeros(parent_count, child_count, dtype=torch.bool)
    reached[parent, child] = True
    windows, window = reached.unique(dim=0, return_inverse=True)
    sizes = window.bincount()
    if (sizes != sizes[0]).any():
        raise uneven
    first_parent = torch.full((len(windows),), parent_count)
    first_parent.scatter_reduce_(0, window, torch.arange(parent_count), "amin")
    order = (child * parent_count + first_parent[window[parent]]).argsort(stable=True)
    order = order.reshape(-1, int(sizes[0]))
    return VotePairs(votes.reshape(keys.shape)[:, order], child[order[:, 0]], parent[order])


def iterations_of(rounds: list[WeightedSum], pairs: VotePairs) -> list[Elements]:
    """Each round's couplings. A first mean, weighted by activations alone, has none."""
    iterations = []
    for weighted in rounds:
        try:
            iterations.append(_couplings(weighted, pairs))
        except Unreadable:
            if weighted.is_routing:
                raise
    return iterations


def activations_of(last: WeightedSum, pairs: VotePairs, graph: Graph) -> Elements | None:
    """The children's own activations, if their couplings or their votes are multiplied by any."""
    if last.factors:
        factor = last.factors[0]
        found = last.element_of_each_vote(factor) if len(last.factors) == 1 else None
    elif last.votes.name in MULTIPLICATIONS and len(last.votes.parents) == 2:
        sources = [moves_to(parent)[0] for parent in last.votes.parents]
        factor = min(sources, key=lambda node: node.value.numel())
        found = origins(graph, factor, last.votes)
    else:
        return None
    indices = None if found is None else found.flatten()[pairs.votes].flatten(2)
    if indices is None or (indices != indices[..., :1]).any():
        raise Unreadable("its votes are weighed by more than couplings and children's activations")
    return tapped(factor, indices[..., 0])


def _couplings(weighted: WeightedSum, pairs: VotePairs) -> Elements:
    node = weighted.couplings
    if weighted.coupling_of_each_vote is None:
        raise Unreadable(NOT_PAIRED)
    indices = weighted.coupling_of_each_vote[pairs.votes]
    if (indices == indices[..., :1]).all():
        indices = indices[..., :1]
    fault = fault_in(node.value.detach().cpu().flatten()[indices])
    if node.name == "softmax" and not fault:  # nearly equal couplings may add up along any axis
        generator = torch.Generator().manual_seed(0)
        uneven = torch.rand(node.value.shape, generator=generator, dtype=torch.float64)
        function, (_logits, *args), kwargs = node.call
        fault = fault_in(function(uneven, *args, **kwargs).flatten()[indices[..., :1]])
    if fault:
        raise Unreadable(fault)
    return tapped(node, indices)
