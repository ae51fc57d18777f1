"""The image files that some paths name, each with its masks."""

import logging
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.folders.tree import Folder, is_hidden, list_folder
from capsx.data.formats.kinds import is_image
from capsx.data.masks.names import only_says_masks
from capsx.data.masks.pairing import take_masks
from capsx.data.masks.reading import read_mask

MAX_IMAGES = 10_000


class _FolderMasks:
    """The masks of a folder's own images. They are looked for only when one is wanted."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    @cached_property
    def of_image(self) -> dict[Path, list[Path]]:
        # A lone file may lie anywhere, so only subfolders that are named as masks are entered.
        with suppress(CapsxError, OSError):
            paths = sorted(path for path in self._folder.iterdir() if not is_hidden(path))
            files = [path for path in paths if is_image(path) and path.is_file()]
            inner = [
                list_folder(path) for path in paths if only_says_masks(path.name) and path.is_dir()
            ]
            return take_masks(Folder(self._folder, [*files, *inner], [])).of_image
        return {}


@dataclass(frozen=True)
class FoundFile:
    path: Path  #: as the user wrote it
    absolute: Path
    masks: list[Path] | _FolderMasks

    def mask(self) -> Tensor | None:
        """(H, W) bool at the file's size; None if it has none."""
        if isinstance(self.masks, _FolderMasks):
            return read_mask(self.masks.of_image.get(self.absolute, []), self.absolute)
        return read_mask(self.masks, self.absolute)


class FileFinder:
    """Files under `out`, and the figures of earlier runs, are not taken for a folder's images."""

    def __init__(self, out: Path | None = None, limited: bool = False) -> None:
        """`limited` is for results that hold every image, and so at most `MAX_IMAGES`."""
        self._out, self._limited = out, limited
        self._masks_in: dict[Path, _FolderMasks] = {}

    def find_all(self, paths: Iterable[str | os.PathLike[str]]) -> list[FoundFile]:
        files = [file for path in paths for file in self.find(path)]
        if self._limited:
            check_count(len(files))
        return files

    def find(self, given: str | os.PathLike[str]) -> list[FoundFile]:
        """The file itself, or a folder's images at any depth."""
        if not os.fspath(given):
            raise CapsxError("An image's path is empty.")
        path = Path(os.path.expanduser(given))
        if os.path.isdir(path):
            return self._in_folder(path)
        if not os.path.exists(path):  # said now, and not after all the images before it
            raise CapsxError(f"Cannot read the image {path}: No such file or directory.")
        parent = path.absolute().parent
        masks = self._masks_in.setdefault(parent, _FolderMasks(parent))
        return [FoundFile(path, path.absolute(), masks)]

    def _in_folder(self, folder: Path) -> list[FoundFile]:
        out = self._out.resolve() if self._out else None
        if self._out and out == folder.resolve():
            raise CapsxError(
                f"out= is the folder of images itself. Write to another, as {self._out / 'maps'}."
            )
        tree = list_folder(folder)
        count = len(list(tree.images()))
        masks = take_masks(tree).of_image
        files = list(tree.images())
        if count > len(files):
            passed_over = count - len(files)
            logging.getLogger("capsx").info(f"{folder}: passed over masks ({passed_over:,}).")
        if out and out.is_relative_to(folder.resolve()):
            files = [file for file in files if not file.resolve().is_relative_to(out)]
        if not files:
            raise CapsxError(f"There are no images in {folder}.")
        if self._limited:
            check_count(len(files))
        return [
            FoundFile(file, file.absolute(), [mask.absolute() for mask in masks.get(file, [])])
            for file in files
        ]


def check_count(images: int) -> None:
    if images > MAX_IMAGES:
        raise CapsxError(f"That is {images:,} images; the limit is {MAX_IMAGES:,} at a time.")
