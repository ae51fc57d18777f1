"""How a tensor in someone else's network maps onto (B, Z, K, H, W)."""

import math
import re
from dataclasses import dataclass

import torch
from einops import EinopsError, rearrange
from torch import Tensor

from capsx.adapt.record.graph import Node
from capsx.adapt.record.provenance import Provenance, tag, untag
from capsx.adapt.record.taps import Tap
from capsx.core import CapsxError


@dataclass
class Layout:
    tap: Tap
    batch_axis: int
    #: (Z, K, H, W): where each element lies among one image's values.
    places: Tensor
    description: str

    def _rows(self, tensor: Tensor, count: int) -> Tensor:
        return tensor.movedim(self.batch_axis, 0).reshape(count, -1)

    def read(self, tensor: Tensor, count: int) -> Tensor:
        """(count, Z, K, H, W)."""
        return self._rows(tensor, count)[:, self.places.to(tensor.device)]

    def write(self, tensor: Tensor, capsules: Tensor) -> Tensor:
        """The tensor, with its capsules taken from `capsules`."""
        places = self.places.flatten().to(tensor.device)
        rows = self._rows(tensor, len(capsules)).index_copy(1, places, capsules.flatten(1))
        shape = tensor.movedim(self.batch_axis, 0).shape
        return rows.reshape(shape).movedim(0, self.batch_axis).contiguous()


def _described(node: Node, batch_axis: int, places: Tensor) -> Layout:
    assert node.tap
    z, k, h, w = places.shape
    return Layout(
        node.tap, batch_axis, places, f"{node}: {k} types of {z} dimensions on a {h} x {w} grid"
    )


def layout_from_tags(
    candidates: list[Node], channels: Tensor, provenance: Provenance, batch: int
) -> Layout | None:
    """The first candidate that holds every cell of these (K, Z) channels, for each image in turn."""
    grids = {provenance.channels[channel].grid for channel in channels.flatten().tolist()}
    if len(grids) > 1:
        return None
    (grid,) = grids
    wanted = tag(channels.T[..., None, None], torch.arange(math.prod(grid)).reshape(grid))
    for node in candidates:
        tags = (
            provenance.tags(node)
            if node.tap and node.value.numel() >= batch * wanted.numel()
            else None
        )
        for axis in range(tags.ndim if tags is not None else 0):
            assert tags is not None
            if tags.shape[axis] % batch:
                continue
            rows = tags.movedim(axis, 0).reshape(batch, -1).long()
            held, order = rows[0].sort()
            places = order[torch.searchsorted(held, wanted.contiguous()).clamp(max=len(held) - 1)]
            repeated = torch.isin(held, wanted).sum() > wanted.numel()
            if not repeated and all((rows[b, places] == wanted + b).all() for b in range(batch)):
                return _described(node, axis, places)
    return None


def layout_from_pattern(node: Node, text: str, provenance: Provenance, batch: int) -> Layout:
    """From an einops pattern with sizes, such as `b (k h w) z: h=6 w=6`."""
    sizes = {name: int(size) for name, size in re.findall(r"([a-z])\s*=\s*(\d+)", text.lower())}
    pattern = " ".join(
        re.sub(r"[a-z]\s*=\s*\d+|[:;,]", " ", text.lower().partition("->")[0]).split()
    )
    tags = provenance.tags(node)
    if tags is not None and not {"h", "w"} & set(sizes):
        sizes["h"], sizes["w"] = provenance.channels[int(untag(tags)[0].max())].grid
    numbered = torch.arange(node.value.numel()).reshape(node.value.shape)
    try:
        arranged = rearrange(numbered, f"{pattern} -> b z k h w", b=batch, **sizes)
    except EinopsError as error:
        raise CapsxError(
            f"layout={text!r} does not fit the tensor of shape {node}, whose batch is {batch}. Use "
            "each of b, z, k, h and w once, and give the sizes that are left open, as in "
            "'b (k z) h w: z=8'."
        ) from error
    axis = next(i for i, group in enumerate(re.findall(r"\(.*?\)|\w+", pattern)) if "b" in group)
    one_image = numbered.movedim(axis, 0).reshape(batch, -1)[0]
    return _described(node, axis, torch.searchsorted(one_image, arranged[0].contiguous()))
