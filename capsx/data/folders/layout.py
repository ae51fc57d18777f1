"""Which folders are splits, and which are classes."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from capsx.core.errors import CapsxError, CapsxWarning, unknown_name
from capsx.data.folders.tree import Folder, names_a_person, only_says_images
from capsx.data.splits.names import split_mentioned, split_named
from capsx.drawing.words import listed

#: Stands for the split of data that has none.
WHOLE = "whole"
#: Names of splits that are also everyday words, and so may be classes.
_EVERYDAY = ("train", "test", "valid", "dev")
_UNLABELLED = re.compile(
    r"(?<![a-z])(?:pred(?:ict(?:ions?)?)?|unlabell?ed|unknown|inference)(?![a-z])", re.IGNORECASE
)
AS_CLASSES = "splits=false if the folders are classes"


class NoClassFolders(CapsxError):
    """The folders do not label their images."""


@dataclass
class FolderLayout:
    """Each split's class folders by name, and the folders of splits where they are at the top."""

    classes: dict[str, dict[str, Folder]]
    folders: dict[str, Folder] = field(default_factory=dict)
    unlabelled: dict[str, Folder] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    #: Folders that are known to be no classes.
    left_out: list[Folder] = field(default_factory=list)


def find_layout(tree: Folder, splits: bool = True, chosen: Mapping[str, str] = {}) -> FolderLayout:
    """`chosen` names the folders of some splits. Without `splits`, the subfolders are classes."""
    if not splits:
        return FolderLayout({WHOLE: _classes_in(tree)})
    top = tree
    while len(top.image_folders) == 1 and _is_wrapper(top.image_folders[0], chosen):
        top = top.image_folders[0]
    layout = _splits_of_classes(top, chosen) or _classes_of_splits(top) or _only_classes(top)
    if top is not tree:
        layout.notes.insert(0, f"The data set is read from {top.path.relative_to(tree.path)}/.")
    return layout


def _classes_in(folder: Folder) -> dict[str, Folder]:
    return {inner.name: inner for inner in folder.subfolders}


def _is_wrapper(folder: Folder, chosen: Mapping[str, str]) -> bool:
    inside = folder.image_folders
    if not inside or folder.name in chosen.values():
        return False
    return not split_named(folder.name) or len({split_named(i.name) for i in inside} - {None}) > 1


def opened(folder: Folder) -> Folder:
    """Past levels that say nothing new, as in train/train and train/images."""
    while len(folder.image_folders) == 1:
        (inner,) = folder.image_folders
        repeats = inner.name == folder.name or split_mentioned(inner.name)
        holds_classes = len(inner.image_folders) > 1 and inner.name.lower() in ("data", "dataset")
        if not (repeats or holds_classes or only_says_images(inner.name)):
            break
        folder = inner
    return folder


def _has_classes(folder: Folder) -> bool:
    inside = opened(folder).image_folders
    return len(inside) > 1 or any(not _UNLABELLED.search(inner.name) for inner in inside)


def _candidates(top: Folder, chosen: Mapping[str, str]) -> dict[str, list[Folder]]:
    """The folders that may be each split."""
    found: dict[str, list[Folder]] = {}
    for folder in top.image_folders:
        name = re.sub(r"(?i)train[_-]?val\w*", "train", folder.name)
        if folder.name not in chosen.values() and (split := split_mentioned(name)):
            found.setdefault(split, []).append(folder)
    for split, name in chosen.items():
        folder = top
        for step in PurePath(name).parts:
            by_name = _classes_in(folder)
            if step not in by_name:
                raise unknown_name(f"folder in {folder.path}", step, by_name)
            folder = by_name[step]
        found[split] = [folder]
    return found


def _splits_of_classes(top: Folder, chosen: Mapping[str, str]) -> FolderLayout | None:
    """As in train/cat and test/cat."""
    candidates = _candidates(top, chosen)
    named = [folder for folders in candidates.values() for folder in folders]
    others = [f for f in top.image_folders if f not in named and not _UNLABELLED.search(f.name)]
    if not any(map(_has_classes, named)):
        if chosen or (len(candidates) > 1 and not others):
            raise NoClassFolders(
                f"{names_of(named)} in {top.path} look like splits, but hold no folder for each "
                f"class. Give a CSV that lists the labels, or {AS_CLASSES}."
            )
        return None
    if len(candidates) == 1 and not chosen:
        if others and _splits_inside(top):
            return None
        exact = [folder for folder in named if split_named(folder.name)]
        if not exact or (others and exact[0].name.lower() in _EVERYDAY):
            if not exact and not any(same_subfolders(named[0], other) for other in others):
                return None  # as with bullet_train and freight_train
            raise CapsxError(
                f"Cannot tell whether {names_of(named)} in {top.path} is a split, or a class like "
                f"{names_of(others)}. Name the splits, as in {next(iter(candidates))}_folder="
                f"{named[0].name}, or give {AS_CLASSES}."
            )

    layout = FolderLayout({})
    for split, folders in candidates.items():
        labelled = list(filter(_has_classes, folders))
        labelled = [folder for folder in labelled if split_named(folder.name)] or labelled
        if len(labelled) > 1:
            raise CapsxError(
                f"{names_of(labelled)} in {top.path} could each be the {split} split. Say which, as "
                f"in {split}_folder={labelled[0].name}."
            )
        if labelled:
            layout.folders[split] = labelled[0]
            layout.classes[split] = _classes_in(opened(labelled[0]))
        else:
            layout.unlabelled[split] = folders[0]
    for split, folder in layout.folders.items():
        if folder.name.lower() != split:
            layout.notes.append(f"{folder.name}/ is the {split} split.")
    for folder in top.image_folders:
        if not any(used.path.is_relative_to(folder.path) for used in layout.folders.values()):
            reason = "is no split" if _has_classes(folder) else "has no class folders"
            layout.notes.append(f"{folder.name}/ {reason}, so it is not used.")
    return layout


def _splits_inside(top: Folder) -> set[str]:
    """The splits that are named one level down, if there are several."""
    names = (inner.name for folder in top.image_folders for inner in folder.image_folders)
    splits = {split for split in map(split_named, names) if split}
    return splits if len(splits) > 1 else set()


def _classes_of_splits(top: Folder) -> FolderLayout | None:
    """As in cat/train and cat/test."""
    layout = FolderLayout({split: {} for split in sorted(_splits_inside(top))})
    if not layout.classes:
        return None
    for folder in top.image_folders:
        parts = [(s, inner) for inner in folder.image_folders if (s := split_named(inner.name))]
        if any(len(opened(inner).image_folders) > 1 for _, inner in parts):
            raise CapsxError(
                f"{folder.path} seems to be a whole data set, with splits and classes of its own. "
                f"Give its path, or {AS_CLASSES} and you want no splits."
            )
        if not parts or len(dict(parts)) < len(parts):
            raise CapsxError(
                f"The classes in {top.path} hold folders for the splits, but {folder.name} does "
                "not have one folder for each. Divide it alike, or give splits=false."
            )
        for split, inner in parts:
            layout.classes[split][folder.name] = inner
    layout.notes.append("The splits are the folders inside each class.")
    return layout


def _only_classes(top: Folder) -> FolderLayout:
    folders = top.image_folders
    if len({split_named(folder.name) for folder in folders} - {None}) > 1:
        warnings.warn(
            f"{names_of(folders)} in {top.path} are read as classes, since they hold no class "
            f"folders. If they are splits, list the labels in a CSV; write {AS_CLASSES}.",
            CapsxWarning,
            stacklevel=2,
        )
    return FolderLayout({WHOLE: _classes_in(top)})


def subfolder_names(folder: Folder) -> set[str]:
    """Those that may be classes, in lower case."""
    names = (inner.name for inner in opened(folder).image_folders)
    return {name.lower() for name in names if not names_a_person(name)}


def same_subfolders(first: Folder, second: Folder) -> bool:
    return len(subfolder_names(first) & subfolder_names(second)) > 1


def names_of(folders: list[Folder]) -> str:
    return listed((f"{folder.name}/" for folder in folders), 5)
