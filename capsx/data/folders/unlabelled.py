"""A folder of images that have no labels, at any depth."""

from collections.abc import Mapping
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.file_dataset import FileDataset
from capsx.data.file_opening import open_files
from capsx.data.folders.tree import Folder
from capsx.data.masks.pairing import Masks, are_masks, masks_of, take_masks
from capsx.data.splits.names import choose_split, split_named, split_notes


def read_unlabelled(
    tree: Folder,
    split: str,
    masks: Path | bool = True,
    splits: bool = True,
    split_folder_names: Mapping[str, str] = {},
) -> FileDataset:
    """Every image, unless the folder is divided into splits. The options are `read_folder`'s."""
    found = take_masks(tree, masks if isinstance(masks, Path) else None) if masks else Masks()
    if masks:
        _check_has_no_masks_left(tree)
    parts = _split_folders(tree, split_folder_names) if splits else {}
    chosen = choose_split(parts, split, tree.path)
    images = list((parts[chosen] if chosen else tree).images())
    if not images:
        raise CapsxError(f"There are no images in {tree.path}.")
    files = [(path, "") for path in images]
    data = open_files(files, [], images, masks_of(images, found, masks))
    data.unsplit = len(parts) < 2
    data.split_sizes = {name: len(list(folder.images())) for name, folder in parts.items()}
    data.notes = [*(split_notes(parts, split) if parts else ()), *found.notes]
    others = [file for folder in tree.walk() for file in folder.others]
    data.passed_over = [str(file) for file in (*others, *found.unused)]
    return data


def _split_folders(tree: Folder, names: Mapping[str, str]) -> dict[str, Folder]:
    """Empty unless they hold all the images, so that none is left out unnoticed."""
    folders = {folder.name: folder for folder in tree.image_folders}
    if missing := [name for name in names.values() if name not in folders]:
        raise CapsxError(f"{tree.path} has no folder of images called {missing[0]}.")
    if names:
        return {split: folders[name] for split, name in names.items()}
    parts = {split: folder for name, folder in folders.items() if (split := split_named(name))}
    return parts if len(parts) == len(folders) > 1 and not tree.loose_images else {}


def _check_has_no_masks_left(tree: Folder) -> None:
    """No class says what a subfolder is, so one of masks would be scored as images."""
    for folder in tree.image_folders:
        others = [image for image in tree.images() if not image.is_relative_to(folder.path)]
        if are_masks(folder.images(), others):
            raise CapsxError(
                f"{folder.path} seems to hold masks. If so, give it as masks=, or move it out of "
                f"{tree.path}. If they are images, give masks=false."
            )
