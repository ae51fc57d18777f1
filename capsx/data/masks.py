"""Reading the files that mark where the evidence is."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from capsx.data.images import read_image


def read_mask(files: Sequence[Path], image: Path) -> Tensor:
    """The union of an image's masks, as (H, W) bool."""
    return torch.stack([_marked_pixels(file) for file in files]).any(dim=0)


def _marked_pixels(file: Path) -> Tensor:
    levels = read_image(file).amax(dim=0)
    # Any non-zero level marks the object, except in a JPEG, which leaves specks around it.
    lossy = file.suffix.lower() in (".jpg", ".jpeg")
    return levels > (levels.max() / 2 if lossy else 0)
