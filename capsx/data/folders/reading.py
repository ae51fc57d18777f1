"""A folder per class, with or without folders for the splits."""

import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from capsx.core.errors import CapsxError, CapsxWarning
from capsx.data.class_names import check_one_spelling, chosen_classes, left_out_note, match_names
from capsx.data.file_dataset import FileDataset
from capsx.data.file_opening import open_files
from capsx.data.folders.doubts import check_are_classes, classes_in_patients, nested_copies
from capsx.data.folders.layout import WHOLE, FolderLayout, NoClassFolders, find_layout
from capsx.data.folders.patients import sources_in_classes
from capsx.data.folders.tree import Folder, list_folder
from capsx.data.image_dataset import ordered_classes
from capsx.data.masks.pairing import Masks, masks_of, take_masks
from capsx.data.splits.names import choose_split, split_named, split_notes
from capsx.data.summary import by_kind, is_document
from capsx.data.volumes.series_folders import list_scans
from capsx.drawing.words import listed

#: (path, class name) pairs.
Labelled = list[tuple[Path, str]]
_MOST_NAMED = 8


def split_folders(root: Path) -> dict[str, Path]:
    """Empty where the subfolders are classes, even if one class is called "train"."""
    tree = list_folder(root)
    try:
        take_masks(tree)
        return {split: folder.path for split, folder in find_layout(tree).folders.items()}
    except CapsxError:  # a layout in doubt has no folder that is known to be a split
        return {}


def class_files(root: Path, split: str) -> tuple[list[tuple[Path, str]], list[str], bool]:
    """One split's (path, class name) pairs, the classes of all splits, and whether it is unsplit."""
    tree = list_folder(root)
    take_masks(tree)
    layout = _class_folders(tree)
    files = _labelled_files(layout, root)
    return files[_chosen_split(layout, split, root)], _classes(files), len(files) < 2


def labels_by_folders(root: Path, series: bool = False) -> dict[str, str]:
    """The class folder of each image in any split, by the image's absolute path."""
    tree = list_scans(root, series)
    with warnings.catch_warnings(action="ignore"):
        take_masks(tree)
        files = _labelled_files(_class_folders(tree), root)
    return {os.path.abspath(path): name for pairs in files.values() for path, name in pairs}


def read_folder(
    tree: Folder,
    split: str,
    masks: Path | bool = True,
    splits: bool = True,
    split_folder_names: Mapping[str, str] = {},
    classes: Sequence[str] = (),
) -> tuple[FileDataset, list[str] | None]:
    """One split, and each image's source if the folders inside the classes seem to be sources.

    `masks` is their folder, or whether to look for them. `splits` is whether to look for those.
    """
    root = tree.path
    found = take_masks(tree, masks if isinstance(masks, Path) else None) if masks else Masks()
    layout = _class_folders(tree, splits, split_folder_names, classes)
    files = _labelled_files(layout, root, classes)
    chosen = _chosen_split(layout, split, root)
    images = [path for path, _ in files[chosen]]
    if not images:
        raise CapsxError(f"The {chosen} split of {root} has no images of those classes.")
    names = classes or _classes(files)
    training = [path for path, _ in files.get("train") or files[chosen]]
    data = open_files(files[chosen], names, training, masks_of(images, found, masks))

    present = files.keys() - {WHOLE}
    used = {path for pairs in files.values() for path, _ in pairs}
    used.update(file for folder in layout.left_out for file in folder.files())
    unused = [file for file in tree.files() if file not in used] + found.unused
    for image, its_masks in found.of_image.items():
        if image not in used:
            unused += its_masks
    data.unsplit = len(files) < 2
    data.split_sizes = {name: len(pairs) for name, pairs in files.items() if name in present}
    data.notes = [*layout.notes, *split_notes(present, split), *found.notes]
    if orphans := [str(file) for file in found.unused if not is_document(file)]:
        data.notes.append(f"These masks are matched to no image: {by_kind(orphans)}.")
    data.passed_over = [str(file) for file in unused]
    return data, _sources(layout, images)


def _class_folders(
    tree: Folder,
    splits: bool = True,
    split_folder_names: Mapping[str, str] = {},
    classes: Sequence[str] = (),
) -> FolderLayout:
    """The layout, without the folders that are no classes. Options settle what is in doubt."""
    layout = find_layout(tree, splits, split_folder_names)
    for split, folders in layout.classes.items():
        inner = classes_in_patients([f for f in folders.values() if any(f.images())])
        if match_names(inner, classes):
            layout.classes[split] = inner
    labels = {name for folders in layout.classes.values() for name in folders}
    are_named = bool(match_names(labels, classes))
    if splits and not are_named:
        for split, folders in layout.classes.items():
            filled = [folder for folder in folders.values() if any(folder.images())]
            if split != WHOLE and split not in layout.folders:
                continue  # the splits are inside the classes
            for copy in nested_copies(filled, tree.path):
                filled.remove(copy)
                layout.left_out.append(folders.pop(copy.name))
                layout.notes.append(
                    f"{copy.path} is a copy of the folders beside it, and is not used."
                )
            check_are_classes(filled, split != WHOLE)
    if are_named:
        others = labels - chosen_classes(labels, classes).keys()
        layout.notes += left_out_note(others)
        for folders in layout.classes.values():
            layout.left_out += [folders.pop(name) for name in others & folders.keys()]
    return layout


def _sources(layout: FolderLayout, images: list[Path]) -> list[str] | None:
    """All splits are judged together, since a small one may have one patient in a class."""
    everything = [
        (image, folder.path, split)
        for split, folders in layout.classes.items()
        for folder in folders.values()
        for image in folder.images()
    ]
    sources = sources_in_classes(everything)
    if sources is None:
        return None
    source_of = {image: source for (image, _, _), source in zip(everything, sources, strict=True)}
    return [source_of[image] for image in images]


def _chosen_split(layout: FolderLayout, split: str, root: Path) -> str:
    present = layout.classes.keys() - {WHOLE}
    chosen, wanted = choose_split(present, split, root), split_named(split)
    if wanted in layout.unlabelled and chosen == "train":
        raise CapsxError(
            f"{layout.unlabelled[wanted].path} has no folder for each class, so its images have no "
            f"labels. To use the training images instead, give {layout.folders['train'].path}."
        )
    return chosen or WHOLE


def _classes(files: dict[str, Labelled]) -> list[str]:
    return ordered_classes(name for pairs in files.values() for _, name in pairs)


def _labelled_files(
    layout: FolderLayout, root: Path, wanted: Sequence[str] = ()
) -> dict[str, Labelled]:
    """Each split's images, under class names that all splits share."""
    images = {
        split: {name: found for name, folder in classes.items() if (found := list(folder.images()))}
        for split, classes in layout.classes.items()
    }
    filled = {name for classes in images.values() for name in classes}
    for split, classes in layout.classes.items():
        for name, folder in classes.items():
            if name not in images[split]:
                _check_imageless(folder, filled_elsewhere=name in filled)
    if not filled:
        raise NoClassFolders(
            f"{root} must hold a folder of images for each class, and it has none. For images "
            f"with no labels, write {root}:labelled=false."
        )
    if wanted:
        spellings = chosen_classes(filled, wanted)
    else:
        for names in images.values():
            check_one_spelling(names)
        spellings = _shared_spellings(images, root)
    return {
        split: [(path, spellings[name]) for name, paths in classes.items() for path in paths]
        for split, classes in images.items()
    }


def _check_imageless(folder: Folder, filled_elsewhere: bool) -> None:
    files = folder.files()
    kinds = by_kind([str(file) for file in files])
    if not all(map(is_document, files)):
        raise CapsxError(
            f"The class folder {folder.path} has no image of a kind that capsx reads, only "
            f"{kinds}. Convert them, for example to PNG or TIFF."
        )
    if files:
        message = f"{folder.path} is not read as a class, since it holds only {kinds}."
        warnings.warn(message, CapsxWarning, stacklevel=2)
    elif not filled_elsewhere:
        raise CapsxError(f"The class folder {folder.path} has no images. Fill or remove it.")


def _shared_spellings(classes: Mapping[str, Collection[str]], source: object) -> dict[str, str]:
    """Given each split's classes, the one spelling of every name. Warns where splits disagree.

    Names that differ only in case or spacing are one class, spelt as in the training split,
    unless a single split has both: "A" and "a" may be two letters.
    """
    splits = sorted(classes, key=lambda split: split != "train")
    alike: dict[str, list[str]] = {}
    for name in dict.fromkeys(name for split in splits for name in classes[split]):
        alike.setdefault(re.sub(r"\s|_|(?<=\w)-", "", name.casefold()), []).append(name)
    spellings: dict[str, str] = {}
    joined, apart = [], []
    for names in alike.values():
        together = any(len(set(names) & set(classes[split])) > 1 for split in splits if names[1:])
        spellings |= {name: name if together else names[0] for name in names}
        if len(names) > 1 and not together:
            joined.append(" and ".join(map(repr, names)))
        elif together and len(names[0]) > 2:
            apart.append(" and ".join(map(repr, names)))

    doubts = []
    if joined:
        some = listed(joined, _MOST_NAMED)
        doubts.append(f"Names that differ between splits are read as one class: {some}.")
    if apart:
        some = listed(apart, _MOST_NAMED)
        doubts.append(f"Names that differ only in spacing are two classes: {some}.")
    for split in splits:
        present = {spellings[name] for name in classes[split]}
        if missing := [repr(n) for n in dict.fromkeys(spellings.values()) if n not in present]:
            doubts.append(f"The {split} split has no images of {listed(missing, _MOST_NAMED)}.")
    if doubts:
        warnings.warn(f"{source}: {' '.join(doubts)}", CapsxWarning, stacklevel=2)
    return spellings
