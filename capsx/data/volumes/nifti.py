"""NIfTI files, through nibabel, which is imported when a file needs it."""

import gzip
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.formats.stored import Refusal
from capsx.data.volumes.grid import Grid, written_size

#: The description in the header of a map, by which it is never taken for a scan.
_SIGNATURE = b"A map made by capsx"
_MILLIMETRES = {"meter": 1000.0, "micron": 0.001}
#: The fields of a header that place its voxels.
_PLACING = (
    *("pixdim", "xyzt_units", "qform_code", "sform_code", "srow_x", "srow_y", "srow_z"),
    *("quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
)


def grid(path: Path) -> Grid:
    scan = _open(path)
    if len(scan.shape) < 3 or any(side != 1 for side in scan.shape[3:]):
        raise Refusal(
            f"it has {len(scan.shape)} axes ({written_size(scan.shape)}), and a volume has three. "
            "Save each time point or contrast that you want as a volume of its own"
        )
    if scan.get_data_dtype().kind not in "biuf":
        raise Refusal("it holds colours or complex values, and capsx reads one real number a voxel")
    unit = _MILLIMETRES.get(scan.header.get_xyzt_units()[0], 1.0)
    return Grid(tuple(map(int, scan.shape[:3])), np.diag([unit, unit, unit, 1]) @ scan.affine)


def read(path: Path) -> np.ndarray:
    """In the file's own order, with its slope and intercept applied."""
    scan = _open(path)
    return scan.get_fdata(dtype=np.float32).reshape(scan.shape[:3])


def is_own_map(path: Path) -> bool:
    with suppress(Exception):  # reading it as a scan will say what is wrong
        return bool(_open(path).header["descrip"].item() == _SIGNATURE)
    return False


def packed_like(values: np.ndarray, path: Path) -> bytes:
    """A .nii.gz with both of that file's affines, since viewers differ in which they follow."""
    scan = _open(path)
    image = type(scan)(values, None)
    for field in _PLACING:
        image.header[field] = scan.header[field]
    return _packed(image)


def packed(values: np.ndarray, affine: np.ndarray) -> bytes:
    """A .nii.gz in the scanner's coordinates."""
    image = _nibabel().Nifti1Image(values, affine)
    image.set_sform(affine, "scanner")
    if np.allclose(image.get_qform(), affine, atol=1e-3):  # it cannot hold a tilted gantry's shear
        image.set_qform(affine, "scanner")
    image.header.set_xyzt_units("mm")
    return _packed(image)


def _packed(image: Any) -> bytes:
    image.header["descrip"] = _SIGNATURE
    return gzip.compress(image.to_bytes(), compresslevel=1, mtime=0)


def _open(path: Path) -> Any:
    return _nibabel().load(path, mmap=False)


def _nibabel() -> Any:
    try:
        import nibabel
    except ImportError as error:
        raise CapsxError('NIfTI files need: pip install "capsx[nifti]"') from error
    return nibabel
