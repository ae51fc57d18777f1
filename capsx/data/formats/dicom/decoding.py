"""A DICOM file's stored pixels."""

from typing import Any

import numpy as np

from capsx.data.formats.stored import Refusal, bands, volume

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")


def decode(scan: Any, frames: int = 1) -> np.ndarray:
    """(H, W) grey or (H, W, 3) RGB, after an axis of `frames` if there are several.

    The encoded pixels are taken out of `scan`, to free them.
    """
    from pydicom.pixels import as_pixel_options

    if not any(tag in scan for tag in _PIXEL_TAGS):
        raise Refusal("it has a DICOM image's header, but no pixels")
    decoder = _decoder(_transfer_syntax(scan))
    pixels, properties = decoder.as_array(scan, raw=True, **as_pixel_options(scan))
    for tag in _PIXEL_TAGS:
        scan.pop(tag, None)
    if pixels.size > frames * scan.Rows * scan.Columns * scan.SamplesPerPixel:
        raise volume(f"a DICOM file of {len(pixels)} frames")
    if scan.SamplesPerPixel == 3:
        _convert_to_rgb(pixels, str(properties["photometric_interpretation"]))
    return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)


def _transfer_syntax(scan: Any) -> Any:
    from pydicom import uid

    if not scan.file_meta.get("TransferSyntaxUID"):  # old files have no such header
        implicit, little_endian = scan.original_encoding
        little = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        scan.file_meta.TransferSyntaxUID = little if little_endian else uid.ExplicitVRBigEndian
    return scan.file_meta.TransferSyntaxUID


def _decoder(syntax: Any) -> Any:
    from pydicom.pixels import get_decoder
    from pydicom.pixels.decoders.base import Decoder

    from capsx.data.formats.dicom import jpeg

    try:
        decoder = get_decoder(syntax)
    except NotImplementedError as error:
        raise Refusal(
            f"it is a DICOM file stored as {syntax.name}, which pydicom does not decode. Save it "
            "uncompressed"
        ) from error
    if jpeg.is_available(syntax):
        # A decoder of our own leaves pydicom as it was, and reads alike whatever is installed.
        decoder = Decoder(syntax)
        decoder.add_plugin("imagecodecs", (jpeg.__name__, "decode_frame"))
    return decoder


def _convert_to_rgb(pixels: np.ndarray, colours: str) -> None:
    """In place and by bands, because pydicom makes floats of all that it is given."""
    from pydicom.pixels import convert_color_space

    if colours in ("YBR_FULL", "YBR_FULL_422") and pixels.dtype == np.uint8:
        for band in bands(*pixels.shape[:2]):
            pixels[band] = convert_color_space(pixels[band], colours, "RGB")
    elif colours not in ("RGB", "YBR_ICT", "YBR_RCT"):  # JPEG 2000 undoes these two itself
        raise Refusal(
            f"its colours are {colours} in {8 * pixels.itemsize} bits, which pydicom does not "
            "convert. Save it as RGB"
        )
