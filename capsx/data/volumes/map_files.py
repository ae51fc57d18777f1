"""A volume's map as a file that a viewer lays on top of the scan."""

from pathlib import Path

from torch import Tensor

from capsx.core.preprocessing import Preprocessing
from capsx.data.formats.kinds import is_nifti
from capsx.data.volumes import nifti
from capsx.data.volumes.scans import scan_grid


def map_as_nifti(values: Tensor, scan: str | Path) -> bytes:
    """A .nii.gz on the scan's own grid, from an upright (X, Y, Z) map of the whole scan."""
    path = Path(scan)
    grid = scan_grid(path)
    upright = Preprocessing(1, grid.upright_shape).reframe(values.detach().cpu().float()[None])[0]
    stored = grid.as_stored(upright.numpy())
    return nifti.packed_like(stored, path) if is_nifti(path) else nifti.packed(stored, grid.affine)
