"""A folder per class, with or without folders for the splits."""

import unicodedata
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.image_dataset import ImageFiles, ordered_classes, usual_shape
from capsx.data.images import images_under, is_hidden, is_image, natural_order
from capsx.data.splits import choose_split, split_named

MASKS = "masks"


def _subfolders(folder: Path) -> list[Path]:
    inside = (path for path in folder.iterdir() if path.is_dir() and not is_hidden(path))
    return sorted((path for path in inside if not _holds_masks(path)), key=natural_order)


def _holds_masks(folder: Path) -> bool:
    """Masks mirror the class folders. A "masks" folder with none inside is itself a class."""
    return folder.name.lower() == MASKS and bool(_subfolders(folder))


def split_folders(root: Path) -> dict[str, Path]:
    """Empty where the subfolders are classes, even if one class is called "train"."""
    named = {split: path for path in _subfolders(root) if (split := split_named(path.name))}
    return named if any(map(_subfolders, named.values())) else {}


def _class_name(folder: Path) -> str:
    return unicodedata.normalize("NFC", folder.name)  # macOS stores accents decomposed


def class_files(root: Path, split: str) -> tuple[list[tuple[Path, str]], list[str], bool]:
    """One split's (path, class name) pairs, the classes of all splits, and whether it is unsplit."""
    splits = split_folders(root)
    chosen = choose_split(splits, split, root)
    folder = splits[chosen] if chosen else root
    stray = [path for path in folder.iterdir() if not is_hidden(path) and is_image(path)]
    if stray or not _subfolders(folder):
        found = f"{min(stray).name} lies outside any" if stray else "it has none"
        raise CapsxError(f"{folder} must hold a folder of images for each class, and {found}.")
    files = []
    for class_folder in _subfolders(folder):
        images = images_under(class_folder)
        if not images:
            raise CapsxError(f"The class folder {class_folder} has no images. Fill or remove it.")
        files += [(path, _class_name(class_folder)) for path in images]
    every = (sub for part in splits.values() or [root] for sub in _subfolders(part))
    return files, ordered_classes(map(_class_name, every)), len(splits) < 2


def read_folder(root: Path, split: str, masks: Path | None) -> ImageFiles:
    files, classes, unsplit = class_files(root, split)
    training = files if unsplit else class_files(root, _shaping_split(root, split))[0]
    shape = usual_shape([path for path, _ in training])
    data = ImageFiles(files, classes, shape, _find_masks(root, [path for path, _ in files], masks))
    data.unsplit = unsplit
    return data


def _shaping_split(root: Path, split: str) -> str:
    """All splits take their size and colour from the training images."""
    return "train" if "train" in split_folders(root) else split


def _find_masks(root: Path, images: list[Path], given: Path | None) -> list[list[Path]] | None:
    """Masks mirror the images' paths, with any suffix, in `given` or in a `masks` folder nearby."""
    top = root / images[0].relative_to(root).parts[0]
    places = [(given, root), (given, top)] if given else [(root / MASKS, root), (top / MASKS, top)]
    if not given:
        absolute = root.absolute()
        beside = (f"{absolute.name}_{MASKS}", f"{absolute.name}-{MASKS}")
        places += [(absolute.parent / name, root) for name in beside]
        if absolute.name.lower() == "images":
            places.append((absolute.parent / MASKS, root))
    missing = None
    for folder, mirrored in places:
        if (
            not folder.is_dir()
            or not (given or _subfolders(folder))
            or not images[-1].is_relative_to(mirrored)
        ):
            continue
        known = {path.relative_to(folder).with_suffix(""): path for path in images_under(folder)}
        wanted = [path.relative_to(mirrored).with_suffix("") for path in images]
        absent = [image for image, key in zip(images, wanted, strict=True) if key not in known]
        if not absent:
            return [[known[key]] for key in wanted]
        if given or len(absent) < len(images):
            missing = f"{absent[0]} has no mask in {folder}, which must mirror the images' folders."
        elif mirrored == root and folder.parent == root and not split_folders(root):
            missing = (
                f"{folder} is taken for masks, but matches no image. If it is a class, rename it."
            )
    if missing or given:
        raise CapsxError(missing or f"There is no folder of masks at {given}.")
    return None
