"""A scan in any format, as an upright volume."""

import functools
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from capsx.data.formats import dicom
from capsx.data.formats.kinds import is_dicom, is_nifti
from capsx.data.formats.stored import Refusal, finite_extremes, naming_faults
from capsx.data.volumes import nifti
from capsx.data.volumes.grid import Grid
from capsx.data.volumes.series import Series, open_series

#: The percentiles of a volume's own values that become 0 and 1.
PERCENTILES = (0.5, 99.5)


def is_volume(path: Path) -> bool:
    """Whether it is a NIfTI file, a DICOM file of many frames, or the folder of a series."""
    if is_nifti(path) or path.is_dir():
        return True
    with suppress(Exception):  # reading it as an image will say what is wrong
        return is_dicom(path) and dicom.frame_count(dicom.read_tags(path)) > 1
    return False


def scan_grid(path: Path) -> Grid:
    """From the headers alone."""
    with naming_faults(f"the volume {path}", "NIfTI"):
        return nifti.grid(path) if is_nifti(path) else _series(path).grid


def scan_extent(file: str | None) -> tuple[float, ...] | None:
    """The millimetres that it spans along each upright axis; None for a file that is no scan."""
    return scan_grid(Path(file)).extent if file and is_volume(Path(file)) else None


def stored_volume(path: Path) -> np.ndarray:
    """(X, Y, Z) float32, upright and in the file's own units."""
    grid = scan_grid(path)  # refuses too large a volume before it is loaded
    with naming_faults(f"the volume {path}", "NIfTI"):
        stored = nifti.read(path) if is_nifti(path) else _series(path).read()
        return np.ascontiguousarray(grid.upright(stored))


def read_volume(path: Path, pixel_range: tuple[float, float] | None = None) -> Tensor:
    """(1, X, Y, Z), upright. Its own percentiles become 0 and 1, and nothing is clipped.

    With a `pixel_range`, those values become 0 and 1 instead, and the rest are clipped.
    """
    values = stored_volume(path)
    with naming_faults(f"the volume {path}", "NIfTI"):
        # SPM and others write NaN outside the scanned field. It is as dark as DICOM's padding.
        np.copyto(values, np.fmin.reduce(values, axis=None), where=np.isnan(values))
        extremes = finite_extremes(values)
        low, high = pixel_range or _own_range(values, extremes)
        if pixel_range and (extremes[1] <= low or extremes[0] >= high):
            raise Refusal(
                f"its values run from {extremes[0]:.7g} to {extremes[1]:.7g}, so it is blank in "
                f"the range {low:.7g}..{high:.7g}. Give its own with pixel_range=LOW..HIGH"
            )
    volume = torch.from_numpy(values)[None].sub_(low).div_(high - low)
    if pixel_range:
        volume.clamp_(0, 1)
    return 1 - volume if not is_nifti(path) and _series(path).inverted else volume


def _own_range(values: np.ndarray, extremes: tuple[float, float]) -> tuple[float, float]:
    low, high = map(float, np.percentile(values, PERCENTILES))
    if low == high:  # a small object in an empty field
        low, high = extremes
    return low, high if high > low else low + 1


def _series(path: Path) -> Series:
    if path.is_file() and not is_dicom(path):
        raise Refusal("capsx reads volumes from NIfTI and DICOM files, and it is neither")
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    states = tuple((status.st_ctime_ns, status.st_size) for status in map(os.stat, files))
    return _remembered_series(path.absolute(), states)


@functools.lru_cache(maxsize=1024)
def _remembered_series(path: Path, states: tuple[tuple[int, int], ...]) -> Series:
    """A series has hundreds of headers. `states` makes an edited one a new one."""
    return open_series(path)
