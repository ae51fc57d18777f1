"""A folder and all below it, listed once so that its layout can be studied in memory."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from capsx.data.folders.own_outputs import (
    RECORDS,
    is_named_for_outputs,
    is_signed_figure,
    may_hold_outputs,
    outputs_among,
)
from capsx.data.formats.kinds import is_image


@dataclass(eq=False)
class Folder:
    """`entries` are the images and subfolders, in natural order. `others` are the other files."""

    path: Path
    entries: list["Path | Folder"]
    others: list[Path]
    #: Whether capsx has written here.
    had_outputs: bool = False

    @property
    def name(self) -> str:
        return unicodedata.normalize("NFC", self.path.name)  # macOS stores accents decomposed

    @property
    def subfolders(self) -> list["Folder"]:
        return [entry for entry in self.entries if isinstance(entry, Folder)]

    @property
    def image_folders(self) -> list["Folder"]:
        """The subfolders that hold an image at some depth."""
        return [folder for folder in self.subfolders if any(folder.images())]

    @property
    def loose_images(self) -> list[Path]:
        return [entry for entry in self.entries if isinstance(entry, Path)]

    def images(self) -> Iterator[Path]:
        """At any depth."""
        for entry in self.entries:
            if isinstance(entry, Folder):
                yield from entry.images()
            else:
                yield entry

    def walk(self) -> Iterator["Folder"]:
        yield self
        for folder in self.subfolders:
            yield from folder.walk()

    def files(self) -> list[Path]:
        """Images and other files, at any depth."""
        return [file for folder in self.walk() for file in (*folder.loose_images, *folder.others)]


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "__pycache__", "@eaDir")


def natural_order(name: Path | str) -> tuple[list[int | str], str]:
    """A sort key under which frame2 comes before frame10."""
    parts = re.split(r"(\d+)", str(name).casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(name)


def list_folder(path: Path, above: tuple[Path, ...] = ()) -> Folder:
    """Hidden files and capsx's own outputs are left out.

    `above` holds the real paths of the folders that led here.
    """
    folder = Folder(path, [], [])
    above = (*above, path.resolve())
    with os.scandir(path) as listing:
        entries = sorted(listing, key=lambda entry: natural_order(entry.name))
    for entry in entries:
        inside = path / entry.name
        if is_hidden(inside):
            continue
        if entry.is_dir():
            real = inside.resolve()
            if not any(seen.is_relative_to(real) for seen in above):  # a link back up never ends
                folder.entries.append(list_folder(inside, above))
        elif is_signed_figure(inside):
            folder.had_outputs = True
        elif is_image(inside):
            folder.entries.append(inside)
        else:
            folder.others.append(inside)
    names = {entry.name for entry in entries}
    if may_hold_outputs(names):
        outputs = outputs_among(folder.files(), path)
        folder.had_outputs |= bool(outputs or names & RECORDS)
        for inner in folder.walk():
            inner.entries = [entry for entry in inner.entries if entry not in outputs]
            inner.others = [file for file in inner.others if file not in outputs]
    for inner in folder.subfolders:
        awaits_outputs = is_named_for_outputs(inner.name) and not inner.files()
        if awaits_outputs or (inner.had_outputs and not any(inner.images())):
            folder.entries.remove(inner)
            folder.had_outputs |= inner.had_outputs
    return folder


def names_a_person(name: str) -> bool:
    """Whether a folder's name is like patient12, sub-01 or P007_left."""
    who = "patient|pat|pt|subject|subj|sub|participant|person|donor|case|p"
    return bool(re.match(rf"(?:{who})[\s_.#-]*(?:id|no)?[\s_.-]*\d", name, re.IGNORECASE))


def only_says_images(name: str) -> bool:
    """Whether a folder's name, such as "images", says nothing of a class or a split."""
    pattern = r"(?:(?:all|raw|original|jpe?g|png)[\s_-]*)?(?:images?|imagest[rs]|imgs?)"
    return bool(re.fullmatch(pattern, name, re.IGNORECASE))
