"""Finding the file that a listing's cell stands for."""

import filecmp
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cache, cached_property
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.tree import is_hidden
from capsx.data.formats.kinds import SUFFIXES
from capsx.data.listing.headings import mentions_masks
from capsx.data.splits.names import split_mentioned
from capsx.data.volumes.series_folders import is_series, list_scans

MAX_FILES = 5_000_000
#: A path below the folder of images, one name for each level.
Parts = tuple[str, ...]


def is_image_name(cell: str) -> bool:
    name = cell.lower().replace(".nii.gz", ".nii")
    return "." in name and name[name.rindex(".") :] in SUFFIXES


def path_parts(written: str) -> Parts:
    """As Windows or Unix wrote it. The first part of an absolute Unix path is empty."""
    return tuple(part for part in re.split(r"[\\/]+", written) if part != ".") or ("",)


class ImageFinder:
    """Takes a path as it is written if that is a file, and otherwise searches below one folder."""

    def __init__(
        self, listing_folder: Path, images: str | Path | None = None, series: bool = False
    ) -> None:
        """With `series`, a folder of DICOM slices is one image."""
        self._series = series
        self.root = os.path.abspath(listing_folder)
        self._bases = [self.root, os.getcwd()]
        self.root_was_named = images is not None
        self._files_in = cache(_file_names)
        if images is not None:
            places = [os.path.join(base, os.path.expanduser(images)) for base in self._bases]
            folder = next(filter(os.path.isdir, places), None)
            if folder is None:
                raise CapsxError(f"images={images} is no folder (looked in {listing_folder}).")
            self.root = os.path.abspath(folder)
            self._bases = [self.root]

    def knows(self, written: str, loosely: bool = True) -> bool:
        """With `loosely`, the number 7 may be 007.png."""
        is_known = self._as_written(written) or self._search(written)
        return bool(is_known or (loosely and self._numbered(written)))

    def candidates(self, written: str) -> list[str]:
        """All the images that it may stand for."""
        exact = self._as_written(written)
        if exact:
            return [exact]
        found = self._search(written) or self._numbered(written)
        return [os.path.join(self.root, *parts) for parts in found]

    def ending_with(self, end: Parts) -> list[Parts]:
        """The images whose last folders and name are these."""
        *folders, name = map(_key, end)
        if not folders:
            return self._by_name.get(name, [])
        found = self._by_folder.get((folders[-1], name), [])
        return [parts for parts in found if list(map(_key, parts[-len(end) : -1])) == folders]

    def find(self, written: str, split: str | None = None, is_mask: bool = False) -> str:
        """The one file meant. Among several of one name, the folders' names may decide."""
        exact = self._as_written(written)
        if exact:
            return exact
        found = self._search(written) or self._numbered(written)
        if not found:
            raise CapsxError(
                f"there is no file {written!r} (looked in and below {self.root}). If the images "
                "are elsewhere, name their folder with images=."
            )
        if len(found) > 1:
            found = [parts for parts in found if _in_mask_folder(parts) == is_mask] or found
        if len(found) > 1 and split:
            found = [parts for parts in found if split in map(split_mentioned, parts[:-1])] or found
        first, *others = (os.path.join(self.root, *parts) for parts in found)
        for other in others:
            if not filecmp.cmp(first, other, shallow=False):
                raise CapsxError(
                    f"{written!r} could be {first} or {other}. Write the path in full, or name "
                    "the folder with images=."
                )
        return first

    def left_out(self, listed: Collection[str]) -> list[str]:
        """The other images in the folder that holds all the listed ones below the root."""
        inside = os.path.join(self.root, "")
        folders = {os.path.dirname(path) for path in listed if path.startswith(inside)}
        if not folders:
            return []
        top = os.path.commonpath(list(folders))
        paths = (os.path.join(top, *parts) for parts in self._below(top))
        return [path for path in paths if path not in listed]

    def _below(self, top: str) -> Iterator[Parts]:
        if not self._series:
            return _images_below(top)
        scans = list_scans(Path(top), series=True).images()
        return filter(None, (scan.relative_to(top).parts for scan in scans))

    def _as_written(self, written: str) -> str | None:
        unix = written.replace("\\", "/")
        for spelling in dict.fromkeys([written, unix, unicodedata.normalize("NFD", unix)]):
            for base in self._bases:
                path = os.path.join(base, os.path.expanduser(spelling))
                folder, name = os.path.split(path)
                if name in self._files_in(folder) or (self._series and is_series(Path(path))):
                    return os.path.realpath(path) if ".." in spelling else os.path.normpath(path)
        return None

    def _search(self, written: str) -> list[Parts]:
        """Images whose path ends as `written` does. Its folders must agree, not only its name."""
        below = self.ending_with(path_parts(written))
        *folders, name = map(_key, path_parts(written))
        if below or not folders:
            return below
        root_name = _key(os.path.basename(self.root))
        is_absolute = folders[0] == "" or folders[0].endswith(":")
        moved = []
        at_top = self._by_folder.get((".", name), [])
        for parts in self._by_folder.get((folders[-1], name), []) + at_top:
            actual = [_key(folder) for folder in parts[:-1]]
            extra = len(folders) - len(actual)
            # The path may start above the root, perhaps on the machine that wrote the listing.
            starts_above = extra > 0 and (is_absolute or folders[extra - 1] == root_name)
            if starts_above and folders[extra:] == actual:
                moved.append(parts)
        return [parts for parts in moved if len(parts) == max(map(len, moved))]

    def _numbered(self, written: str) -> list[Parts]:
        """A spreadsheet makes the id 007 the number 7, and pandas may make it 7.0."""
        number = re.fullmatch(r"([0-9]+)(?:[.,]0+)?", written)
        return self._by_number.get(number[1].lstrip("0"), []) if number else []

    @cached_property
    def _by_number(self) -> dict[str, list[Parts]]:
        index: dict[str, list[Parts]] = defaultdict(list)
        for name, found in self._by_name.items():
            if name.isdecimal():
                index[name.lstrip("0")] += found
        return index

    @cached_property
    def _by_name(self) -> dict[str, list[Parts]]:
        """Each image under its name, both with its suffix and without."""
        index = defaultdict(list)
        for parts in self._below(self.root):
            name = _key(parts[-1])
            index[name].append(parts)
            if not self._series or is_image_name(name):
                index[name.removesuffix(".gz").rpartition(".")[0]].append(parts)
        return index

    @cached_property
    def _by_folder(self) -> dict[tuple[str, str], list[Parts]]:
        """A name such as view1.jpg may be in every folder, so the folder narrows the search."""
        index = defaultdict(list)
        for name, found in self._by_name.items():
            for parts in found:
                folder = _key(parts[-2]) if len(parts) > 1 else "."
                index[folder, name].append(parts)
        return index


def _file_names(folder: str) -> set[str]:
    """One look at a folder costs far less than a look for each of its files."""
    try:
        with os.scandir(folder) as entries:
            return {entry.name for entry in entries if entry.is_file()}
    except OSError:
        return set()


def _key(name: str) -> str:
    """Windows ignores case, and macOS stores accents apart from their letters."""
    return unicodedata.normalize("NFC", name).casefold()


def _in_mask_folder(parts: Parts) -> bool:
    return any(map(mentions_masks, parts[:-1]))


def _images_below(top: str) -> Iterator[Parts]:
    visited, count = set(), 0
    for folder, subfolders, names in os.walk(top, followlinks=True):
        real = os.path.realpath(folder)
        if real in visited:  # a link back up never ends
            subfolders.clear()
            continue
        visited.add(real)
        count += len(names)
        if count > MAX_FILES:
            raise CapsxError(f"{top} has over {MAX_FILES:,} files. Name a folder with images=.")
        subfolders[:] = sorted(name for name in subfolders if not is_hidden(Path(name)))
        above = Path(folder).relative_to(top).parts
        for name in sorted(names):
            if is_image_name(name) and not name.startswith("."):
                yield (*above, name)
