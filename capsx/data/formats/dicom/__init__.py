"""DICOM images, through pydicom, which is imported when a file needs it."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from capsx.data.formats.dicom.decoding import decode
from capsx.data.formats.dicom.grey import grey_image, slope_of
from capsx.data.formats.dicom.tables import palette_image
from capsx.data.formats.stored import Header, Refusal, StoredImage, check_size, volume

# A file with no preamble starts with an early tag of group 2 or 8, in either byte order. There
# follows the name of the value's type, or a short length.
_FIRST_TAG = re.compile(
    rb"([\x02\x08]\0[\0-\x20]\0|\0\x08\0[\0-\x20])(UL|OB|UI|CS|SH|DA|[\0-\x80]\0\0\0)"
)


def starts_as_dicom(start: bytes) -> bool:
    """From a file's first 132 bytes."""
    return start[128:132] == b"DICM" or bool(_FIRST_TAG.match(start))


def header(path: Path) -> Header:
    tags = read_tags(path)
    if "Rows" not in tags or "Columns" not in tags:
        raise Refusal("it is named or marked as DICOM, but holds no image")
    frames = frame_count(tags)
    if frames > 1:
        raise volume(f"a DICOM file of {frames} frames")
    check_size(tags.Rows, tags.Columns)
    is_grey = str(tags.get("PhotometricInterpretation")).startswith("MONOCHROME")
    has_units = is_grey and tags.get("Modality") != "MR"  # MR's differ from scan to scan
    slope = float(slope_of(tags)) if has_units else None
    return Header((tags.Rows, tags.Columns), is_grey, slope=slope)


def read_tags(path: Path) -> Any:
    return _open(path, stop_before_pixels=True)


def frame_count(tags: Any) -> int:
    return int(tags.get("NumberOfFrames") or 1)


def patient_id(path: Path) -> str:
    return str(read_tags(path).get("PatientID") or "")


def read(path: Path, as_labels: bool = False) -> StoredImage:
    """`as_labels` gives the stored numbers, with no rescaling, window, inversion or palette."""
    header(path)  # refuses a volume or too large an image before its pixels are loaded
    scan = _open(path)
    pixels = decode(scan)
    if as_labels:
        return StoredImage(np.atleast_3d(pixels), None)
    if scan.SamplesPerPixel == 3:
        return StoredImage(pixels, (0, 2**scan.BitsStored - 1))
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        return palette_image(pixels, scan)
    return grey_image(pixels, scan)


def grey_frames(path: Path) -> Iterator[StoredImage]:
    """Each frame of a grey file, in the file's order and by its own slope."""
    scan = _open(path)
    count = frame_count(scan)
    for frame, pixels in enumerate(decode(scan, count).reshape(count, scan.Rows, scan.Columns)):
        yield grey_image(pixels, scan, frame)


def _open(path: Path, stop_before_pixels: bool = False) -> Any:
    try:
        import pydicom
    except ImportError as error:
        raise Refusal('it is a DICOM file, which needs: pip install "capsx[dicom]"') from error
    return pydicom.dcmread(path, stop_before_pixels=stop_before_pixels, force=True)
