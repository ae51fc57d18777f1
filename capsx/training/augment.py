"""Random shifts, crops and flips of a batch."""

import re

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.errors import unknown_name

AUGMENTATIONS = ("shift", "crop", "flip")


def parse_augmentations(text: str) -> set[str]:
    kinds = set(re.split(r"[,+\s]+", text)) - {"", "none"}
    for kind in sorted(kinds - set(AUGMENTATIONS)):
        raise unknown_name("augmentation", kind, [*AUGMENTATIONS, "none"])
    return kinds


def random_transforms(shape: torch.Size, kinds: set[str]) -> Tensor:
    """(B, 2, 3) affine maps for a batch of this shape, drawn from torch's global CPU generator.

    `shift` moves by whole pixels, up to a fourteenth of a side (2 of 28); `crop` enlarges a window
    of 85% to 100% of the sides; `flip` mirrors left to right.
    """
    count, _, height, width = shape
    scale, offset = torch.ones(count, 2), torch.zeros(count, 2)
    if "crop" in kinds:
        scale *= 1 - 0.15 * torch.rand(count, 1)
        offset += (1 - scale) * (2 * torch.rand(count, 2) - 1)
    if "shift" in kinds:
        for axis, side in enumerate((width, height)):
            reach = max(1, round(side / 14))
            offset[:, axis] += 2 * torch.randint(-reach, reach + 1, (count,)) / side
    if "flip" in kinds:
        scale[:, 0] *= 1 - 2 * torch.randint(2, (count,))
    return torch.cat([scale.diag_embed(), offset[..., None]], dim=2)


def transformed(images: Tensor, transforms: Tensor) -> Tensor:
    """The images under (B, 2, 3) affine maps. Edge pixels fill the gaps."""
    grid = F.affine_grid(transforms.to(images), list(images.shape), align_corners=False)
    if images.device.type in ("cpu", "cuda"):
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False).clamp(0, 1)
    # MPS long lacked border padding. Looking no further than the edge pixels' centres is the same.
    height, width = images.shape[2:]
    for axis, side in enumerate((width, height)):
        grid[..., axis].clamp_(1 / side - 1, 1 - 1 / side)
    return F.grid_sample(images, grid, align_corners=False).clamp(0, 1)
