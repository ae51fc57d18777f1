"""DICOM's look-up tables: for the modality's units, for display (VOI) and for colour.

pydicom counts a table's entries in the type of its output, so a long table of 8 bits wraps round.
It also fails on some entry sizes, and reads a big-endian palette in the wrong byte order.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from capsx.data.formats.stored import (
    Refusal,
    StoredImage,
    fill_in_bands,
    from_channels,
)


@dataclass(frozen=True)
class LookUpTable:
    entries: np.ndarray
    #: The value that the first entry stands for.
    first: int
    #: The depth that the file declares for an entry.
    bits: int

    @property
    def last(self) -> int:
        return self.first + len(self.entries) - 1

    @property
    def white(self) -> int:
        """By the declared depth, unless the entries exceed it or stay in its lowest quarter."""
        used = max(1, int(self.entries.max()).bit_length())
        return 2 ** (self.bits if used in (self.bits - 1, self.bits) else used) - 1

    def look_up(self, values: np.ndarray) -> np.ndarray:
        places = np.rint(values.astype(np.float64)).clip(self.first, self.last) - self.first
        return self.entries[places.astype(np.intp)]


def first_table(items: Any, scan: Any, signed: bool) -> LookUpTable | None:
    """The first of a sequence that is not empty. `signed` says that its input may be negative."""
    for item in items or ():
        if item.get("LUTDescriptor") and item.get("LUTData") is not None:
            return _table(item.LUTDescriptor, item.LUTData, scan, signed)
    return None


def _table(descriptor: Any, data: Any, scan: Any, signed: bool) -> LookUpTable:
    count, first, bits = descriptor
    count = count % 2**16 or 2**16
    if signed and first >= 2**15:  # a negative number that was written as unsigned
        first -= 2**16
    if isinstance(data, bytes):
        data = np.frombuffer(data, "<u2" if scan.original_encoding[1] else ">u2")
    entries = np.atleast_1d(data).astype("<u2")
    if len(entries) == (count + 1) // 2 < count:  # two entries to a word
        entries = entries.view(np.uint8)
    if len(entries) < count:
        raise Refusal(f"its look-up table is cut short, at {len(entries)} of {count} entries")
    return LookUpTable(entries[:count], first, bits)


def palette_image(pixels: np.ndarray, scan: Any) -> StoredImage:
    palette = _palette(scan)
    if palette.entries.max() <= 255:  # 8-bit colours are often kept in 16-bit words
        palette = LookUpTable(palette.entries.astype(np.uint8), palette.first, 8)
    height, width = pixels.shape
    return from_channels(fill_in_bands(height, width, lambda band: palette.look_up(pixels[band])))


def _palette(scan: Any) -> LookUpTable:
    """Each entry is red, green, blue and perhaps alpha."""
    from pydicom.pixels import apply_color_lut

    descriptor = scan.get("RedPaletteColorLookupTableDescriptor")
    if not descriptor:
        raise Refusal("it is marked as PALETTE COLOR, but has no palette")
    count, first, bits = descriptor
    names = (f"{name}PaletteColorLookupTableData" for name in ("Red", "Green", "Blue", "Alpha"))
    signed = bool(scan.PixelRepresentation)
    plain = [_table(descriptor, scan.get(name), scan, signed) for name in names if scan.get(name)]
    if plain:
        return LookUpTable(np.stack([each.entries for each in plain], 1), plain[0].first, bits)
    count = count or 2**16
    if count > 2**bits:
        raise Refusal(
            f"pydicom misreads its segmented palette of {count} entries in {bits} bits. Save it "
            "as RGB"
        )
    return LookUpTable(apply_color_lut(first + np.arange(count), scan), first, bits)
