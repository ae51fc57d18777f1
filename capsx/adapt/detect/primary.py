"""Finding the primary capsules, and which of a convolution's channels make up each one."""

import math

import torch
from torch import Tensor

from capsx.adapt.detect.layouts import layout_from_pattern, layout_from_tags
from capsx.adapt.detect.recording import Hints, Recording, calls_of
from capsx.adapt.detect.squashes import Squash, first_squashes
from capsx.adapt.findings import Finding, Findings
from capsx.adapt.record.graph import PRODUCTS, Node, moved_from
from capsx.adapt.record.provenance import Provenance, untag
from capsx.adapt.run.layout import Layout
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError

_LARGEST_CAPSULE = 64


def settle_primary(model: Wrapped, recording: Recording, hints: Hints) -> None:
    """Give the model the layout of its primary capsules, or the reason why it has none."""
    named = None
    if hints.layer:
        _, named = calls_of(recording.graph, hints.layer, "layer")[0]
        if named not in recording.nodes:
            raise CapsxError(f"The scores do not depend on layer={hints.layer!r}.")
    search = _PrimarySearch(recording, model.findings)
    model.layout = layout = search.find(named, hints.layout, model.scores.capsules is not None)
    if layout is None:
        text = "they were not found; name their module with layer=, and its axes with layout="
        model.lacks["capsule-layers"] = text
    elif layout.places.shape[2:] == (1, 1):
        text = "the primary capsules' grid is 1 x 1, so no class activation map exists"
        model.lacks["capsule-layers"] = text
    else:
        model.provides.add("capsule-layers")
        text = layout.description
        if search.is_plain_cnn:
            text = f"none, so a plain CNN (if not, give layer=); its last convolution is {text}"
    model.found["primary capsules"] = text


class _PrimarySearch:
    """Goes by the first squash, else by the first votes, else takes the model for a plain CNN."""

    def __init__(self, recording: Recording, findings: Findings) -> None:
        self.graph, self.nodes, self.squashes = recording.graph, recording.nodes, recording.squashes
        self.findings = findings
        self.provenance = Provenance(self.graph)
        self.is_plain_cnn = False

    def find(self, named: Node | None, pattern: str | None, has_capsules: bool) -> Layout | None:
        if named and pattern:
            return layout_from_pattern(named, pattern, self.provenance, self.graph.batch)
        if named:
            return self._in_named(named)
        layout = self._from_squashes(first_squashes(self.squashes)) or self._from_votes(self.nodes)
        if pattern:
            node = next((n for n in self.nodes if layout and n.tap == layout.tap), None)
            if node is None:
                raise CapsxError("layout= needs layer= too, since no primary capsules were found.")
            return layout_from_pattern(node, pattern, self.provenance, self.graph.batch)
        if layout or has_capsules or self.squashes or any(n.name in PRODUCTS for n in self.nodes):
            return layout
        return self._of_a_cnn()

    def _in_named(self, node: Node) -> Layout:
        sources, uses = moved_from(node), self.graph.descendants(node)
        own = [squash for squash in self.squashes if squash.after in sources]
        later = first_squashes([squash for squash in self.squashes if squash.after in uses])
        layout = (
            self._from_squashes(own or later, [node])
            or self._from_votes([n for n in uses if n in self.nodes], [node])
            or self._from_squashes(own)  # scrambled, so the convolution's output serves
        )
        if layout is None:
            raise CapsxError(
                f"Cannot tell how the output of layer=, of shape {node}, holds its capsules. Say so "
                "with layout=, as in 'b (k z) h w: z=8'."
            )
        return layout

    def _channels(self, tags: Tensor | None, axes: tuple[int, ...]) -> Tensor | None:
        """(K, Z) channels, if the vectors along `axes` each lie in one cell."""
        if tags is None:
            return None
        vectors = tags.movedim(axes, tuple(range(-len(axes), 0))).flatten(-len(axes)).flatten(0, -2)
        channel, cell, image = untag(vectors[(vectors > 0).all(dim=1)])
        if not len(channel) or (cell != cell[:, :1]).any() or (image != image[:, :1]).any():
            return None
        found = channel.unique(dim=0)
        return found if len(found.unique()) == found.numel() else None

    def _layout(self, candidates: list[Node], channels: Tensor) -> Layout | None:
        useful = [node for node in candidates if node in self.nodes and node.differentiable]
        return layout_from_tags(useful, channels, self.provenance, self.graph.batch)

    def _from_squashes(
        self, squashes: list[Squash], within: list[Node] | None = None
    ) -> Layout | None:
        squashes = [squash for squash in squashes if squash.after.value.shape[squash.axis] > 1]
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

    def _from_votes(self, nodes: list[Node], within: list[Node] | None = None) -> Layout | None:
        """With no squash to go by, a capsule is what the first product with weights multiplies."""
        for product in nodes:
            if product.name not in PRODUCTS or len(product.parents) != 1:
                continue
            poses = product.parents[0]
            axes = [axis for axis, size in enumerate(poses.value.shape) if size > 1]
            sizes = [poses.value.shape[axis] for axis in axes[-2:]]
            matrix = len(sizes) == 2 and sizes[0] == sizes[1] <= 8
            tags = self.provenance.tags(poses)
            channels = self._channels(tags, tuple(axes[-2:])) if matrix else None
            channels = self._channels(tags, tuple(axes[-1:])) if channels is None else channels
            if channels is not None and channels.shape[1] <= _LARGEST_CAPSULE:
                return self._layout(within or moved_from(poses), channels)
        return None

    def _of_a_cnn(self) -> Layout | None:
        """The last convolution's channels, after its rectifier, as capsules of one dimension."""
        grids = [n for n in self.nodes if n.name == "conv2d" and n.value.shape[2:] != (1, 1)]
        if not grids:
            return None
        after = [n for n in self.graph.descendants(grids[-1]) if n in self.nodes]
        last = [node for node in after if node.value.shape == grids[-1].value.shape][-1]
        self.is_plain_cnn = True
        return layout_from_pattern(last, "b (k z) h w: z=1", self.provenance, self.graph.batch)
