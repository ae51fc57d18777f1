"""Which files are images, and which reader a file needs."""

import re
from pathlib import Path
from typing import Protocol

from capsx.data.formats import dicom, npy, phoenix, pillow, tiff
from capsx.data.formats.stored import Header, Refusal, StoredImage, volume

_DICOM = {".dcm", ".dicom", ".ima"}
_VOLUMES = {".nii": "NIfTI", ".mha": "MetaImage", ".mhd": "MetaImage", ".nrrd": "NRRD"}
_VOLUMES |= {".nhdr": "NRRD", ".mgz": "FreeSurfer"}
# Images that are not read. They count as images, so that none is passed over in silence.
_UNREAD = {".heic": "HEIC", ".heif": "HEIC", ".jxl": "JPEG XL", ".exr": "OpenEXR"}
# These usually lie beside the images, and are named only when one is asked for.
_BESIDE = {".svg": "SVG", ".pdf": "PDF", ".eps": "PostScript", ".ps": "PostScript"}
_BESIDE |= dict.fromkeys((".cr2", ".cr3", ".nef", ".arw", ".dng", ".orf", ".raf"), "camera raw")
_BESIDE |= {".npz": "NumPy archive", ".h5": "HDF5", ".mat": "MATLAB", ".xcf": "GIMP"}

SUFFIXES = {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".tif", ".tiff", ".bmp"}
SUFFIXES |= {".dib", ".gif", ".webp", ".avif", ".jp2", ".j2k", ".jpx", ".jpf", ".tga", ".psd"}
SUFFIXES |= {".pgm", ".ppm", ".pbm", ".pnm", ".pfm", ".pcx", ".qoi", ".sgi", ".ras", ".npy"}
SUFFIXES |= {*_DICOM, *_VOLUMES, *_UNREAD}

# How files start, whatever they are called.
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_NPY = b"\x93NUMPY"
_PILLOW = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|BM.{4}\0{4}|RIFF.{4}WEBP|P[1-6]\s+[#\d]|.{4}ftypavi[fs]"
    rb"|.{4}jP  |\xff\x4f\xff\x51|8BPS|qoif",
    re.DOTALL,
)
_UNREAD_STARTS = {
    "HEIC": re.compile(rb".{4}ftyp(hei[cxms]|hev[cx]|m[is]f1(?!.{0,24}avif))", re.DOTALL),
    "JPEG XL": re.compile(rb"\xff\x0a|\0\0\0\x0cJXL "),
    "PostScript": re.compile(rb"%!PS|\xc5\xd0\xd3\xc6"),
}


class Reader(Protocol):
    """A module of this package."""

    def header(self, path: Path) -> Header:
        """What can be known without decoding the pixels."""

    def read(self, path: Path, as_labels: bool = False) -> StoredImage:
        """With `as_labels`, nothing is rescaled, inverted or looked up in a palette."""


def _start(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(132)


def suffix_of(path: Path) -> str:
    return ".nii" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def stem_of(path: Path) -> str:
    """Its name without its suffix, of which .nii.gz is one. The folder of a series has none."""
    if is_nifti(path):
        return path.name[: path.name.lower().rindex(".nii")]
    return path.name if suffix_of(path) not in SUFFIXES and path.is_dir() else path.stem


def is_nifti(path: Path) -> bool:
    return suffix_of(path) == ".nii"


def is_dicom(path: Path) -> bool:
    try:
        return path.is_file() and is_image(path) and reader_for(path) is dicom
    except Refusal:
        return False


def is_image(path: Path) -> bool:
    """By suffix, so that a corrupt image is reported, and else by how the file starts."""
    suffix = suffix_of(path)
    if suffix == ".npy":
        return not _is_list_of_numbers(path)
    if suffix in SUFFIXES:
        return True
    if not path.is_file() or path.name.upper() == "DICOMDIR":
        return False
    start = _start(path)
    if start[128:] == b"DICM" or phoenix.starts_as_phoenix(start):
        return True
    if (suffix[1:].isalpha() and len(suffix) <= 5) or suffix in _BESIDE:  # as in a.png.bak
        return False
    return dicom.starts_as_dicom(start) or any(
        kind.match(start) for kind in (_PILLOW, _TIFF, _UNREAD_STARTS["HEIC"])
    )


def _is_list_of_numbers(path: Path) -> bool:
    """Such as labels.npy."""
    try:
        return len(npy.stored_shape(path)) < 2
    except Exception:  # reading it will say what is wrong
        return False


def reader_for(path: Path) -> Reader:
    """By content first, since files are often misnamed."""
    start, suffix = _start(path), suffix_of(path)
    if start[128:] == b"DICM":  # its first 128 bytes may be a TIFF's
        return dicom
    if phoenix.starts_as_phoenix(start):
        return phoenix
    if start.startswith(_NPY):
        return npy
    if _PILLOW.match(start):
        return pillow
    if suffix in _VOLUMES:
        raise volume(f"a {_VOLUMES[suffix]} file")
    named = next((name for name, kind in _UNREAD_STARTS.items() if kind.match(start)), None)
    if named := named or _UNREAD.get(suffix) or _BESIDE.get(suffix):
        raise Refusal(f"capsx does not read {named} files as images. Convert it to PNG or TIFF")
    if _TIFF.match(start):
        return tiff
    return dicom if suffix in _DICOM or dicom.starts_as_dicom(start) else pillow


def read_header(path: Path) -> Header:
    return reader_for(path).header(path)
