"""A user's own data, by path."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.arrays.reading import read_npz
from capsx.data.file_values import even_sample
from capsx.data.folders.reading import read_folder
from capsx.data.formats import dicom
from capsx.data.formats.kinds import reader_for
from capsx.data.image_dataset import ImageFiles
from capsx.data.listing import ListingOptions, listings_per_split, read_listing
from capsx.data.splits.groups import group_name, is_blank
from capsx.data.splits.names import choose_split, split_named

_TABLES = (".csv", ".tsv", ".txt")
_GLANCE = 8


def open_path(
    path: Path,
    split: str,
    masks: str | Path | bool | None = None,
    path_column: str | int | None = None,
    label_column: str | int | None = None,
    split_column: str | int | bool | None = None,
    mask_column: str | int | bool | None = None,
    images: str | Path | None = None,
    literal_labels: bool = False,
    classes: str | Sequence[str] | None = None,
    channels: str | None = None,
    splits: bool = True,
    train_folder: str | int | None = None,
    validation_folder: str | int | None = None,
    test_folder: str | int | None = None,
    group_column: str | int | bool | None = None,
    group_pattern: str | None = None,
    stretch_masks: bool = False,
) -> Dataset:
    """A folder per class, a `.npz`, a CSV, or a folder that has one such file per split."""
    name = path.resolve().name if path.is_dir() else path.stem
    per_split = _files_per_split(path) if path.is_dir() else {}
    if per_split:
        path = per_split[choose_split(per_split, split, path) or split]
    is_listed = path.is_dir() and bool(listings_per_split(path))
    has_class_folders = path.is_dir() and not is_listed
    is_npz = path.suffix.lower() == ".npz"
    if masks and not has_class_folders:
        raise CapsxError("masks= is for folders. A CSV has a mask column, a .npz a masks array.")
    if (classes is not None or channels) and not is_npz:
        raise CapsxError("classes= and channels= are for a .npz.")
    if stretch_masks and is_npz:
        raise CapsxError("stretch_masks= is for mask files, unlike the arrays of a .npz.")
    columns = (path_column, label_column, split_column, mask_column)
    has_no_groups = group_column is False  # which may be said of any kind of data
    group_column = None if has_no_groups else group_column
    listing = ListingOptions(*columns, images, literal_labels, group_column)
    if listing != ListingOptions() and not is_listed and path.suffix.lower() not in _TABLES:
        raise CapsxError(
            f"Those options are for a listing, unlike {path}. Give the listing's path."
        )
    if (train_folder or validation_folder or test_folder or not splits) and not has_class_folders:
        raise CapsxError(f"splits= and the folders of splits are for class folders, unlike {path}.")
    if group_pattern is not None and (group_column is not None or is_npz):
        raise CapsxError(
            "group_pattern= reads the names of image files. It is not for a .npz, which may have "
            "a groups array, nor for use beside group_column=."
        )
    if has_no_groups or group_pattern is not None:
        listing = dataclasses.replace(listing, group_column=False)
    data: Dataset
    try:
        if has_class_folders:
            named = {"train": train_folder, "validation": validation_folder, "test": test_folder}
            chosen = {part: str(folder) for part, folder in named.items() if folder is not None}
            is_place = masks and not isinstance(masks, bool)
            place = Path(str(masks)).expanduser() if is_place else masks is not False
            data = read_folder(path, split, place, splits, chosen)
        elif is_npz:
            data = read_npz(path, split, classes=classes, channels=channels, per_split=per_split)
        elif is_listed or path.suffix.lower() in _TABLES:
            data = read_listing(path, split, listing)
        else:
            raise CapsxError(f"{path} is no data set. Give a folder per class, a .npz or a .csv.")
    except OSError as error:
        raise CapsxError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    if isinstance(data, ImageFiles):
        data.stretches_masks, data.size_is_fitted = stretch_masks, True
    if group_pattern is not None:
        files = [data.path(index) or "" for index in range(len(data))]
        data.groups = _groups_from_names(files, group_pattern)
    elif has_no_groups:
        data.groups = None
    elif data.groups is None and isinstance(data, ImageFiles):
        data.groups = _dicom_patients(data.paths)
    data.name, data.unsplit = name, data.unsplit and len(per_split) < 2
    return data


def is_data_file(path: Path) -> bool:
    """Whether its name is that of a listing or an archive, and so of no image."""
    return path.suffix.lower() in (".npz", *_TABLES) and not path.expanduser().is_dir()


def _groups_from_names(paths: Sequence[str], pattern: str) -> list[str]:
    """What the pattern's first parentheses match in each file's name; or else the whole match."""
    try:
        compiled = re.compile(str(pattern))
    except re.error as error:
        raise CapsxError(f"group_pattern={pattern!r} is no regular expression: {error}.") from error
    groups = []
    for path in paths:
        match = compiled.search(Path(path).name)
        group = match[1 if compiled.groups else 0] if match else None
        if group is None or is_blank(group):
            raise CapsxError(
                f"group_pattern={pattern!r} finds no group in the name of {path}. For names such "
                "as patient12_left.png, write ^[^_]+."
            )
        groups.append(group)
    return groups


def _dicom_patients(paths: Sequence[str]) -> list[str] | None:
    """Each file's PatientID. One that all files share is taken for an anonymiser's placeholder."""
    if not any(map(_patient_id, even_sample(paths, _GLANCE))):
        return None
    patients = [_patient_id(path) for path in paths]
    if len({group_name(patient) for patient in patients if patient}) < 2:
        return None
    if "" in patients:
        raise CapsxError(
            f"{paths[patients.index('')]} has no PatientID, unlike other files. Name the patients "
            "with group_pattern=, or write group_column=false if the images are independent."
        )
    return patients


def _patient_id(path: str) -> str:
    try:
        patient = dicom.patient_id(Path(path)) if reader_for(Path(path)) is dicom else ""
    except Exception:  # reading its image will say what is wrong
        return ""
    return "" if is_blank(patient) else patient


def _files_per_split(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".npz")
    by_split = {split_named(path.stem): path for path in files}
    return {split: path for split, path in by_split.items() if split}
