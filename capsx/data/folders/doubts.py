"""Folders that stand where classes would, and may be versions or parts of the data instead."""

import itertools
import re
from collections.abc import Collection
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.layout import (
    AS_CLASSES,
    NoClassFolders,
    names_of,
    opened,
    same_subfolders,
    subfolder_names,
)
from capsx.data.folders.tree import Folder, names_a_person, only_says_images
from capsx.data.splits.names import split_named

_AUGMENTED = re.compile(r"(?i)(?<![a-z])(?:aug|augment(?:ed|ations?))(?![a-z]|[\s_-]?\d)")
_VERSION = re.compile(
    r"(?i)(?<![a-z])(?:orig(?:inal)?s?|raw|aug(?:ment[a-z]*)?|resized|cropped|(?:pre)?processed"
    r"|segmented|gr[ae]yscale|balanced|clean(?:ed)?|backup|copy|thumbnails|v\d+)(?![a-z])"
)
_CONTAINER = re.compile(
    r"(?i)data|dataset|files|inputs?|photos|pictures|pics|scans|dicoms?|jpe?g|png"
)
#: The ending of images_part_1, images_002 and fold3.
_PART_OF_IMAGES = re.compile(
    r"(?i)(?<![a-z])(?:images|imgs|fold|chunk|shard)[\s_-]*(?:part)?[\s_-]*\d+$"
)
#: A number that is no year, since 2019/ and 2020/ are more likely splits.
_LONG_ID = re.compile(r"(?!(?:19|20)\d\d$)\d{4,}")


def says_no_class(names: Collection[str]) -> bool:
    """Whether these folders only hold the images, as a lone images/ does, or its numbered parts."""
    if len(names) == 1:
        (name,) = names
        if only_says_images(name) or split_named(name) or _CONTAINER.fullmatch(name):
            return True
    stems = {re.sub(r"\d+", "", name.casefold()) for name in names}
    return len(stems) == 1 and all(map(_PART_OF_IMAGES.search, names))


def nested_copies(folders: list[Folder], root: Path) -> list[Folder]:
    """Those that hold their neighbours again, as when an archive was unpacked twice."""
    copies = []
    for holder in folders:
        inside = subfolder_names(holder)
        repeated = [f for f in folders if f is not holder and f.name.lower() in inside]
        if (
            len(repeated) < 2
            or holder.name.isdecimal()
            or any(subfolder_names(f) & inside for f in repeated)
        ):
            continue
        others = [folder for folder in folders if folder is not holder]
        if not _contents(opened(holder).image_folders) <= _contents(others):
            raise CapsxError(
                f"{holder.path} holds {names_of(repeated)} again, with other files, so {root} has "
                "two versions of the data. Give that folder's path, or choose the classes beside "
                f"it, as in classes={'+'.join(folder.name for folder in repeated[:5])}."
            )
        copies.append(holder)
    return copies


def _contents(folders: list[Folder]) -> set[tuple[Path, int]]:
    return {
        (image.relative_to(folder.path.parent), image.stat().st_size)
        for folder in folders
        for image in folder.images()
    }


def classes_in_patients(folders: list[Folder]) -> dict[str, Folder]:
    """Of patient1/benign and patient2/benign, one folder benign; empty for any other layout.

    Each patient may as well be a class, whose folders are sessions, so the user must say.
    """
    for folder in folders:
        if folder.loose_images or not (
            names_a_person(folder.name) or _LONG_ID.fullmatch(folder.name)
        ):
            return {}
    inside = [inner for folder in folders for inner in folder.image_folders]
    classes: dict[str, Folder] = {}
    for inner in inside:
        classes.setdefault(inner.name, Folder(folders[0].path.parent, [], [])).entries.append(inner)
    return classes if 1 < len(classes) < len(inside) else {}


def check_are_classes(folders: list[Folder], is_split: bool) -> None:
    """`folders` hold images, and are those of one split or of data that has no splits."""
    if not folders:
        return
    place = folders[0].path.parent
    if says_no_class([folder.name for folder in folders]):
        raise NoClassFolders(
            f"The images in {names_of(folders)} of {place} have no labels. Put them in a folder "
            f"for each class, or give a table that lists their labels, or {AS_CLASSES}. To do "
            "without labels, write labelled=false."
        )
    if not is_split and (inner := classes_in_patients(folders)):
        raise CapsxError(
            f"{names_of(folders)} in {place} may be patients, with the classes inside. If so, name "
            f"those, as in classes={'+'.join(list(inner)[:5])}. Or give {AS_CLASSES}, or name the "
            "splits with train_folder= and test_folder=."
        )
    if versions := _versions(folders, is_split):
        remedy = (
            "Name the folder of one version with train_folder= or test_folder=, as in "
            f"{place.name}/{versions[0].name}, or name the classes with classes="
            if is_split
            else "Name the splits with train_folder= and test_folder=, or give the path of one "
            f"version, or {AS_CLASSES}"
        )
        raise CapsxError(
            f"{names_of(versions)} in {place} may be splits or versions of the data, with the "
            f"classes inside. {remedy}."
        )
    for folder in folders:
        if only_says_images(folder.name) or _AUGMENTED.search(folder.name):
            raise CapsxError(
                f"Cannot tell whether {folder.path} is a class, or holds more images of the "
                "others. Name all the classes with classes=, as in classes="
                f"{'+'.join([f.name for f in folders if f is not folder][:5])}."
            )


def _versions(folders: list[Folder], is_split: bool) -> list[Folder]:
    if not is_split and folders[1:] and all(same_subfolders(folders[0], f) for f in folders[1:]):
        return folders
    inside = {folder: subfolder_names(folder) for folder in folders}
    named = [folder for folder in folders if _VERSION.search(folder.name)]
    for first, second in itertools.product(named, folders):
        shared = inside[first] & inside[second]
        if first is not second and any(not name.isdecimal() for name in shared):
            return [first, second]
    return named if len(named) == len(folders) and any(len(inside[f]) > 1 for f in named) else []
