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
    """(B, n, n + 1) affine maps for a batch of n axes, drawn from torch's global CPU generator.

    `shift` moves by whole pixels, up to a fourteenth of a side (2 of 28); `crop` enlarges a window
    of 85% to 100% of the sides; `flip` mirrors left to right, which in a scan is the first axis,
    and reverses a signal.
    """
    count, _, *size = shape
    scale, offset = torch.ones(count, len(size)), torch.zeros(count, len(size))
    if "crop" in kinds:
        scale *= 1 - 0.15 * torch.rand(count, 1)
        offset += (1 - scale) * (2 * torch.rand(count, len(size)) - 1)
    if "shift" in kinds:
        for axis, side in enumerate(reversed(size)):
            reach = max(1, round(side / 14))
            offset[:, axis] += 2 * torch.randint(-reach, reach + 1, (count,)) / side
    if "flip" in kinds:
        scale[:, -1 if len(size) == 3 else 0] *= 1 - 2 * torch.randint(2, (count,))
    return torch.cat([scale.diag_embed(), offset[..., None]], dim=2)


def transformed(images: Tensor, transforms: Tensor) -> Tensor:
    """The inputs under the maps of `random_transforms`. Edge values fill the gaps."""
    if images.ndim == 3:  # torch samples no single axis, so a signal is an image of one row
        of_rows = transforms.new_zeros(len(transforms), 2, 3)
        of_rows[:, 0, ::2] = transforms[:, 0]
        return _sampled(images[:, :, None], of_rows)[:, :, 0]
    moved = _sampled(images, transforms)
    return moved.clamp(0, 1) if images.ndim == 4 else moved


def _sampled(images: Tensor, transforms: Tensor) -> Tensor:
    grid = F.affine_grid(transforms.to(images), list(images.shape), align_corners=False)
    if images.device.type in ("cpu", "cuda"):
        return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    # MPS long lacked border padding. Looking no further than the edge pixels' centres is the same.
    for axis, side in enumerate(reversed(images.shape[2:])):
        grid[..., axis].clamp_(1 / side - 1, 1 - 1 / side)
    return F.grid_sample(images, grid, align_corners=False)
