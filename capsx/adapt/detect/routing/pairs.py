"""A layer's votes by child and parent, and the couplings and activations that weigh each."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from capsx.adapt.detect.routing.couplings import shares_of
from capsx.adapt.detect.routing.elements import Unreadable, origins, rerun, tapped
from capsx.adapt.detect.routing.routed_capsules import RecordedCapsules
from capsx.adapt.detect.routing.weighted_sums import WeightedSum, moves_to
from capsx.adapt.record.graph import ADDITIONS, MULTIPLICATIONS, Graph, Node
from capsx.adapt.run.routed_layers import Elements, fault_in
from capsx.core.routed_layers import GATES, OTHER_WEIGHTS, TOLERANCE, kind_by_sums

NOT_PAIRED = "its couplings do not weigh a separate vote for each child and parent"
NO_KIND = (
    "its couplings do not add up to 1 over parents or over children, and are no independent gates"
)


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


def in_order_of_votes(
    children: RecordedCapsules, pairs: VotePairs
) -> tuple[RecordedCapsules, VotePairs]:
    """A dense layer's children as the network numbers them, whatever their order when squashed."""
    order = pairs.votes[0].flatten(1).amin(dim=1).argsort()
    in_order = replace(pairs, votes=pairs.votes[:, order], reach=pairs.reach[order])
    return replace(children, indices=children.indices[:, order]), in_order


def kind_of(last: WeightedSum, pairs: VotePairs) -> str:
    """By random logits, since nearly equal couplings may add up along any axis."""
    if last.has_gates:
        return GATES
    kind = kind_by_sums(_uneven(last)[_places(last, pairs)[..., 0]], pairs.reach)
    if kind == OTHER_WEIGHTS:
        raise Unreadable(NO_KIND)
    return kind


def iterations_of(rounds: list[WeightedSum], pairs: VotePairs, kind: str) -> list[Elements]:
    """Each round's couplings. A first mean, weighted by activations alone, has none."""
    iterations = []
    for weighted in rounds:
        try:
            iterations.append(_couplings(weighted, pairs, kind))
        except Unreadable:
            if weighted.is_by_agreement or weighted is rounds[-1]:
                raise
    return iterations


def check_by_rebuilding(
    last: WeightedSum, pairs: VotePairs, couplings: Elements, activations: Elements | None
) -> None:
    """What a trace would read must give the recorded sums again, but for each parent's scale."""
    images, sums = len(pairs.votes), last.sum_of_each_vote
    assert sums is not None
    weights = couplings.read(_recorded(last.couplings), images)[..., :1]
    if activations and last.factors:
        weights = weights * activations.read(_recorded(last.factors[0]), images)[..., None, None]
    terms = weights * _recorded(last.votes)[pairs.votes] if last.has_votes else weights
    own = _recorded(last.result)
    if any(step.name in ADDITIONS for step in last.path):  # a prior is no part of the couplings
        none = torch.zeros(last.couplings.value.shape, dtype=torch.float64)
        own = own - rerun(last.path, {last.couplings: none}).flatten()
    places = sums[pairs.votes]
    rebuilt = places.flatten().bincount(terms.flatten(), len(own))
    parents = torch.empty(images, int(pairs.reach.max()) + 1, places.shape[-1], dtype=torch.long)
    parents[:, pairs.reach] = places
    rebuilt, own = rebuilt[parents], own[parents]
    scales = own.norm(dim=-1, keepdim=True) / rebuilt.norm(dim=-1, keepdim=True).clamp(min=1e-300)
    if (rebuilt * scales - own).abs().max() > 10 * TOLERANCE * own.abs().max():
        raise Unreadable("the couplings and votes that were found do not give its parents again")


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


def _couplings(weighted: WeightedSum, pairs: VotePairs, kind: str) -> Elements:
    indices = _places(weighted, pairs)
    fault = fault_in(_recorded(weighted.couplings)[indices], pairs.reach, kind)
    if kind != GATES:
        fault = fault or fault_in(_uneven(weighted)[indices[..., :1]], pairs.reach, kind)
    elif (
        indices.shape[2] > 1 and weighted.couplings.parents and (indices == indices[:, :, :1]).all()
    ):
        fault = NOT_PAIRED
    if fault:
        raise Unreadable(fault)
    return tapped(weighted.couplings, indices)


def _places(weighted: WeightedSum, pairs: VotePairs) -> Tensor:
    """(B, I, R, copies), indices into the flattened couplings."""
    if weighted.coupling_of_each_vote is None:
        raise Unreadable(NOT_PAIRED)
    indices = weighted.coupling_of_each_vote[pairs.votes]
    return indices[..., :1] if (indices == indices[..., :1]).all() else indices


def _uneven(weighted: WeightedSum) -> Tensor:
    shares = shares_of(weighted.couplings)
    return shares.uneven.flatten() if shares else _recorded(weighted.couplings)


def _recorded(node: Node) -> Tensor:
    return node.value.detach().cpu().double().flatten()
