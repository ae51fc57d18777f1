"""Finding the primary capsules, and which of a convolution's channels make up each one.

Two witnesses say which elements make one capsule: those that share a gain, and those that are
mixed into one vote. The summary says so wherever one is missing or they disagree.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field

import torch
from torch import Tensor

from capsx.adapt.detect.primary.aligning import aligned_layout
from capsx.adapt.detect.primary.layouts import (
    GRID_NAMES,
    layout_from_pattern,
    layout_from_tags,
    layout_without_grid,
)
from capsx.adapt.detect.primary.witnesses import (
    Vectors,
    channels_of,
    fills_only_part,
    find_norms,
    hear_votes,
    is_scrambled,
    neighbouring_channels,
    poses_of,
)
from capsx.adapt.detect.recording import Hints, Recording
from capsx.adapt.detect.routing.couplings import shares_of
from capsx.adapt.detect.scores.experiments import has_weights
from capsx.adapt.detect.scores.outputs import Reading
from capsx.adapt.detect.squashes import Squash, first_squashes
from capsx.adapt.detect.transforms import (
    Transform,
    find_transforms,
    first_transforms,
    routed_nodes,
    voting_convolutions,
    weighted_layers,
)
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import (
    ADDITIONS,
    PRODUCTS,
    Node,
    ancestors,
    calls_of,
    constants_of,
    moved_from,
    reach,
)
from capsx.adapt.record.provenance import Provenance
from capsx.adapt.run.primary_layout import Layout
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError

_VOTES_ALONE = "read from the votes alone, since no squash or norm confirms it"
_ROUTED_FROM_EARLIER = "they are routed from an earlier layer; if that has capsules, give layer="
_SUMS_OF_EARLIER = (
    "they are sums over an earlier layer; if that has capsules, give layer= and layout="
)
_ONE_BRANCH = "these are the first of several branches, and maps on their grid show no other"


@dataclass
class PrimaryReading:
    """A layout, with what is wrong in the network if it holds, and what it leaves in doubt."""

    layout: Layout
    findings: set[Finding] = field(default_factory=set)
    remarks: list[str] = field(default_factory=list)

    @property
    def has_grid(self) -> bool:
        return self.layout.has_grid

    @property
    def has_types(self) -> bool:
        return self.layout.places.shape[1] > 1


def detect_primary(model: Wrapped, recording: Recording, hints: Hints, scores: Reading) -> None:
    """Give the model the layout of its primary capsules, or the reason why it has none."""
    named = _results_of(hints.layer, recording) if hints.layer else []
    search = _PrimarySearch(recording, scores)
    reading = search.find(named, hints.layout)
    if reading is None and model.scores.capsules is None:
        reading = search.of_a_plain_cnn()
    if reading is None:
        text = "they were not found; name their module with layer=, and its axes with layout="
        model.lacks["capsule-layers"] = model.found["primary capsules"] = text
        return
    model.layout = reading.layout
    model.layout.move_to(model.device)
    if model.num_axes != 2 or reading.layout.places.ndim != 4:
        model.layout = aligned_layout(
            model, search.node_of(reading), recording.images, is_given=bool(hints.layout)
        )
    model.findings |= reading.findings
    model.found["primary capsules"] = "; ".join([model.layout.description, *reading.remarks])
    if model.layout.has_grid:
        model.provides.add("capsule-layers")
    else:
        model.lacks["capsule-layers"] = (
            "the primary capsules have no grid, or one of 1 x 1, so no class activation map "
            "exists; if they do lie on a grid, give layer= and layout="
        )


def _results_of(name: str, recording: Recording) -> list[Node]:
    """The tensors that the module hands on and that the scores depend on."""
    graph, used = recording.graph, set(recording.nodes)
    calls = calls_of(graph.module_calls, name, "layer")
    _given, first = calls[0]
    results = [first]
    if len(calls) == 1:
        inside = {node for node in graph.nodes if f"{node.module}.".startswith(f"{name}.")}
        handed_on = [node for node in inside if set(graph.children[node]) - inside]
        results += [node for node in handed_on if node.value.is_floating_point()]
    results = sorted(used.intersection(results), key=lambda node: node.order)
    if not results:
        raise CapsxError(
            f"The scores do not depend on layer={name!r}. Name a module that they come from."
        )
    return results


class _PrimarySearch:
    def __init__(self, recording: Recording, scores: Reading) -> None:
        self.scores = scores
        self.graph, self.nodes = recording.graph, recording.nodes
        self.has_squashes = bool(recording.squashes)
        self.squashes = [squash for squash in recording.squashes if squash.dimensions > 1]
        self.provenance = Provenance(self.graph)
        self.layers, self.routed = weighted_layers(self.nodes), routed_nodes(self.nodes)
        voting = find_transforms(self.nodes) + voting_convolutions(self.graph, self.nodes)
        votes = {
            each.votes for each in voting if each.is_convolution or not self._is_attention(each)
        }
        #: The layers that are known to give votes. Any other may confirm a squash, but not refute it.
        self.transforms = [layer for layer in self.layers if layer.votes in votes]

    def find(self, named: list[Node], pattern: str | None) -> PrimaryReading | None:
        if named and pattern:
            return PrimaryReading(self._as_told(named, pattern))
        if named:
            return self._in_one_of(named)
        reading = self._first_capsules(
            self._last_rounds(first_squashes(self.squashes)), self.layers
        )
        if pattern:
            if reading is None:
                raise CapsxError("layout= needs layer= too, since no primary capsules were found.")
            return PrimaryReading(self._as_told([self.node_of(reading)], pattern), reading.findings)
        if reading and _ROUTED_FROM_EARLIER not in reading.remarks and self._are_sums(reading):
            reading.remarks.append(_SUMS_OF_EARLIER)
        return reading

    def node_of(self, reading: PrimaryReading) -> Node:
        return next(node for node in self.nodes if node.tap == reading.layout.tap)

    def _are_sums(self, reading: PrimaryReading) -> bool:
        """Whether they add up a layer's results. One round of routing cannot be told from pooling."""
        votes, size = {layer.votes for layer in self.layers}, reading.layout.places.numel()
        steps = reach([self.node_of(reading)], lambda node: () if node in votes else node.parents)
        return any(
            self.graph.batch * size <= step.value.numel() < parent.value.numel()
            for step in steps
            if step.name in ("sum", "mean", *PRODUCTS) and step not in votes
            for parent in step.parents
        )

    def of_a_plain_cnn(self) -> PrimaryReading | None:
        """The last convolution's channels, after its rectifier, as capsules of one dimension."""
        grids = [
            n
            for n in self.nodes
            if self.graph.convolves_a_grid(n) and n.value.shape[2:].numel() > 1
        ]
        if not grids or self.has_squashes or self.transforms or self.routed:
            return None
        after = [n for n in self.graph.descendants(grids[-1]) if n in self.nodes]
        if any(map(self._are_shares_for_classes, after)):
            return None
        # Not by its channels: the last convolution may only make a gate for wider features.
        last = [node for node in after if _is_on_grid_of(node, grids[-1])][-1]
        grid = " ".join(GRID_NAMES[int(grids[-1].name[-2])])
        layout = self._with_pattern(last, f"b (k z) {grid}: z=1")
        layout.description = (
            "no squash, votes or routing were seen, so a plain CNN (if not, give layer=); "
            f"its last convolution is {layout.description}"
        )
        return PrimaryReading(layout)

    def _are_shares_for_classes(self, node: Node) -> bool:
        """Whether it has a share for each child and class, as one round of routing does."""
        classes = self.scores.num_classes
        has_children = node.value.numel() > self.graph.batch * classes
        return has_children and classes in node.value.shape[1:] and shares_of(node) is not None

    def _first_capsules(
        self, squashes: list[Squash], layers: list[Transform], within: list[Node] | None = None
    ) -> PrimaryReading | None:
        """Those of the first squash, unless capsules with no squash have voted before it."""
        if squashes:
            before = set(ancestors(squashes[0].before))
            layers = [layer for layer in layers if layer.votes in before]
        transforms = first_transforms([layer for layer in layers if layer in self.transforms])
        voting = self._by_votes(transforms, within)
        is_routed = any(layer.votes in self.routed for layer in transforms)
        is_confirmed = is_routed and voting and _VOTES_ALONE not in voting.remarks
        if voting and voting.has_grid and (voting.has_types or is_confirmed):
            return voting
        squashed = self._by_squashes(squashes, within)
        # Votes of one type that stay in their cell may only make the capsules that are squashed.
        if squashed and squashed.has_grid:
            if is_routed:
                squashed.remarks.append(_ROUTED_FROM_EARLIER)
            return squashed
        if voting and voting.has_grid:
            return voting
        # Unlike a CNN's layers, these may take several vectors from each cell, and read each alone.
        for layer in [*transforms, *filter(self._may_share_weights, layers)]:
            if self._reads_rows(layer):
                return None  # nothing shows which rows make one pose, and later capsules are not it
            shared = self._by_votes([layer], within)
            if shared and shared.has_grid and shared.has_types and not shared.findings:
                return shared
        if voting and voting.has_types:
            return voting
        return squashed if squashed and (within or self._lead_to_capsules(squashes)) else voting

    def _lead_to_capsules(self, squashes: list[Squash]) -> bool:
        """If they do not, they are the class capsules."""
        ends = [squash.after for squash in squashes]
        later = set(self.graph.descendants(*ends)).difference(ends)
        capsules = [each.votes for each in self.transforms] + [s.after for s in self.squashes]
        return not later.isdisjoint(capsules)

    def _last_rounds(self, squashes: list[Squash]) -> list[Squash]:
        """Where the first capsules are themselves routed, the last round's are the ones handed on."""
        votes = {layer.votes for layer in self.layers}

        def made_by(squash: Squash) -> Node | None:
            return next((n for n in reversed(ancestors(squash.before)) if n in votes), None)

        last = {made_by(each): each for each in self.squashes if made_by(each) in self.routed}
        return [last.get(made_by(squash), squash) for squash in squashes]

    def _by_squashes(
        self, squashes: list[Squash], within: list[Node] | None
    ) -> PrimaryReading | None:
        if not squashes:
            return None
        gains = [Vectors.squashed_by(squash) for squash in squashes]
        later = within or self.graph.moved_to(*(squash.after for squash in squashes))
        agreeing, disagreeing = hear_votes(self.graph, gains, self.layers)
        if not agreeing and (reading := self._against_squashes(gains, disagreeing, later)):
            return reading
        reading = self._placed(gains, later, within or _sources(gains) + later)
        if reading is None and within:  # with no grid, and named before their squash
            unsquashed = [Vectors.along(squash.before, (squash.axis,)) for squash in squashes]
            reading = self._placed(unsquashed, within)
        if reading and not agreeing:
            self._note_doubt(reading, "squash", disagreeing)
        return reading

    def _against_squashes(
        self, gains: list[Vectors], layers: list[Transform], candidates: list[Node]
    ) -> PrimaryReading | None:
        """The capsules that vote, where the squash runs across them."""
        poses = []
        for layer in first_transforms(layers):
            found = self._poses_of(layer)
            # Votes that are known count for as much as lying within a cell. It takes more to win.
            if found and (layer in self.transforms) + self._in_cells(found) > self._in_cells(
                gains[0]
            ):
                poses.append(found)
        reading = self._placed(poses, candidates + _sources(poses))
        if reading:
            reading.findings.add(Finding.SQUASH_AXIS)
        return reading

    def _note_doubt(self, reading: PrimaryReading, witness: str, layers: list[Transform]) -> None:
        """For capsules that share a gain, which the votes do not bear out."""
        read = [self._poses_of(each) for each in layers if each in self.transforms]
        size = len(reading.layout.places)
        if any(each and each.size == size and is_scrambled(each, self.provenance) for each in read):
            reading.findings.add(Finding.SCRAMBLED)
        doubt = "the votes group the numbers otherwise" if read else "no votes confirm it"
        reading.remarks.append(f"read from the {witness} alone, since {doubt}")

    def _by_votes(
        self, layers: list[Transform], within: list[Node] | None
    ) -> PrimaryReading | None:
        """With no squash, a capsule is what one vote is made of. A norm may settle which that is."""
        if not layers:
            return None
        poses = [each for layer in layers if (each := self._poses_of(layer))]
        if reading := self._by_norms(layers, poses, within):
            return reading
        reading = self._placed(poses, within or _sources(poses))
        if reading is None or (layers[0].is_convolution and not _shows_types(layers[0], reading)):
            return None
        reading.remarks.append(_VOTES_ALONE)
        return reading

    def _by_norms(
        self, layers: list[Transform], poses: list[Vectors], within: list[Node] | None
    ) -> PrimaryReading | None:
        """A trunk has norms too, over all its channels or cells, so a norm cannot refute the votes."""
        norms = find_norms(layers)
        if not norms:
            return None
        agreeing, disagreeing = hear_votes(self.graph, norms, layers)
        in_cells = self._in_cells(norms[0])
        if any(map(self._in_cells, poses)) and not (agreeing and in_cells):
            return None
        forms = within or self.graph.moved_to(*(norm.node for norm in norms))
        reading = self._placed(norms, forms, within or _sources(norms) + forms)
        if reading is None:
            return None
        fits_votes = any(each.size == norms[0].size for each in poses)
        if agreeing:
            return reading if fits_votes or (in_cells and reading.has_types) else None
        self._note_doubt(reading, "norm", disagreeing)
        return reading if in_cells and (fits_votes or reading.has_types) else None

    def _may_share_weights(self, layer: Transform) -> bool:
        if self._is_usual_convolution(layer) or self._is_attention(layer):
            return False
        tags = self.provenance.tags(layer.poses)
        return tags is not None and math.prod(self.provenance.grid_of(tags)) > 1

    def _reads_rows(self, layer: Transform) -> bool:
        """Whether what looks like several types in a cell is the rows of larger poses."""
        poses = poses_of(layer, self.provenance)
        channels = channels_of(poses, self.provenance) if poses else None
        if poses is None or channels is None or len(channels) == 1:
            return False
        parents = self._next_capsules(layer)
        return parents is not None and fills_only_part(poses, parents)

    def _next_capsules(self, layer: Transform) -> Vectors | None:
        """The first after its votes that are squashed, that vote, or that become the classes'."""
        squashes = {squash.before: squash for squash in self.squashes}
        # A first round of routing multiplies by constants too, but by no weights.
        voting = {each.poses: each for each in self.transforms if has_weights(each.votes)}
        place, classes = self.scores.capsules, self.scores.capsules_node
        for node in self.graph.descendants(layer.votes):
            if node in squashes:
                return Vectors.along(node, (squashes[node].axis,))
            if node in voting:
                return poses_of(voting[node], self.provenance)
            if place and classes and node.value.shape == classes.value.shape:
                numbered = torch.arange(node.value.numel()).view(node.value.shape)
                return Vectors(node, place.read(numbered, self.graph.batch).flatten(0, 1))
        return None

    def _in_cells(self, vectors: Vectors) -> bool:
        return channels_of(vectors, self.provenance) is not None

    def _poses_of(self, layer: Transform) -> Vectors | None:
        """Weights may only add the children up, dimension by dimension. They then show no pose."""
        poses = poses_of(layer, self.provenance)
        if self._reads_rows(layer):
            return None
        if poses is None or layer.votes in self.routed or self._in_cells(poses):
            return poses
        count = min(source.value.numel() for source in moved_from(layer.poses))
        has_grid = self.provenance.tags(layer.poses) is not None
        return None if has_grid and layer.votes.value.numel() <= count else poses

    def _is_usual_convolution(self, layer: Transform) -> bool:
        """A CNN's may have groups too, but their results do not become shares, as in self-routing."""
        if (
            not self.graph.convolves_a_grid(layer.votes)
            or len(layer.poses.value) != self.graph.batch
        ):
            return False
        size = layer.votes.value.numel()
        made = reach(
            [layer.votes],
            lambda node: (
                n for n in self.graph.children[node] if n.value.numel() == size and not n.parameters
            ),
        )
        return not any(map(shares_of, made))

    def _is_attention(self, layer: Transform) -> bool:
        """Attention may have weights for each head or position too, but a residual goes round it."""
        before, after = set(ancestors(layer.poses)), self.graph.descendants(layer.votes)
        return layer.weight_axes < 4 and any(
            parent in before and parent.value.shape == node.value.shape
            for node in after
            if node.name in ADDITIONS
            for parent in node.parents
        )

    def _placed(
        self, parts: list[Vectors], candidates: list[Node], unscrambled: list[Node] | None = None
    ) -> PrimaryReading | None:
        """The vectors in the first candidate that holds them: on their grid, if they have one."""
        alike = [part for part in parts if part.size == parts[0].size > 1]
        if not alike:
            return None
        if is_scrambled(alike[0], self.provenance):
            groups = [neighbouring_channels(part, self.provenance) for part in alike]
            reading = self._on_grid(groups, unscrambled or candidates)
            if reading:
                reading.findings.add(Finding.SCRAMBLED)
        else:
            reading = self._on_grid(
                [channels_of(part, self.provenance) for part in alike], candidates
            )
        return reading or self._without_grid(alike, candidates)

    def _on_grid(
        self, groups: list[Tensor | None], candidates: list[Node]
    ) -> PrimaryReading | None:
        """All these (K, Z) channels that lie on the first grid in one tensor, or else the first."""
        first, known = groups[0], self.provenance.channels
        if first is None:
            return None
        alike = [
            group for group in groups if group is not None and group.shape[1] == first.shape[1]
        ]
        every, grid = torch.cat(alike).unique(dim=0), known[int(first[0, 0])].grid
        for channels in (every, first):
            channels = channels[[known[each].grid == grid for each in channels[:, 0].tolist()]]
            if len(channels.unique()) < channels.numel():
                continue
            layout = layout_from_tags(
                self._useful(candidates), channels, self.provenance, self.graph.batch
            )
            if layout:
                is_whole = len(alike) == len(groups) and len(channels) == len(every)
                return PrimaryReading(layout, remarks=[] if is_whole else [_ONE_BRANCH])
        return None

    def _without_grid(self, parts: list[Vectors], candidates: list[Node]) -> PrimaryReading | None:
        """Capsules that belong to no one cell, as whole feature maps or after a dense layer."""
        vectors = torch.cat([part.take(part.node.value.detach().cpu()) for part in parts])
        layout = layout_without_grid(self._useful(candidates), vectors, self.graph.batch)
        return PrimaryReading(layout) if layout else None

    def _useful(self, candidates: list[Node]) -> list[Node]:
        return [node for node in candidates if node in self.nodes and node.differentiable]

    def _as_told(self, nodes: list[Node], pattern: str) -> Layout:
        """The user's pattern, on the one tensor that it fits."""
        fitting = {}
        for node in nodes:
            with suppress(CapsxError):
                fitting[node] = self._with_pattern(node, pattern)
        if not fitting:  # so this raises the error that says why
            return self._with_pattern(max(nodes, key=lambda node: node.value.numel()), pattern)
        chosen = [node for node in fitting if len(fitting) == 1 or self._in_named(node)]
        if len(chosen) != 1:
            raise CapsxError(
                f"layout={pattern!r} fits several outputs of layer=: {', '.join(map(str, fitting))}. "
                "Give the sizes of both k and z, or name the module that makes the poses alone."
            )
        return fitting[chosen[0]]

    def _with_pattern(self, node: Node, pattern: str) -> Layout:
        return layout_from_pattern(node, pattern, self.provenance, self.graph.batch)

    def _in_one_of(self, nodes: list[Node]) -> PrimaryReading:
        readings = [reading for reading in map(self._in_named, nodes) if reading]
        if len(readings) != 1:
            raise CapsxError(
                f"Cannot tell how the output of layer=, of shape {' and '.join(map(str, nodes))}, "
                "holds its capsules. Say so with layout=, as in 'b (k z) h w: z=8'."
            )
        return readings[0]

    def _in_named(self, node: Node) -> PrimaryReading | None:
        sources, uses = moved_from(node), set(self.graph.descendants(node))
        own = [squash for squash in self.squashes if squash.after in sources]
        later = first_squashes([squash for squash in self.squashes if squash.after in uses])
        layers = [layer for layer in self.layers if layer.poses in uses]
        if own and is_scrambled(Vectors.squashed_by(own[0]), self.provenance):
            return self._by_squashes(own, None)  # the convolution's output serves
        reading = self._first_capsules(own or later, layers, [node])
        if reading and reading.layout.tap != node.tap:
            return None
        # More axes suggest a grid that was lost.
        return reading if reading and (reading.has_grid or node.value.squeeze().ndim <= 3) else None


def _shows_types(convolution: Transform, reading: PrimaryReading) -> bool:
    """A convolution that reads all the channels of several cells may mix any number of types."""
    if Finding.SCRAMBLED in reading.findings or not reading.has_grid:
        return False
    kernel = max(constants_of(convolution.votes), key=lambda weight: weight.ndim)
    return reading.has_types or kernel.shape[2:].numel() == 1


def _sources(parts: list[Vectors]) -> list[Node]:
    """What was only moved to make them. The earliest have no repeats."""
    return [node for part in parts for node in moved_from(part.given or part.node)]


def _is_on_grid_of(node: Node, convolution: Node) -> bool:
    shape, own = node.value.shape, convolution.value.shape
    return shape[:1] == own[:1] and shape[2:] == own[2:] and shape[1] >= own[1]
