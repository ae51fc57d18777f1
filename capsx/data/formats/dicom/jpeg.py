"""A decoding plugin for pydicom, which reads every kind of JPEG through imagecodecs."""

import re
import struct
from typing import Any

import numpy as np
from pydicom import uid

_JPEG_2000_START = b"\xff\x4f\xff\x51"
_ADOBE_SAYS_YCBCR = re.compile(rb"\xff\xee\0\x0eAdobe.{6}\x01", re.DOTALL)


def is_available(syntax: str) -> bool:
    """pydicom asks this of every plugin."""
    kinds = (uid.JPEGTransferSyntaxes, uid.JPEGLSTransferSyntaxes, uid.JPEG2000TransferSyntaxes)
    return any(syntax in kind for kind in kinds)


def decode_frame(frame: bytes, runner: Any) -> memoryview:
    """The samples as they are stored. pydicom then corrects their signs and colours."""
    import imagecodecs  # large, and uncompressed files do without it

    shape = (runner.rows, runner.columns, runner.samples_per_pixel)
    # imagecodecs refuses a frame that needs more room than the DICOM header has stated.
    room: Any = np.empty(runner.frame_length(unit="pixels"), runner.pixel_dtype).data.cast("B")
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        _check_size(_jpeg_2000_size(frame), shape[:2])
        pixels = imagecodecs.jpeg2k_decode(frame)
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        pixels = imagecodecs.jpegls_decode(frame, out=room)
    else:
        # Naming one colour space twice keeps libjpeg from converting by a guess of its own.
        space = "RGB" if runner.samples_per_pixel == 3 else None
        pixels = imagecodecs.jpeg_decode(frame, colorspace=space, outcolorspace=space, out=room)
        if space and _ADOBE_SAYS_YCBCR.search(frame):
            runner.set_option("photometric_interpretation", "YBR_FULL")
    _check_size(np.atleast_3d(pixels).shape, shape)
    runner.set_option("planar_configuration", 0)
    return np.ascontiguousarray(pixels, runner.pixel_dtype).data.cast("B")


def _jpeg_2000_size(frame: bytes) -> tuple[int, int]:
    """OpenJPEG allocates what the frame states, whatever room it is given."""
    right, bottom, left, top = struct.unpack_from(">4I", frame, frame.index(_JPEG_2000_START) + 8)
    return bottom - top, right - left


def _check_size(found: tuple[int, ...], stated: tuple[int, ...]) -> None:
    if found != stated:
        raise ValueError(f"the frame's size is {found}, and the header states {stated}")
