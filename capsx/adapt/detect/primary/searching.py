"""Finding the primary capsules, and which of a convolution's channels make up each one."""

import math
from contextlib import suppress

import torch
from torch import Tensor

from capsx.adapt.detect.primary.layouts import (
    layout_from_pattern,
    layout_from_tags,
    layout_without_grid,
)
from capsx.adapt.detect.recording import Hints, Recording
from capsx.adapt.detect.squashes import Squash, first_squashes
from capsx.adapt.detect.transforms import (
    Transform,
    find_transforms,
    first_transforms,
    poses_read_by,
    routed_nodes,
    voting_convolutions,
)
from capsx.adapt.findings import Finding
from capsx.adapt.record.graph import Node, ancestors, calls_of, moved_from
from capsx.adapt.record.provenance import Provenance, untag
from capsx.adapt.run.primary_layout import Layout
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError

_LARGEST_CAPSULE = 64


def detect_primary(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Give the model the layout of its primary capsules, or the reason why it has none."""
    named = _results_of(hints.layer, recording) if hints.layer else []
    search = _PrimarySearch(recording, model.findings)
    model.layout = layout = search.find(named, hints.layout, model.scores.capsules is not None)
    if layout is None:
        text = "they were not found; name their module with layer=, and its axes with layout="
        model.lacks["capsule-layers"] = model.found["primary capsules"] = text
        return
    layout.move_to(model.device)
    text = layout.description
    if layout.places.shape[2:] == (1, 1):
        model.lacks["capsule-layers"] = (
            "the primary capsules have no grid, or one of 1 x 1, so no class activation map "
            "exists; if they do lie on a grid, give layer= and layout="
        )
    else:
        model.provides.add("capsule-layers")
        if search.is_plain_cnn:
            text = f"none, so a plain CNN (if not, give layer=); its last convolution is {text}"
    model.found["primary capsules"] = text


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
    """Goes by the first squash, else by the first votes, else takes the model for a plain CNN."""

    def __init__(self, recording: Recording, findings: set[Finding]) -> None:
        self.graph, self.nodes, self.squashes = recording.graph, recording.nodes, recording.squashes
        self.transforms = find_transforms(self.nodes)
        self.convolutions = voting_convolutions(self.graph, self.nodes)
        self.findings = findings
        self.provenance = Provenance(self.graph)
        self.is_plain_cnn = False

    def find(self, named: list[Node], pattern: str | None, has_capsules: bool) -> Layout | None:
        if named:
            return self._as_told(named, pattern) if pattern else self._in_one_of(named)
        squashes, transforms = first_squashes(self.squashes), self._first_transforms()
        layout = (
            self._from_squashes(self._past_scalars(squashes))
            or self._from_votes(transforms)
            or self._from_convolutions()
            or self._without_grid(squashes, transforms)
        )
        if pattern:
            node = next((n for n in self.nodes if layout and n.tap == layout.tap), None)
            if node is None:
                raise CapsxError("layout= needs layer= too, since no primary capsules were found.")
            return self._as_told([node], pattern)
        is_routed = transforms or self.convolutions or routed_nodes(self.nodes)
        if layout or has_capsules or self.squashes or is_routed:
            return layout
        return self._of_a_cnn()

    def _past_scalars(self, first: list[Squash]) -> list[Squash]:
        """Where each number is first squashed alone, the squashes of vectors before any votes."""
        if any(squash.dimensions > 1 for squash in first):
            return first
        votes = {transform.votes for transform in self.transforms}.union(self.convolutions)
        of_vectors = first_squashes([each for each in self.squashes if each.dimensions > 1])
        return [each for each in of_vectors if votes.isdisjoint(ancestors(each.before))]

    def _first_transforms(self) -> list[Transform]:
        return first_transforms([each for each in self.transforms if not self._is_attention(each)])

    def _is_attention(self, transform: Transform) -> bool:
        """Attention may have weights for each head or position too, but it has no capsules."""
        after = self.graph.descendants(transform.votes)
        bypassed = any(self._is_residual(node, transform.poses, set(after)) for node in after)
        return bypassed and transform.weight_axes < 4

    def _is_residual(self, node: Node, poses: Node, after: set[Node]) -> bool:
        """Whether it adds something from before the poses to what was made of their votes."""
        if node.name not in ("add", "iadd"):
            return False
        others = [p for p in node.parents if p not in after and p.value.shape == node.value.shape]
        return bool(others) and not set(others).isdisjoint(ancestors(poses))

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

    def _in_one_of(self, nodes: list[Node]) -> Layout:
        layouts = [layout for layout in map(self._in_named, nodes) if layout]
        if len(layouts) != 1:
            raise CapsxError(
                f"Cannot tell how the output of layer=, of shape {' and '.join(map(str, nodes))}, "
                "holds its capsules. Say so with layout=, as in 'b (k z) h w: z=8'."
            )
        return layouts[0]

    def _in_named(self, node: Node) -> Layout | None:
        sources, uses = moved_from(node), self.graph.descendants(node)
        own = [squash for squash in self.squashes if squash.after in sources]
        later = first_squashes([squash for squash in self.squashes if squash.after in uses])
        transforms = first_transforms([each for each in self.transforms if each.poses in uses])
        layout = (
            self._from_squashes(own or later, [node])
            or self._from_votes(transforms, [node])
            or self._from_convolutions([node])
            or self._from_squashes(own)  # scrambled, so the convolution's output serves
        )
        if layout or node.value.squeeze().ndim > 3:  # more axes suggest a grid that was lost
            return layout
        if turned := self._across_squashes(own, transforms, [node]):
            return turned
        groups = [_squashed_vectors(own)] if own else []
        groups += [_squashed_vectors([squash], before=True) for squash in later[:1]]
        groups += [_pose_vectors(transform) for transform in transforms[:1]]
        return next(filter(None, (self._gridless([node], vectors) for vectors in groups)), None)

    def _without_grid(self, squashes: list[Squash], transforms: list[Transform]) -> Layout | None:
        """Capsules that belong to no one cell, as after global pooling or a dense layer."""
        votes = {transform.votes for transform in transforms}
        primary = [squash for squash in squashes if votes.isdisjoint(ancestors(squash.before))]
        ends = [squash.after for squash in primary]
        later = set(self.graph.descendants(*ends)).difference(ends)
        if later & (votes | {squash.after for squash in self.squashes}):  # else, class capsules
            forms = self.graph.moved_to(*ends)
            layout = self._across_squashes(primary, transforms, forms)
            layout = layout or self._gridless(forms, _squashed_vectors(primary))
            if layout:
                return layout
        if len(transforms) != 1:
            return None
        sources = moved_from(transforms[0].poses)  # the smallest has no repeats
        sources.sort(key=lambda node: node.value.numel())
        return self._gridless(sources, _pose_vectors(transforms[0]))

    def _across_squashes(
        self, squashes: list[Squash], transforms: list[Transform], candidates: list[Node]
    ) -> Layout | None:
        """The poses that vote, with no grid, if the squash runs across them and not within each."""
        squashed = _squashed_vectors(squashes)
        if squashed is None or len(transforms) != 1:
            return None
        (transform,) = transforms
        readings = [_vectors(transform.poses.value, axes) for axes in transform.pose_axes()]
        distinct = squashed.unique(dim=0)
        if not readings or any(torch.equal(each.unique(dim=0), distinct) for each in readings):
            return None
        layout = self._gridless(candidates, readings[0])
        if layout is None or layout.places.shape[1] != squashed.shape[1]:
            return None
        self.findings.add(Finding.SQUASH_AXIS)
        return layout

    def _gridless(self, candidates: list[Node], vectors: Tensor | None) -> Layout | None:
        if vectors is None or vectors.shape[1] == 1:
            return None
        return layout_without_grid(self._useful(candidates), vectors, self.graph.batch)

    def _useful(self, candidates: list[Node]) -> list[Node]:
        return [node for node in candidates if node in self.nodes and node.differentiable]

    def _channels(self, tags: Tensor | None, axes: tuple[int, ...]) -> Tensor | None:
        """(K, Z) channels, if the vectors along `axes` each lie in one cell."""
        if tags is None:
            return None
        vectors = _vectors(tags, axes)
        channel, cell, image = untag(vectors[(vectors > 0).all(dim=1)])
        if not len(channel) or (cell != cell[:, :1]).any() or (image != image[:, :1]).any():
            return None
        found = channel.unique(dim=0)
        return found if len(found.unique()) == found.numel() else None

    def _layout(self, candidates: list[Node], channels: Tensor) -> Layout | None:
        useful = self._useful(candidates)
        return layout_from_tags(useful, channels, self.provenance, self.graph.batch)

    def _from_squashes(
        self, squashes: list[Squash], within: list[Node] | None = None
    ) -> Layout | None:
        squashes = [squash for squash in squashes if squash.dimensions > 1]
        tagged = [squash for squash in squashes if self.provenance.tags(squash.after) is not None]
        groups = [self._squashed_channels(squash) for squash in tagged]
        if not groups:
            return None
        known = [group for group in groups if group is not None]
        if len(known) < len(groups):
            return self._unscrambled(tagged[0], within) if len(tagged) == 1 else None
        if len({group.shape[1] for group in known}) > 1:
            return None
        candidates = within or self.graph.moved_to(*(squash.after for squash in tagged))
        return self._layout(candidates, torch.cat(known))

    def _squashed_channels(self, squash: Squash) -> Tensor | None:
        """(K, Z) channels along the squash's axis or, if that is wrong, the one other that fits."""
        tags, shape = self.provenance.tags(squash.after), squash.after.value.shape
        channels = self._channels(tags, (squash.axis,))
        if channels is not None or tags is None:
            return channels
        cells = math.prod(self.provenance.grid_of(tags))
        if shape[squash.axis] % cells:  # else it runs over whole grids, which no capsule does
            return None
        short_axes = [axis for axis, size in enumerate(shape) if 1 < size <= _LARGEST_CAPSULE]
        others = [self._channels(tags, (axis,)) for axis in short_axes]
        found = [group for group in others if group is not None]
        if len(found) != 1:
            return None
        self.findings.add(Finding.SQUASH_AXIS)
        return found[0]

    def _unscrambled(self, squash: Squash, within: list[Node] | None) -> Layout | None:
        """The convolution's own output, with each Z neighbouring channels taken as a capsule."""
        tags = self.provenance.tags(squash.before)
        if tags is None or tags.min() == 0:
            return None
        channel_of_each, _cells, _images = untag(tags)
        channels, dim = channel_of_each.unique(), tags.shape[squash.axis]
        convolutions = {self.provenance.channels[channel].source for channel in channels.tolist()}
        dim = dim if len(channels) % dim == 0 else 1
        one_per_dimension = len(convolutions) == dim > 1
        grouped = channels.reshape(dim, -1).T if one_per_dimension else channels.reshape(-1, dim)
        layout = self._layout(within or moved_from(squash.before), grouped)
        if layout:
            self.findings.add(Finding.SCRAMBLED)
        return layout

    def _from_votes(
        self, transforms: list[Transform], within: list[Node] | None = None
    ) -> Layout | None:
        """With no squash to go by, a capsule is what the first transforms multiply."""
        channels = _joined([self._pose_channels(transform) for transform in transforms])
        sources = [node for transform in transforms for node in moved_from(transform.poses)]
        return None if channels is None else self._layout(within or sources, channels)

    def _from_convolutions(self, within: list[Node] | None = None) -> Layout | None:
        """A capsule is what one group of a voting convolution reads, if there are several types."""
        groups, sources = [], []
        for convolution in self.convolutions:
            poses = convolution.parents[0]
            tags = self.provenance.tags(poses)
            if tags is None or tags.ndim != 4 or len(convolution.parents) > 1:
                return None
            groups.append(self._channels(poses_read_by(convolution, tags), (2,)))
            sources += moved_from(poses)
        channels = _joined(groups)
        if channels is None or 1 in channels.shape:
            return None
        return self._layout(within or sources, channels)

    def _pose_channels(self, transform: Transform) -> Tensor | None:
        tags = self.provenance.tags(transform.poses)
        if tags is None:
            return None
        groups = (self._channels(tags, axes) for axes in transform.pose_axes())
        return next((group for group in groups if group is not None), None)

    def _of_a_cnn(self) -> Layout | None:
        """The last convolution's channels, after its rectifier, as capsules of one dimension."""
        grids = [n for n in self.nodes if n.name == "conv2d" and n.value.shape[2:] != (1, 1)]
        if not grids:
            return None
        after = [n for n in self.graph.descendants(grids[-1]) if n in self.nodes]
        # Not by its channels: the last convolution may only make a gate for wider features.
        last = [node for node in after if _is_on_grid_of(node, grids[-1])][-1]
        self.is_plain_cnn = True
        return self._with_pattern(last, "b (k z) h w: z=1")


def _is_on_grid_of(node: Node, convolution: Node) -> bool:
    shape, own = node.value.shape, convolution.value.shape
    return shape[:1] == own[:1] and shape[2:] == own[2:] and shape[1] >= own[1]


def _joined(groups: list[Tensor | None]) -> Tensor | None:
    """The (K, Z) channels of all known groups, if their sizes agree and no two capsules overlap."""
    known = [group for group in groups if group is not None]
    if len({group.shape[1] for group in known}) != 1:
        return None
    channels: Tensor = torch.cat(known).unique(dim=0)
    return channels if len(channels.unique()) == channels.numel() else None


def _vectors(tensor: Tensor, axes: tuple[int, ...]) -> Tensor:
    """(count, Z): the vectors that run along `axes`."""
    return tensor.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)).flatten(0, -2)


def _squashed_vectors(squashes: list[Squash], before: bool = False) -> Tensor | None:
    parts = [_vectors((s.before if before else s.after).value, (s.axis,)) for s in squashes]
    return torch.cat(parts) if len({part.shape[1] for part in parts}) == 1 else None


def _pose_vectors(transform: Transform) -> Tensor | None:
    axes = transform.pose_axes()
    return _vectors(transform.poses.value, axes[0]) if axes else None
