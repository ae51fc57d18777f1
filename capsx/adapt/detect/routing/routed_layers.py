"""Finding what `trace(routing=True)` reads of each routed layer. This runs no pass."""

from contextlib import suppress
from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.routing.couplings import are_gates, shares_of
from capsx.adapt.detect.routing.elements import Unreadable, between, numbered, origins, tapped
from capsx.adapt.detect.routing.pairs import (
    NO_KIND,
    NOT_PAIRED,
    activations_of,
    arrange_votes,
    check_by_rebuilding,
    in_order_of_votes,
    iterations_of,
    kind_of,
)
from capsx.adapt.detect.routing.routed_capsules import (
    RecordedCapsules,
    find_activated,
    find_children,
    find_parents,
    vectors_along,
)
from capsx.adapt.detect.routing.weighted_sums import (
    WeightedSum,
    find_weighted_sums,
    moves_to,
    products_with,
)
from capsx.adapt.detect.scores.outputs import Reading
from capsx.adapt.detect.squashes import first_squashes
from capsx.adapt.detect.transforms import find_transforms
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import PRODUCTS, Node, ancestors, reach
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.routed_layers import TappedCapsules, TappedLayer, TappedLayers
from capsx.adapt.run.wrapped import Wrapped
from capsx.core.errors import describe
from capsx.core.routed_layers import GATES
from capsx.drawing.words import counted, listed
from capsx.runtime.watching import tensors_in

#: The most numbers in one layer's recorded votes. Each is followed in float64, several times over.
MOST_VOTES = 2**24
_NONE_FOUND = "no couplings were found that weigh votes"
_NO_PARENTS = "no parents were found that each come from one weighted sum of votes alone"
_UNNAMED_PARENTS = (
    "nothing shows that its sums of votes are the class capsules; if they are, name their module "
    "or output with capsules="
)


class _NoRouting(Exception):
    """Attention, pooling and means by activations are weighted sums too."""


def detect_routed_layers(model: Wrapped, recording: Recording, reading: Reading) -> None:
    """Give the model each routed layer that can be read, and say why any other cannot."""
    try:
        layers, unread = _LayerSearch(model, recording, reading).find()
    except Exception as error:
        layers, unread = [], (_reason(error),)
    lines = [*map(_described, layers), *(f"not read: {each}" for each in unread)]
    model.found["routing"] = "; ".join(lines) or f"not read: {_NONE_FOUND}"
    if not layers:
        model.lacks["routing"] = "; ".join(unread) or _NONE_FOUND
        return
    functions = sorted({each.where.function for layer in layers for each in layer.iterations})
    further_calls = [Tap(name, recording.graph.calls[name] + 1) for name in functions]
    model.routed_layers = TappedLayers(layers, further_calls, unread)
    model.routed_layers.move_to(model.device)
    model.provides.add("routing")


def _reason(error: Exception) -> str:
    """Any other error is from the model's own call, which does not take numbered elements."""
    if isinstance(error, Unreadable):
        return str(error)
    return f"its steps cannot be followed ({describe(error)})"


class _LayerSearch:
    def __init__(self, model: Wrapped, recording: Recording, reading: Reading) -> None:
        self.model, self.recording, self.reading = model, recording, reading
        self.graph = recording.graph
        self.used = set(recording.nodes).union(ancestors(*filter(None, [reading.capsules_node])))
        self.transforms = find_transforms([n for n in self.graph.nodes if n in self.used])
        #: Capsules that may be a layer's parents, and how they are read, if they can be.
        self.known: dict[RecordedCapsules, TappedCapsules | None] = {}
        #: The children and the last couplings of each layer that has been read.
        self.read: list[tuple[Node, Node]] = []
        self.primary: RecordedCapsules | None = None
        self.classes: RecordedCapsules | None = None
        if model.layout:
            node = next(node for node in self.graph.nodes if node.tap == model.layout.tap)
            indices = model.layout.read(numbered(node), self.graph.batch)
            in_a_row = rearrange(indices, "b z k ... -> b (k ...) z")
            self.primary = RecordedCapsules(node, in_a_row, tuple(indices.shape[2:]))
        if reading.capsules and reading.capsules_node:
            # Votes also go to a background capsule, which is no class.
            whole = reading.capsules.whole()
            place = reading.capsules if reading.capsules.sizes == whole.sizes else whole
            indices = place.read(numbered(reading.capsules_node), self.graph.batch)
            self.classes = RecordedCapsules(reading.capsules_node, indices)

    def find(self) -> tuple[list[TappedLayer], tuple[str, ...]]:
        """From the last layer back, since one layer's children are the parents of the one before."""
        nodes = self._among_capsules()
        sums = find_weighted_sums(self.graph, nodes, self.used, self.reading.capsules_node)
        if self.classes:
            self.known[self.classes] = self._tapped_classes(self.classes)
        layers: list[TappedLayer] = []
        unread: dict[Node, str] = {}
        for rounds in reversed(self._by_votes(sums)):
            last, is_last_layer = rounds[-1], not (layers or unread)
            try:
                layers.insert(0, self._layer(rounds, is_last_layer))
            except _NoRouting:
                continue
            except Exception as error:
                if any(each.couplings.parents for each in rounds):  # else the image changes nothing
                    unread[last.couplings] = _reason(error)
            if is_last_layer and _is_softmax_over_children(last):
                self.model.findings.add(Finding.SOFTMAX_AXIS)
        unread |= dict.fromkeys(self._unexplained(nodes, sums, list(unread)), NOT_PAIRED)
        return _with_distinct_names(layers), _by_cause(unread)

    def _by_votes(self, sums: list[WeightedSum]) -> list[list[WeightedSum]]:
        """The rounds of each layer. Some networks make the same votes anew for each."""
        layers: list[list[WeightedSum]] = []
        for each in sums:
            same = next((own for own in layers if _are_equal(own[0].votes, each.votes)), None)
            if same and each.has_votes:
                same.append(each)
            else:
                layers.append([each])
        decisive = self._reaching_scores([each.couplings for each in sums])
        found = []
        for own in layers:
            # Agreements are weighted sums too. Other weights count only if the scores use the sum.
            rounds = [each for each in own if each.has_shares or each.has_gates]
            if not any(each.couplings.parents for each in rounds):
                rounds = [each for each in own if each in rounds or each.result in decisive]
            if rounds:
                found.append(rounds)
        return sorted(found, key=lambda rounds: rounds[-1].result.order)

    def _reaching_scores(self, held: list[Node]) -> set[Node]:
        """What the scores and the last capsules depend on while these nodes are held."""
        ends = [self.recording.nodes[-1], *filter(None, [self.reading.capsules_node])]
        stops = {node for node in held if shares_of(node) or are_gates(node)}
        return set(reach(ends, lambda node: () if node in stops else node.parents))

    def _unexplained(
        self, nodes: list[Node], sums: list[WeightedSum], unread: list[Node]
    ) -> list[Node]:
        """Couplings that the scores rest on, but that weigh no tensor of votes."""
        explained = {node for each in sums for node in [each.couplings, *each.path, *each.factors]}
        found: list[Node] = []
        held = [couplings for _, couplings in self.read] + unread
        decisive = self._reaching_scores(held)
        for node in reversed(nodes):
            if node in explained or node not in decisive or node.moves:
                continue
            products = self.used.intersection(products_with(node, self.graph))
            # What only scales capsules is an activation, or attention to some of them.
            is_summed = any(product.name in PRODUCTS for product in products)
            is_routing = is_summed or any(map(self._has_votes, products))
            if (is_routing and shares_of(node)) or (is_summed and are_gates(node)):
                found.append(node)
                decisive = self._reaching_scores(held + found)
        return found

    def _has_votes(self, product: Node) -> bool:
        """Whether a factor is votes, or the product is larger than each, as poses for every parent."""
        sizes = [moves_to(factor)[0].value.numel() for factor in product.parents]
        return product.value.numel() > max(sizes) or any(map(self._are_votes, product.parents))

    def _among_capsules(self) -> list[Node]:
        """What comes after the first capsules. Attention in a trunk is no routing, nor is a gain."""
        starts = [squash.after for squash in first_squashes(self.recording.squashes)]
        starts += [transform.poses for transform in self.transforms]
        if self.primary and self.primary.indices.shape[-1] > 1:
            starts.append(self.primary.node)
        squashes = self.recording.squashes
        in_squashes = {
            step for each in squashes for step in between(self.graph, each.before, each.after)
        }
        others = self.used - in_squashes
        return [node for node in self.graph.descendants(*starts) if node in others]

    def _are_votes(self, node: Node) -> bool:
        return any(transform.votes in _same_values(node) for transform in self.transforms)

    def _users_of(self, votes: Node) -> set[Node]:
        forms = self.graph.moved_to(votes)
        return {user for form in forms for user in self.graph.children[form]} & self.used

    def _layer(self, rounds: list[WeightedSum], is_last_layer: bool) -> TappedLayer:
        last, size = rounds[-1], rounds[-1].votes.value.numel()
        is_iterated = len(rounds) > 1 and last.is_by_agreement
        is_of_votes = is_iterated or self._are_votes(last.votes) or not last.has_votes
        if not (is_of_votes or last.is_by_agreement or last.has_shares or last.has_gates):
            raise _NoRouting
        if not last.couplings.parents and not shares_of(last.couplings):  # a plain mean
            raise _NoRouting
        if size > MOST_VOTES:
            raise Unreadable(
                f"a layer's votes for {self.graph.batch} images are {size:,} numbers, and at most "
                f"{MOST_VOTES:,} are followed"
            )
        if last.coupling_of_each_vote is None:  # attention fails here, before the dearer steps
            raise Unreadable(NOT_PAIRED) if is_of_votes else _NoRouting
        children, voters = find_children(last, self.recording, self.primary, self.transforms)
        if not is_iterated and _has_one_weight_each(voters, last.coupling_of_each_vote, last):
            raise _NoRouting
        if not (last.has_shares or last.has_gates):
            raise Unreadable(NO_KIND)
        if len((voters // children.count).unique()) < self.graph.batch:
            raise Unreadable("it routes the images of a batch one by one, in a loop")
        later = set(self.graph.descendants(last.result))
        if any(node is children.node and couplings in later for node, couplings in self.read):
            raise Unreadable("the same capsules vote more than once, and differently each time")
        needs_hint = False
        if not last.has_votes:
            parents, receivers = find_activated(last, voters // children.count, self.recording)
        elif found := find_parents(last, self.recording, [*self.known], self.transforms):
            parents, receivers = found
        elif is_last_layer and (found := self._parents_to_name(last)):
            parents, receivers = found
            needs_hint = True
        else:
            raise Unreadable(_NO_PARENTS)
        pairs = arrange_votes(children, voters, parents, receivers)
        if children.grid is None and pairs.reach.shape == (children.count, parents.count):
            children, pairs = in_order_of_votes(children, pairs)
        poses = tapped(children.node, children.indices[:, pairs.capsules])
        each_once = torch.equal(pairs.capsules, torch.arange(children.count))
        below = TappedCapsules(
            poses,
            activations_of(last, pairs, self.graph),
            grid=children.grid if each_once else None,
            members=children.members,
        )
        if children.members == 1:
            self.known[children] = _whole_layer(children, below, pairs.capsules)
        kind = kind_of(last, pairs)
        iterations = iterations_of(rounds, pairs, kind)
        check_by_rebuilding(last, pairs, iterations[-1], below.activations)
        if needs_hint:  # said only now that nothing else is known to stand in the way
            raise Unreadable(_UNNAMED_PARENTS)
        above = self._tapped_parents(parents, last, below)
        self.read.append((children.node, last.couplings))
        name = self._name(last, below, parents)
        is_self_routing = (
            len(rounds) == 1 and bool(last.couplings.parents) and not last.is_by_agreement
        )
        return TappedLayer(name, below, above, iterations, pairs.reach, kind, is_self_routing)

    def _parents_to_name(self, last: WeightedSum) -> tuple[RecordedCapsules, Tensor] | None:
        """As `find_parents`, among what `capsules=` can name: a module's output or the network's."""
        graph, later = self.graph, self.graph.descendants(last.result)
        if self.reading.capsules_node in set(later):  # the class capsules are further on
            return None
        returned = {
            n for calls in graph.module_tensors.values() for _, nodes in calls for n in nodes
        }
        returned.update(filter(None, (graph.node_of(each) for _, each in tensors_in(graph.output))))
        possible = [
            capsules
            for node in later
            if node in returned and node.value.numel() == last.result.value.numel()
            for axis in reversed(range(node.value.ndim))
            if (capsules := vectors_along(node, (axis,), graph.batch))
            and capsules.count == self.model.num_classes
        ]
        return find_parents(last, self.recording, possible, self.transforms)

    def _tapped_parents(
        self, parents: RecordedCapsules, last: WeightedSum, children: TappedCapsules
    ) -> TappedCapsules:
        if not last.has_votes:
            return TappedCapsules(None, tapped(parents.node, parents.indices[..., 0]))
        if parents in self.known:
            if found := self.known[parents]:
                return found
            raise Unreadable("the network does not use the activations of all its parents")
        if self._users_of(last.votes).intersection(self.graph.descendants(parents.node)):
            raise Unreadable(NO_KIND)  # a later round follows the last that was found
        is_squashed = any(squash.after is parents.node for squash in self.recording.squashes)
        if children.activations and not is_squashed:
            raise Unreadable("its parents' activations were not found")
        return TappedCapsules(tapped(parents.node, parents.indices))

    def _name(self, last: WeightedSum, children: TappedCapsules, parents: RecordedCapsules) -> str:
        to_classes = parents is self.classes and self.model.scores.has_class_capsules
        if not last.has_votes:
            to_classes = origins(self.graph, last.result, self.recording.nodes[-1]) is not None
        above = "classes" if to_classes else last.result.module or "capsules"
        return f"{'primary' if children.grid else 'capsules'} to {above}"

    def _tapped_classes(self, classes: RecordedCapsules) -> TappedCapsules | None:
        are_scored = self.model.scores.has_class_capsules and self.reading.are_activations
        if are_scored and classes.count != self.model.num_classes:
            return None
        return TappedCapsules(tapped(classes.node, classes.indices), are_scored=are_scored)


def _by_cause(unread: dict[Node, str]) -> tuple[str, ...]:
    """One clause for all the layers that have the same cause."""
    places: dict[str, dict[str, None]] = {}
    for couplings in sorted(unread, key=lambda node: node.order):
        places.setdefault(unread[couplings], {})[str(couplings)] = None
    return tuple(
        f"{'the layer' if len(own) == 1 else 'each of the layers'} with couplings of "
        f"{listed(list(own))}, as {cause}"
        for cause, own in places.items()
    )


def _are_equal(first: Node, second: Node) -> bool:
    is_comparable = first.value.device == second.value.device
    return first is second or (is_comparable and torch.equal(first.value, second.value))


def _has_one_weight_each(voters: Tensor, couplings: Tensor, last: WeightedSum) -> bool:
    """Whether a child weighs all its votes alike, as by its activation, and so chooses nothing."""
    of_child = couplings.new_zeros(int(voters.max()) + 1).scatter(0, voters, couplings)
    size = last.couplings.value.numel()
    return torch.equal(of_child[voters], couplings) and all(
        factor.value.numel() <= size for factor in last.factors
    )


def _is_softmax_over_children(last: WeightedSum) -> bool:
    with suppress(Unreadable, RuntimeError):
        return last.votes.value.numel() <= MOST_VOTES and last.is_over_children
    return False


def _same_values(votes: Node) -> list[Node]:
    """Back through moves, and through biases and coordinates that were added."""
    return reach([votes], lambda node: node.parents if node.moves or "add" in node.name else ())


def _whole_layer(
    recorded: RecordedCapsules, children: TappedCapsules, capsules: Tensor
) -> TappedCapsules | None:
    """Each capsule once, where a convolutional layer has it once for each of its windows."""
    poses, activations = tapped(recorded.node, recorded.indices), children.activations
    if activations is None:
        return TappedCapsules(poses)
    if len(capsules.unique()) < recorded.count:
        return None
    first = torch.searchsorted(capsules, torch.arange(recorded.count))
    return TappedCapsules(poses, replace(activations, places=activations.places[first]))


def _with_distinct_names(layers: list[TappedLayer]) -> list[TappedLayer]:
    names = [layer.name for layer in layers]
    for number, layer in enumerate(layers, start=1):
        if names.count(layer.name) > 1:
            layer.name = f"{layer.name} ({number})"
    return layers


def _described(layer: TappedLayer) -> str:
    children, reached = layer.reach.shape
    iterations = counted(len(layer.iterations), "iteration")
    kind = f"{GATES} like a sigmoid's" if layer.kind == GATES else layer.kind
    how = "by self-routing" if layer.is_self_routing else f"in {iterations}"
    members = layer.children.members
    joined = f" (groups of {members} capsules)" if members > 1 else ""
    return (
        f"{layer.name}, {children} children{joined} with {reached} parents each, {how}, with {kind}"
    )
