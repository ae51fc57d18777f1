"""TIFF files, through tifffile."""

import math
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from capsx.data.formats import pillow
from capsx.data.formats.stored import (
    MAX_PIXELS,
    Header,
    Refusal,
    StoredImage,
    check_size,
    fill_in_bands,
    from_channels,
    too_large,
    upright,
    upright_size,
    volume,
)

_CHANNELS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_GREY = (PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.MINISBLACK)
_FAX = (2, 3, 4)  # CCITT's compressions, which imagecodecs decodes only beside numpy 2
_ORIENTATION = 274
_MOST_PAGES = 1000  # that are looked at
_READ_BYTES = 2**22  # of compressed data at a time


def header(path: Path) -> Header:
    with tifffile.TiffFile(path) as file:
        page = _pictures(file)[0]
        size = upright_size(page.imagelength, page.imagewidth, page.tags.valueof(_ORIENTATION))
        is_eight_bit = page.dtype == np.uint8 and page.bitspersample == 8
        return Header(size, page.photometric in _GREY, is_eight_bit)


def read(path: Path, as_labels: bool = False) -> StoredImage:
    with tifffile.TiffFile(path) as file:
        page, *others = _pictures(file)
        _check_kind(page)
        stored = pillow.read(path, as_labels) if _needs_pillow(page) else _decode(page, as_labels)
        if as_labels and page.compression in _FAX and page.photometric == PHOTOMETRIC.MINISWHITE:
            stored = replace(stored, values=1 - stored.values)  # Pillow inverts it for display
    if others:
        return replace(stored, left_out=f"has {len(others) + 1} pages, and only the first is read")
    return stored


def _pictures(file: tifffile.TiffFile) -> list[Any]:
    """The pages that are pictures of their own: no thumbnail, pyramid level or mask."""
    pages: list[Any] = list(islice(file.pages, _MOST_PAGES))
    if not pages:
        raise ValueError("it has no pages")
    first, *rest = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    check_size(first.imagelength, first.imagewidth)
    alike = 1 + sum(page.shape == first.shape for page in rest)
    # ImageJ writes one page's header for a whole large stack.
    slices = max(alike, first.imagedepth, (file.imagej_metadata or {}).get("images", 1))
    if slices > 1:
        raise volume(f"a stack of {slices} pages of one size")
    return [first, *(page for page in rest if not _is_smaller_copy(page, first))]


def _is_smaller_copy(page: Any, first: Any) -> bool:
    """Not every program marks its thumbnails and pyramid levels."""
    scale = page.imagewidth / first.imagewidth
    return scale <= 0.51 and abs(page.imagelength - scale * first.imagelength) <= 1


def _check_kind(page: Any) -> None:
    def refuse(kind: str) -> Refusal:
        return Refusal(
            f"it is a TIFF with {kind}, which capsx cannot read. Save it as a plain grey or RGB "
            "TIFF or PNG"
        )

    if page.photometric not in _CHANNELS:
        raise refuse(f"the colour space {getattr(page.photometric, 'name', page.photometric)}")
    if page.compression not in _FAX and page.compression not in tifffile.TIFF.DECOMPRESSORS:
        raise refuse(f"the compression {getattr(page.compression, 'name', page.compression)}")
    if page.dtype is None:
        raise refuse(f"samples of {page.bitspersample} bits")
    if page.samplesperpixel - _CHANNELS[page.photometric] not in (0, 1):
        raise refuse(f"{page.samplesperpixel} channels")
    if page.tilelength * page.tilewidth * page.tiledepth > MAX_PIXELS:
        raise too_large()
    # tifffile would fill what is missing with zeros.
    ends = [sum(part) for part in zip(page.dataoffsets, page.databytecounts, strict=True)]
    if len(ends) < math.prod(page.chunked) or max(ends) > page.parent.filehandle.size:
        raise ValueError("it is cut short")


def _needs_pillow(page: Any) -> bool:
    """tifffile does not turn these into RGB, or may lack their decoder."""
    if page.compression in _FAX:
        return True
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG:
        return page.compression != COMPRESSION.NONE or bool(page.is_subsampled)
    is_other_colour_space = page.photometric in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.SEPARATED)
    return is_other_colour_space or page.compression == COMPRESSION.OJPEG


def _decode(page: Any, as_labels: bool) -> StoredImage:
    samples = page.asarray(squeeze=False, maxworkers=1, buffersize=_READ_BYTES)
    planes = samples[:, 0]  # (separate samples, H, W, interleaved samples)
    pixels = np.moveaxis(planes[..., 0], 0, -1) if len(planes) > 1 else planes[0]
    bits = page.bitspersample if isinstance(page.bitspersample, int) else None
    left_out = ""
    if tuple(page.extrasamples) == (EXTRASAMPLE.UNSPECIFIED,):
        pixels, left_out = pixels[..., :-1], "has a channel beside its colours, which is not read"
    if page.photometric == PHOTOMETRIC.PALETTE and not as_labels:
        pixels, bits = _from_palette(pixels, page.colormap), 8
    elif page.photometric == PHOTOMETRIC.YCBCR and not _decoded_as_rgb(page):
        pixels = _from_ycbcr(pixels)
    return replace(
        from_channels(upright(pixels, page.tags.valueof(_ORIENTATION)), bits),
        inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
        premultiplied=EXTRASAMPLE.ASSOCALPHA in page.extrasamples,
        left_out=left_out,
    )


def _decoded_as_rgb(page: Any) -> bool:
    return bool(page.compression == COMPRESSION.JPEG and page.planarconfig == 1)


def _from_palette(pixels: np.ndarray, colormap: np.ndarray) -> np.ndarray:
    # The standard asks for 16-bit entries. Some programs write 8-bit ones, which Pillow makes black.
    colours = (colormap.T >> 8 if colormap.max() > 255 else colormap.T).astype(np.uint8)

    def rows_at(band: slice) -> np.ndarray:
        rows = pixels[band]
        return np.dstack([colours.take(rows[..., 0], axis=0), rows[..., 1:].astype(np.uint8)])

    return fill_in_bands(len(pixels), pixels.shape[1], rows_at)


def _from_ycbcr(pixels: np.ndarray) -> np.ndarray:
    """Older versions of Pillow expect a fourth sample in these when they are not compressed."""
    if pixels.dtype != np.uint8:
        raise Refusal("it is a YCbCr TIFF of more than 8 bits. Save it as an RGB TIFF or PNG")

    def rows_at(band: slice) -> np.ndarray:
        planes = [Image.fromarray(pixels[band, :, channel]) for channel in range(3)]
        rgb = np.asarray(Image.merge("YCbCr", planes).convert("RGB"))
        return np.dstack([rgb, pixels[band, :, 3:]])

    return fill_in_bands(len(pixels), pixels.shape[1], rows_at)
