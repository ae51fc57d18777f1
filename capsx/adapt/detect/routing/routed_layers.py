"""Finding what `trace(routing=True)` reads of each routed layer. This runs no pass."""

from dataclasses import replace

import torch
from einops import rearrange
from torch import Tensor

from capsx.adapt.detect.recording import Recording
from capsx.adapt.detect.routing.elements import Unreadable, numbered, tapped
from capsx.adapt.detect.routing.pairs import (
    NOT_PAIRED,
    activations_of,
    arrange_votes,
    iterations_of,
)
from capsx.adapt.detect.routing.routed_capsules import RecordedCapsules, find_children, find_parents
from capsx.adapt.detect.routing.weighted_sums import WeightedSum, find_weighted_sums
from capsx.adapt.detect.scores.outputs import Reading
from capsx.adapt.detect.squashes import first_squashes
from capsx.adapt.detect.transforms import find_transforms
from capsx.adapt.record.graph import Node, ancestors, reach
from capsx.adapt.record.taps import Tap
from capsx.adapt.run.routed_layers import TappedCapsules, TappedLayer, TappedLayers
from capsx.adapt.run.wrapped import Wrapped
from capsx.core.errors import describe
from capsx.drawing.words import counted

#: The most numbers in one layer's recorded votes. Each is followed in float64, several times over.
MOST_VOTES = 2**24
_NONE_FOUND = "no couplings were found that add up to 1 and weigh votes"
_OTHER_WEIGHTS = "some votes are routed by weights that are not shares of 1, such as a sigmoid's"


def detect_routed_layers(model: Wrapped, recording: Recording, reading: Reading) -> None:
    """Give the model all its routed layers, or the reason why it gives none."""
    try:
        layers = _LayerSearch(model, recording, reading).find()
    except Unreadable as reason:
        model.lacks["routing"] = str(reason)
    except Exception as error:  # the model's own call, which does not take numbered elements
        model.lacks["routing"] = f"its steps cannot be followed ({describe(error)})"
    if "routing" in model.lacks:
        model.found["routing"] = f"not read: {model.lacks['routing']}"
        return
    functions = sorted({each.where.function for layer in layers for each in layer.iterations})
    further_calls = [Tap(name, recording.graph.calls[name] + 1) for name in functions]
    model.routed_layers = TappedLayers(layers, further_calls)
    model.routed_layers.move_to(model.device)
    model.provides.add("routing")
    model.found["routing"] = "; ".join(map(_described, layers))


class _LayerSearch:
    def __init__(self, model: Wrapped, recording: Recording, reading: Reading) -> None:
        self.model, self.recording, self.reading = model, recording, reading
        self.graph = recording.graph
        self.used = set(recording.nodes).union(ancestors(*filter(None, [reading.capsules_node])))
        self.transforms = find_transforms([n for n in self.graph.nodes if n in self.used])
        #: Capsules that may be a layer's parents, and how they are read, if they can be.
        self.known: dict[RecordedCapsules, TappedCapsules | None] = {}
        self.routed_children: list[RecordedCapsules] = []
        self.primary: RecordedCapsules | None = None
        self.classes: RecordedCapsules | None = None
        if model.layout:
            node = next(node for node in self.graph.nodes if node.tap == model.layout.tap)
            indices = model.layout.read(numbered(node), self.graph.batch)
            _, _, types, height, width = indices.shape
            in_a_row = rearrange(indices, "b z k h w -> b (k h w) z")
            self.primary = RecordedCapsules(node, in_a_row, (types, height, width))
        if reading.capsules and reading.capsules_node:
            indices = reading.capsules.read(numbered(reading.capsules_node), self.graph.batch)
            self.classes = RecordedCapsules(reading.capsules_node, indices)

    def find(self) -> list[TappedLayer]:
        """From the last layer back, since one layer's children are the parents of the one before."""
        by_votes: dict[Node, list[WeightedSum]] = {}
        for each in find_weighted_sums(self.graph, self._among_capsules(), self.used):
            by_votes.setdefault(each.votes, []).append(each)
        if self.classes:
            self.known[self.classes] = self._tapped_classes(self.classes)
        layers: dict[Node, TappedLayer] = {}
        reason = _NONE_FOUND
        for votes, rounds in reversed(by_votes.items()):
            if not any(each.is_routing for each in rounds):
                continue
            try:
                layers[votes] = self._layer(rounds)
            except Unreadable as error:
                # Attention and pooling make weighted sums too, but not of votes.
                if len(rounds) > 1 or self._are_votes(votes):
                    raise
                reason = str(error)
        if not layers:
            raise Unreadable(reason)
        self._check_that_none_is_missed([each for votes in layers for each in by_votes[votes]])
        return _with_distinct_names(list(reversed(layers.values())))

    def _among_capsules(self) -> list[Node]:
        """What comes after the first capsules. Attention in a trunk is no routing."""
        starts = [squash.after for squash in first_squashes(self.recording.squashes)]
        starts += [transform.poses for transform in self.transforms]
        if self.primary and self.primary.indices.shape[-1] > 1:
            starts.append(self.primary.node)
        return [node for node in self.graph.descendants(*starts) if node in self.used]

    def _are_votes(self, node: Node) -> bool:
        return any(transform.votes in _same_values(node) for transform in self.transforms)

    def _check_that_none_is_missed(self, rounds: list[WeightedSum]) -> None:
        """Votes that are weighed by their own agreement are routed, whatever the weights are."""
        read = {each.couplings for each in rounds}
        ends = read | {squash.after for squash in self.recording.squashes}
        taps = set(self.model.routing_taps.couplings)
        all_votes = [each.votes for each in self.transforms] + [each.votes for each in rounds]
        for votes in dict.fromkeys(all_votes):
            unread = [
                node
                for node in self.graph.descendants(votes)
                if (node.tap in taps or node.name == "softmax") and node not in read
            ]
            weights = reach(unread, lambda node: set(self.graph.children[node]) - ends)
            if self._users_of(votes).intersection(weights):
                raise Unreadable(_OTHER_WEIGHTS)

    def _users_of(self, votes: Node) -> set[Node]:
        forms = self.graph.moved_to(votes)
        return {user for form in forms for user in self.graph.children[form]} & self.used

    def _layer(self, rounds: list[WeightedSum]) -> TappedLayer:
        last, size = rounds[-1], rounds[-1].votes.value.numel()
        if size > MOST_VOTES:
            raise Unreadable(
                f"a layer's votes for {self.graph.batch} images are {size:,} numbers, and at most "
                f"{MOST_VOTES:,} are followed"
            )
        if last.coupling_of_each_vote is None:  # attention fails here, before the dearer steps
            raise Unreadable(NOT_PAIRED)
        children, voters = find_children(last.votes, self.recording, self.primary, self.transforms)
        if len((voters // children.count).unique()) < self.graph.batch:
            raise Unreadable("it routes the images of a batch one by one, in a loop")
        if any(later.node is children.node for later in self.routed_children):
            raise Unreadable("the same capsules vote more than once, as in each iteration anew")
        parents, receivers = find_parents(last, self.recording, [*self.known])
        pairs = arrange_votes(children, voters, parents, receivers)
        iterations = iterations_of(rounds, pairs)
        poses = tapped(children.node, children.indices[:, pairs.capsules])
        each_once = torch.equal(pairs.capsules, torch.arange(children.count))
        below = TappedCapsules(
            poses,
            activations_of(last, pairs, self.graph),
            grid=children.grid if each_once else None,
        )
        if parents not in self.known:
            if self._users_of(last.votes).intersection(self.graph.descendants(parents.node)):
                raise Unreadable(_OTHER_WEIGHTS)  # a later round follows the last that was found
            self.known[parents] = TappedCapsules(tapped(parents.node, parents.indices))
        above = self.known[parents]
        if above is None:
            raise Unreadable("the next layer does not use the activations of all its parents")
        self.known[children] = _whole_layer(children, below, pairs.capsules)
        self.routed_children.append(children)
        return TappedLayer(self._name(last, below, parents), below, above, iterations, pairs.reach)

    def _name(self, last: WeightedSum, children: TappedCapsules, parents: RecordedCapsules) -> str:
        to_classes = parents is self.classes and self.model.scores.has_class_capsules
        above = "classes" if to_classes else last.result.module or "capsules"
        return f"{'primary' if children.grid else 'capsules'} to {above}"

    def _tapped_classes(self, classes: RecordedCapsules) -> TappedCapsules:
        are_scored = (
            self.model.scores.has_class_capsules
            and self.reading.kind in ("activations", "probabilities", "log-probabilities")
            and not self.reading.is_head
        )
        return TappedCapsules(tapped(classes.node, classes.indices), are_scored=are_scored)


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
    return f"{layer.name}, {children} children with {reached} parents each, in {iterations}"
