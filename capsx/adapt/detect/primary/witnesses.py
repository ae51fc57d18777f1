"""Which elements share one gain, which are mixed into one vote, and where such vectors lie."""

import math
from contextlib import suppress
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from capsx.adapt.detect.scores.experiments import rerun
from capsx.adapt.detect.squashes import Squash
from capsx.adapt.detect.transforms import Transform, weighted_layers
from capsx.adapt.record.graph import Graph, Node, ancestors, moved_from, reach, replay
from capsx.adapt.record.provenance import Provenance, untag

_LONGEST_NORM = 16  #: in recorded calls


@dataclass(eq=False)
class Vectors:
    """A recorded tensor, cut into vectors."""

    node: Node
    indices: Tensor  #: (count, Z), into the flattened tensor
    given: Node | None = None  #: what their squash or norm was given

    @classmethod
    def in_blocks(cls, node: Node, sides: list[int]) -> "Vectors":
        """Each vector is a block of neighbours, with a side along each axis."""
        shape = node.value.shape
        split = [n for size, side in zip(shape, sides, strict=True) for n in (size // side, side)]
        order = [*range(0, len(split), 2), *range(1, len(split), 2)]
        blocks = torch.arange(shape.numel()).reshape(split).permute(order)
        return cls(node, blocks.reshape(-1, math.prod(sides)))

    @classmethod
    def along(cls, node: Node, axes: tuple[int, ...]) -> "Vectors":
        sides = [1] * node.value.ndim
        for axis in axes:
            sides[axis] = node.value.shape[axis]
        return cls.in_blocks(node, sides)

    @classmethod
    def squashed_by(cls, squash: Squash) -> "Vectors":
        return replace(cls.along(squash.after, (squash.axis,)), given=squash.before)

    @property
    def size(self) -> int:
        return self.indices.shape[1]

    def take(self, tensor: Tensor) -> Tensor:
        return tensor.flatten()[self.indices]


def find_norms(layers: list[Transform]) -> list[Vectors]:
    """The vectors that are normalised together just before these layers, however that is written."""
    ends = [node for layer in layers for node in moved_from(layer.poses) if not node.moves]
    return [norm for end in dict.fromkeys(ends) if (norm := _norm_ending_at(end))]


def _norm_ending_at(end: Node) -> Vectors | None:
    nearby = ancestors(end)[-_LONGEST_NORM:]
    weighted = {layer.votes for layer in weighted_layers(nearby)}
    steps = reach([end], lambda n: n.parents if n in nearby and n.tap and n not in weighted else ())
    for start in reversed(range(len(steps) - 1)):
        if steps[start].value.numel() != end.value.numel():
            continue
        later = [steps[start]]
        later += [step for step in steps[start + 1 :] if steps[start] in ancestors(step)]
        with suppress(RuntimeError, TypeError):  # a call that takes no other values
            if sides := _normalised_block(later[0], later[1:]):
                return replace(Vectors.in_blocks(end, sides), given=later[0])
    return None


def _normalised_block(before: Node, steps: list[Node]) -> list[int] | None:
    """A norm forgets the scale of its input, and spreads one NaN over all that share its gain."""

    def result_of(values: Tensor) -> Tensor:
        return replay(steps, {before: torch.empty_like(before.value).copy_(values)}).cpu()

    values = 100 * torch.randn(before.value.shape, generator=torch.Generator().manual_seed(0))
    result = result_of(values)
    if not (result_of(10 * values) - result).abs().max() < 0.01 * result.abs().max():
        return None
    values.view(-1)[0] = torch.nan
    reached = result_of(values).isnan().nonzero()
    if len(reached) < 2:
        return None
    sides = reached.amax(dim=0) + 1
    is_block = sides.prod() == len(reached) and not (torch.tensor(result.shape) % sides).any()
    return sides.tolist() if is_block else None


def _readings(layer: Transform, square_only: bool = True) -> list[Vectors]:
    """What one pose may be, the likeliest first. A grouped convolution adds up parts of an axis."""
    found = [Vectors.along(layer.poses, axes) for axes in layer.pose_axes(square_only)]
    for axis, (run, size) in enumerate(zip(layer.runs, layer.poses.value.shape, strict=True)):
        if 1 < run < size:
            sides = [run if each == axis else 1 for each in range(len(layer.runs))]
            found.append(Vectors.in_blocks(layer.poses, sides))
    return found


def poses_of(layer: Transform, provenance: Provenance) -> Vectors | None:
    """The vectors that vote. Of several axes that are added up, it is the one within a cell."""
    readings = _readings(layer)
    if any(len(axes) > 1 for axes in layer.pose_axes()[:1]):  # a matrix, or one of its rows
        readings = readings[:2]
        return next((r for r in readings if channels_of(r, provenance) is not None), readings[0])
    in_a_cell = [each for each in readings if channels_of(each, provenance) is not None]
    # If two lie within a cell, the types cannot be told from the dimensions.
    candidates = in_a_cell or readings[:1]
    return candidates[0] if len(candidates) == 1 else None


def fills_only_part(poses: Vectors, parents: Vectors) -> bool:
    """Whether one of them reaches only some of a parent's dimensions, as a matrix's row does."""
    marked = poses.node.value.detach().cpu().flatten().clone()
    marked[poses.indices[0]] = torch.nan
    given = torch.empty_like(poses.node.value).copy_(marked.view(poses.node.value.shape))
    # Couplings that are made from the votes would spread the mark over every dimension.
    between = set(ancestors(parents.node)).difference(ancestors(poses.node))
    held = {node: node.value.detach() for node in between if _loses_signs(node)}
    found = rerun(parents.node, held | {poses.node: given})
    if found is None:
        return False
    reached = parents.take(found.cpu().isnan())
    return bool((reached.any(dim=1) & ~reached.all(dim=1)).any())


def _loses_signs(node: Node) -> bool:
    """Whether it is a distance, a length or a share. Rectified votes are votes still."""
    if node.moves or "relu" in node.name or not node.value.is_floating_point():
        return False
    return not (node.value < 0).any() and any((parent.value < 0).any() for parent in node.parents)


def hear_votes(
    graph: Graph, gains: list[Vectors], layers: list[Transform]
) -> tuple[list[Transform], list[Transform]]:
    """Of the layers that read these vectors, those that take each one whole, and the others."""
    marks: dict[Node, Tensor] = {}
    sizes = torch.zeros(1, dtype=torch.long)  # of the vector with each mark; 0 marks none
    for gain in gains:
        numbers = len(sizes) + gain.indices.flatten().argsort() // gain.size
        marks[gain.node] = numbers.reshape(gain.node.value.shape).double()
        sizes = torch.cat([sizes, torch.full((len(gain.indices),), gain.size)])
    followed, later = Provenance(graph, marks), set(graph.descendants(*marks))
    agreeing, disagreeing = [], []
    for layer in layers:
        found = followed.tags(layer.poses) if layer.poses in later else None
        if found is None:
            continue
        readings = [
            *_readings(layer, square_only=False),
            Vectors.in_blocks(layer.poses, layer.runs),
        ]
        if any(_holds_whole(each.take(found).long(), sizes) for each in readings):
            agreeing.append(layer)
        else:
            disagreeing.append(layer)
    return agreeing, disagreeing


def _holds_whole(marks: Tensor, sizes: Tensor) -> bool:
    """Whether each row has all the elements of every vector that it has any of."""
    rows = marks.sort(dim=1).values
    counts = torch.searchsorted(rows, rows, right=True) - torch.searchsorted(rows, rows)
    return bool(((counts == sizes[rows]) | (rows == 0)).all())


def _tagged(vectors: Vectors, provenance: Provenance) -> Tensor | None:
    """The tags of those vectors that come from a grid."""
    tags = provenance.tags(vectors.node)
    if tags is None:
        return None
    rows = vectors.take(tags)
    rows = rows[(rows > 0).all(dim=1)]
    return rows if len(rows) else None


def channels_of(vectors: Vectors, provenance: Provenance) -> Tensor | None:
    """(K, Z) channels, if each vector lies in one cell."""
    tags = _tagged(vectors, provenance)
    if tags is None:
        return None
    channel, cell, image = untag(tags)
    if (cell != cell[:, :1]).any() or (image != image[:, :1]).any():
        return None
    found: Tensor = channel.unique(dim=0)
    return found if len(found.unique()) == found.numel() else None


def is_scrambled(vectors: Vectors, provenance: Provenance) -> bool:
    """Whether the vectors come from several cells, and are not made of whole feature maps."""
    tags = _tagged(vectors, provenance)
    if tags is None:
        return False
    channel, cell, _image = untag(tags)
    if (cell == cell[:, :1]).all():
        return False
    cells = torch.tensor([0] + [math.prod(each.grid) for each in provenance.channels])
    return not _holds_whole(channel + 1, cells)


def neighbouring_channels(vectors: Vectors, provenance: Provenance) -> Tensor | None:
    """(K, Z) channels for scrambled vectors: neighbours, or one of each of Z convolutions."""
    tags = _tagged(vectors, provenance)
    if tags is None:
        return None
    channels: Tensor = untag(tags)[0].unique()
    convolutions = {provenance.channels[channel].source for channel in channels.tolist()}
    size = vectors.size if len(channels) % vectors.size == 0 else 1
    return (
        channels.reshape(size, -1).T
        if len(convolutions) == size > 1
        else channels.reshape(-1, size)
    )
