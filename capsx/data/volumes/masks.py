"""The masks of scans, which are placed by their affines and never by their indices alone."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.masks.labels import marked_pixels
from capsx.data.volumes.grid import written_size
from capsx.data.volumes.scans import scan_grid, stored_volume


def read_volume_mask(files: Sequence[Path], scan: Path) -> Tensor:
    """The union of a scan's masks, as (X, Y, Z) bool, upright and at the scan's size."""
    union = np.zeros(scan_grid(scan).upright_shape, bool)
    for file in files:
        check_on_grid(file, scan)
        union |= marked_pixels(stored_volume(file), f"The mask {file}")
    return torch.from_numpy(union)


def check_on_grid(mask: Path, scan: Path) -> None:
    """It may be stored in another order or direction, as long as its affine says so."""
    masks, scans = scan_grid(mask), scan_grid(scan)
    if scans.coincides_with(masks):
        return
    if masks.upright_shape == scans.upright_shape:
        fault = f"its affine puts its voxels up to {scans.distance_from(masks):.3g} mm from those"
    else:
        fault = (
            f"it has {written_size(masks.upright_shape)} voxels, unlike the "
            f"{written_size(scans.upright_shape)}"
        )
    raise CapsxError(
        f"The mask {mask} is not on its scan's grid: {fault} of {scan}. Resample it onto the scan, "
        "or save it with the scan's affine if it has lost its own, or give masks=false."
    )
