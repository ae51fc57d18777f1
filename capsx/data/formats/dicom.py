"""Single-frame DICOM images, through pydicom."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from capsx.data.formats.stored import (
    Refusal,
    StoredImage,
    check_size,
    fill_in_bands,
    finite_extremes,
    from_channels,
    volume,
)


def _pydicom() -> Any:
    try:
        import pydicom
        import pydicom.pixels
    except ImportError as error:
        raise Refusal('it is a DICOM file, which needs: pip install "capsx[dicom]"') from error
    return pydicom


def size(path: Path) -> tuple[int, int]:
    header = _pydicom().dcmread(path, stop_before_pixels=True, force=True)
    if "Rows" not in header or "Columns" not in header:
        raise Refusal("it is named or marked as DICOM, but holds no image")
    frames = int(header.get("NumberOfFrames") or 1)
    if frames > 1:
        raise volume(f"a DICOM file of {frames} frames")
    check_size(header.Rows, header.Columns)
    return header.Rows, header.Columns


def patient_id(path: Path) -> str:
    header = _pydicom().dcmread(path, stop_before_pixels=True, force=True)
    return str(header.get("PatientID") or "")


def read(path: Path, as_labels: bool = False) -> StoredImage:
    """`as_labels` gives the stored numbers, with no rescaling, window, inversion or palette."""
    height, width = size(path)
    scan = _pydicom().dcmread(path, force=True)
    pixels = _decode(scan)
    if as_labels:
        return StoredImage(np.atleast_3d(pixels), None)
    if scan.PhotometricInterpretation == "PALETTE COLOR":
        look_up = _pydicom().pixels.apply_color_lut
        return from_channels(fill_in_bands(height, width, lambda band: look_up(pixels[band], scan)))
    if scan.SamplesPerPixel == 3:
        return StoredImage(pixels, (0, 2**scan.BitsStored - 1))
    grey = _windowed(_rescaled(pixels, scan), _group(scan, "FrameVOILUTSequence"))
    return replace(grey, inverted=scan.PhotometricInterpretation == "MONOCHROME1")


def _decode(scan: Any) -> np.ndarray:
    """(H, W) grey or (H, W, 3) RGB."""
    pydicom = _pydicom()
    if "TransferSyntaxUID" not in scan.file_meta:  # old files have no such header
        implicit, little_endian = scan.original_encoding
        little = "ImplicitVRLittleEndian" if implicit else "ExplicitVRLittleEndian"
        name = little if little_endian else "ExplicitVRBigEndian"
        scan.file_meta.TransferSyntaxUID = getattr(pydicom.uid, name)
    syntax = scan.file_meta.TransferSyntaxUID
    try:
        pixels = pydicom.pixels.pixel_array(scan)
    except (RuntimeError, NotImplementedError) as error:
        raise Refusal(
            f"it is a DICOM file stored as {syntax.name}, which no installed decoder reads. For "
            'the JPEG kinds: pip install "pylibjpeg[all]"'
        ) from error
    if pixels.size > scan.Rows * scan.Columns * scan.SamplesPerPixel:
        raise volume(f"a DICOM file of {len(pixels)} frames")
    return pixels


def _group(scan: Any, name: str) -> Any:
    """Enhanced DICOM keeps rescaling and windows in functional groups."""
    for groups in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence"):
        if scan.get(groups) and scan.get(groups)[0].get(name):
            return scan.get(groups)[0].get(name)[0]
    return scan


def _rescaled(pixels: np.ndarray, scan: Any) -> StoredImage:
    """In the modality's units, such as Hounsfield's, across the range of the stored bits."""
    tags = _group(scan, "PixelValueTransformationSequence")
    slope = float(tags.get("RescaleSlope") or 1)
    intercept = float(tags.get("RescaleIntercept") or 0)

    def rescale(stored: np.ndarray) -> np.ndarray:
        if tags.get("ModalityLUTSequence"):
            return _pydicom().pixels.apply_modality_lut(stored, tags).astype(np.float32)
        return (stored.astype(np.float64) * slope + intercept).astype(np.float32)

    values = fill_in_bands(len(pixels), pixels.shape[1], lambda band: rescale(pixels[band]))
    if pixels.dtype.kind == "f":
        return from_channels(values)
    finite_extremes(values)
    lowest = -(2 ** (scan.BitsStored - 1)) if scan.PixelRepresentation else 0
    ends = np.array([lowest, lowest + 2**scan.BitsStored - 1])
    return StoredImage(values, finite_extremes(rescale(ends)))


def _first(value: Any) -> float | None:
    """A file may offer several windows."""
    if isinstance(value, Sequence):
        value = value[0] if value else None
    return None if value is None else float(value)


def _windowed(image: StoredImage, tags: Any) -> StoredImage:
    """Under the file's window or look-up table, by the standard's section C.11.2."""
    centre, width = _first(tags.get("WindowCenter")), _first(tags.get("WindowWidth"))
    if centre is None or width is None or width <= 0:
        if not tags.get("VOILUTSequence"):
            return image
        count, first, bits = tags.VOILUTSequence[0].LUTDescriptor
        last = first + (count or 65536) - 1

        def curve(values: np.ndarray) -> np.ndarray:
            entries = values.round().clip(first, last).astype(np.int64)
            return _pydicom().pixels.processing.apply_voi(entries, tags) / (2**bits - 1)

        return replace(image, own=(first, last), windowed=True, curve=curve)
    function = tags.get("VOILUTFunction") or "LINEAR"
    black, white = finite_extremes(np.array([centre - width / 2, centre + width / 2]))
    if function == "LINEAR" and width > 1:
        white -= 1
    image = replace(image, own=(black, white), windowed=True)
    if function == "SIGMOID":
        return replace(image, curve=lambda values: (1 + np.tanh(2 * (values - centre) / width)) / 2)
    return image
