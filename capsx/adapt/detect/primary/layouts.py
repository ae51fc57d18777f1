"""Making a Layout of a recorded tensor, from its elements' tags or from the user's pattern."""

import math
import re

import torch
from einops import EinopsError, rearrange
from torch import Tensor

from capsx.adapt.record.graph import Node
from capsx.adapt.record.provenance import Provenance, tag
from capsx.adapt.run.primary_layout import Layout
from capsx.core import CapsxError

#: The names that a pattern may give to the axes of a grid, by their number.
GRID_NAMES = {1: ("l",), 2: ("h", "w"), 3: ("d", "h", "w")}


def described(node: Node, batch_axis: int, places: Tensor) -> Layout:
    assert node.tap
    z, k, *grid = places.shape
    size = f"{grid[0]}-cell" if len(grid) == 1 else " x ".join(map(str, grid))
    description = f"{node}: {k} types of {z} dimensions on a {size} grid"
    if math.prod(grid) == 1:
        description = f"{node}: {k} capsules of {z} dimensions, with no grid"
    return Layout(node.tap, batch_axis, places, description)


def layout_from_tags(
    candidates: list[Node], channels: Tensor, provenance: Provenance, batch: int
) -> Layout | None:
    """The first candidate that holds every cell of these (K, Z) channels, for each image in turn."""
    grid = provenance.channels[int(channels[0, 0])].grid
    if any(provenance.channels[each].grid != grid for each in channels.flatten().tolist()):
        return None
    wanted = tag(channels.T[..., None], torch.arange(math.prod(grid))).unflatten(-1, grid)
    for node in candidates:
        if node.tap is None or node.value.numel() < batch * wanted.numel():
            continue
        tags = provenance.tags(node)
        if tags is None:
            continue
        for axis in range(tags.ndim):  # each in turn is taken for the batch axis
            if tags.shape[axis] % batch:
                continue
            rows = tags.movedim(axis, 0).reshape(batch, -1).long()
            held, order = rows[0].sort()
            places = order[torch.searchsorted(held, wanted.contiguous()).clamp(max=len(held) - 1)]
            repeated = torch.isin(held, wanted).sum() > wanted.numel()
            if not repeated and all((rows[b, places] == wanted + b).all() for b in range(batch)):
                return described(node, axis, places)
    return None


def layout_without_grid(candidates: list[Node], vectors: Tensor, batch: int) -> Layout | None:
    """The first candidate that holds just these (count, Z) vectors, as a grid of one cell."""
    wanted, dim = vectors.detach().cpu().nan_to_num().unique(dim=0), vectors.shape[1]
    for node in candidates:
        values = node.value.detach().cpu().nan_to_num()
        if node.tap is None or not wanted.numel() <= values.numel() <= vectors.numel():
            continue
        if batch not in values.shape or values.numel() % (batch * dim):
            continue
        batch_axis = values.shape.index(batch)
        rows = values.movedim(batch_axis, 0)
        numbered = torch.arange(rows[0].numel()).reshape(rows[0].shape)
        along = [numbered.movedim(axis, -1) for axis, n in enumerate(numbered.shape) if n == dim]
        for order in (numbered, *along):
            places = order.reshape(-1, dim)
            if torch.equal(rows.flatten(1)[:, places].flatten(0, 1).unique(dim=0), wanted):
                return described(node, batch_axis, places.T[..., None, None])
    return None


def layout_from_pattern(node: Node, text: str, provenance: Provenance, batch: int) -> Layout:
    """From an einops pattern with sizes, such as `b (k h w) z: h=6 w=6`."""
    sizes = {name: int(size) for name, size in re.findall(r"([a-z])\s*=\s*(\d+)", text.lower())}
    left_side, _, _ = text.lower().partition("->")
    without_sizes = re.sub(r"[a-z]\s*=\s*\d+|[:;,]", " ", left_side)
    pattern = " ".join(without_sizes.split())
    named = set(re.findall(r"\w+", pattern))
    grid = GRID_NAMES[1 if "l" in named else 3 if "d" in named else 2]
    has_grid = not named.isdisjoint(grid)
    if has_grid and set(sizes).isdisjoint(grid) and (tags := provenance.tags(node)) is not None:
        known = provenance.grid_of(tags)
        sizes |= dict(zip(grid, known, strict=True)) if len(known) == len(grid) else {}
    canonical = f"b z k {' '.join(grid)}" if has_grid else "b z k 1 1"
    numbered = torch.arange(node.value.numel()).reshape(node.value.shape)
    try:
        arranged = rearrange(numbered, f"{pattern} -> {canonical}", b=batch, **sizes)
    except EinopsError as error:
        raise CapsxError(
            f"layout={text!r} does not fit the tensor of shape {node}, whose batch is {batch}. Use "
            "each of b, z, k, h and w once, and give the sizes that are left open, as in "
            "'b (k z) h w: z=8'. Capsules with no grid need no h and w, as in 'b k z'. The "
            "grid of a signal is l, and that of a volume d, h and w."
        ) from error
    axis = next(i for i, group in enumerate(re.findall(r"\(.*?\)|\w+", pattern)) if "b" in group)
    one_image = numbered.movedim(axis, 0).reshape(batch, -1)[0]
    return described(node, axis, torch.searchsorted(one_image, arranged[0].contiguous()))
