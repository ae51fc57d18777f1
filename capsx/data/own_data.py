"""A user's own data, by path."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Literal

from capsx.core.axes import input_noun
from capsx.core.dataset import Dataset, drop_labels
from capsx.core.errors import CapsxError
from capsx.core.tasks.task import Task
from capsx.data.arrays.reading import read_npz
from capsx.data.class_names import StatedClasses, as_class_names
from capsx.data.file_dataset import FileDataset
from capsx.data.folders.own_outputs import is_signed_figure
from capsx.data.folders.patients import dicom_patients, groups_by_pattern, people_in_folders
from capsx.data.folders.reading import read_folder
from capsx.data.folders.tables import (
    TableBeside,
    by_split,
    labelling_tables,
    only_describe,
    tables_beside,
)
from capsx.data.folders.unlabelled import read_unlabelled
from capsx.data.labels.marks import Blank, MinusOne, MultilabelOptions
from capsx.data.labels.tasks import set_task, takes_grades, takes_several_labels
from capsx.data.listing import ListingOptions, is_listing, listings_per_split, read_listing
from capsx.data.listing.finder import ImageFinder
from capsx.data.signals.files import holds_signals
from capsx.data.signals.options import SIGNALS_ONLY, SignalOptions
from capsx.data.signals.reading import read_signals
from capsx.data.splits.names import choose_split, split_named, split_notes
from capsx.data.volumes.series_folders import list_scans

_FOLDERS_ARE_GROUPS = (
    "Folders are taken for patients, which no split divides; group_column=false says otherwise."
)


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
    classes: str | int | Sequence[str] | None = None,
    channels: str | None = None,
    splits: bool = True,
    train_folder: str | int | None = None,
    validation_folder: str | int | None = None,
    test_folder: str | int | None = None,
    group_column: str | int | bool | None = None,
    group_pattern: str | None = None,
    stretch_masks: bool = False,
    zero_row: str | int | None = None,
    sheet: str | int | None = None,
    listing: bool = True,
    labelled: bool = True,
    spatial_axes: Literal[1, 2, 3] | None = None,
    window: int | None = None,
    hop: int | None = None,
    sample_rate: float | None = None,
    resample: float | None = None,
    length: int | None = None,
    variable: str | Sequence[str] | None = None,
    columns: str | int | Sequence[str] | None = None,
    time_column: str | int | bool | None = None,
    decimal: Literal["comma", "point"] | None = None,
    missing: Literal["interpolate", "zero"] | None = None,
    labels_from: Literal["folders", "names"] | None = None,
    label_pattern: str | None = None,
    split_by_time: bool = False,
    task: Task | str | None = None,
    blank: Blank | None = None,
    minus_one: MinusOne | None = None,
    separator: str | None = None,
) -> Dataset:
    """A folder per class, a `.npz`, a listing, a file of signals, or a folder of such files."""
    name = path.resolve().name if path.is_dir() else path.stem
    wanted = None if classes is None else as_class_names(classes)
    if group_pattern is not None and group_column not in (None, False):
        raise CapsxError("group_pattern= is not for use beside group_column=.")
    if wanted and not labelled:
        raise CapsxError("classes= is for labelled data. With no labels, they are the model's.")
    multilabel = _multilabel_options(task, MultilabelOptions(blank, minus_one, separator), labelled)
    if multilabel and zero_row is not None:
        raise CapsxError("zero_row= is not for task=multilabel, where a row may mark no class.")
    has_no_groups = group_column is False  # which may be said of any kind of data
    options = ListingOptions(
        *(path_column, label_column, split_column, mask_column, images, literal_labels),
        group_column=None if has_no_groups else group_column,
        zero_row=zero_row,
        sheet=sheet,
    )
    says_listing = options != ListingOptions()
    options = dataclasses.replace(
        options,
        classes=wanted,
        labelled=labelled,
        series=spatial_axes == 3,
        multilabel=multilabel,
        graded=takes_grades(task),
    )
    if isinstance(place := _mask_place(masks), Path):
        if mask_column not in (None, False):
            raise CapsxError("masks= is not for use beside mask_column=.")
        options = dataclasses.replace(options, mask_column=False, masks=place)
    if has_no_groups or group_pattern is not None:
        options = dataclasses.replace(options, group_column=False)
    named = {"train": train_folder, "validation": validation_folder, "test": test_folder}
    chosen = {part: str(folder) for part, folder in named.items() if folder is not None}
    says_folders = bool(chosen) or not splits or not listing

    per_split = _archives_per_split(path) if path.is_dir() else {}
    is_npz = bool(per_split) or path.suffix.lower() == ".npz"
    signals = SignalOptions(
        *(window, hop, sample_rate, resample, length, variable, columns, time_column, decimal),
        *(missing, labels_from, label_pattern, split_by_time, channels, label_column),
        *(split_column, group_column, group_pattern, wanted, labelled, multilabel),
    )
    if spatial_axes in (2, 3):
        signals.refuse(SIGNALS_ONLY, f"{input_noun(spatial_axes)}s, but for signals")
    elif set(signals.given()) & set(SIGNALS_ONLY):
        spatial_axes = 1
    for_images = (path_column, mask_column, images, zero_row, sheet, masks or None)
    says_images = any(each is not None for each in for_images) or (
        literal_labels or stretch_masks or says_folders
    )
    if not is_npz and spatial_axes == 1 and says_images:
        raise CapsxError(f"Those options are for images, and {path} is opened as signals.")
    if not (is_npz or says_images or spatial_axes in (2, 3)):
        with _naming_unread_files(path):
            if spatial_axes == 1 or holds_signals(path):
                found = read_signals(path, split, signals)
                found.name = name
                set_task(found, task, wanted)
                return found
    if says_folders and (is_npz or not path.is_dir()):
        raise CapsxError(
            f"splits=, listing= and the folders of splits are for class folders, unlike {path}."
        )
    if says_listing and (is_npz or says_folders):
        raise _not_a_listing(path)
    if channels and not is_npz:
        raise CapsxError("channels= is for a .npz.")
    if is_npz and (stretch_masks or group_pattern is not None):
        raise CapsxError(
            "stretch_masks= and group_pattern= are for image files, unlike a .npz, which may have "
            "arrays of masks and groups."
        )

    data: Dataset
    with _naming_unread_files(path):
        if is_npz:
            if masks:
                raise CapsxError("masks= is for image files. A .npz may have an array of masks.")
            file = per_split[choose_split(per_split, split, path) or split] if per_split else path
            data = read_npz(
                file,
                split,
                classes=wanted,
                channels=channels,
                per_split=per_split,
                labelled=labelled,
                spatial_axes=spatial_axes,
                signals=signals,
            )
            if masks is False:
                data.mask_levels = None
        elif path.is_dir() and not labelled and not says_listing:
            data = read_unlabelled(list_scans(path, options.series), split, place, splits, chosen)
        elif path.is_dir():
            reading = _FolderOptions(place, splits, chosen, says_folders, says_listing)
            data = _read_directory(path, split, options, reading)
        elif says_listing or is_listing(path):
            data = read_listing(path, split, options)
        else:
            raise CapsxError(f"{path} is no data set. Give a folder per class, a .npz or a .csv.")

    if spatial_axes and data.preprocessing.num_axes != spatial_axes:
        raise CapsxError(
            f"{path} holds {input_noun(data.preprocessing.num_axes)}s, unlike spatial_axes="
            f"{spatial_axes}."
        )
    if not labelled:
        drop_labels(data)
    if has_no_groups:
        data.groups = None
    if isinstance(data, FileDataset):
        data.stretches_masks, data.size_is_fitted = stretch_masks, True
        data.passed_over = [file for file in data.passed_over if not is_signed_figure(Path(file))]
        if wanted:
            data.classes = StatedClasses(data.classes)
        root = (path if path.is_dir() else path.parent).absolute()
        if images is not None:
            root = Path(ImageFinder(root, images).root)
        if group_pattern is not None:
            data.groups = groups_by_pattern(data.paths, root, group_pattern)
        elif data.groups is None and not has_no_groups:
            data.groups = _patients(data, root)
    data.name, data.unsplit = name, data.unsplit and len(per_split) < 2
    set_task(data, task, wanted)
    return data


def _multilabel_options(
    task: Task | str | None, given: MultilabelOptions, labelled: bool
) -> MultilabelOptions | None:
    if takes_several_labels(task):
        return given if labelled else None
    if given != MultilabelOptions():
        raise CapsxError("blank=, minus_one= and separator= are for use with task=multilabel.")
    return None


@contextlib.contextmanager
def _naming_unread_files(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise CapsxError(f"Cannot read {error.filename or path}: {error.strerror}.") from error


def is_data_file(path: Path) -> bool:
    """Whether it is a listing or an archive, and so no image."""
    path = path.expanduser()
    return not path.is_dir() and (path.suffix.lower() in (".npz", ".ts") or is_listing(path))


@dataclasses.dataclass(frozen=True)
class _FolderOptions:
    masks: Path | bool
    splits: bool
    split_folders: Mapping[str, str]
    #: Whether the options show that the folders give the labels, or that a listing does.
    says_folders: bool
    says_listing: bool


def _read_directory(
    path: Path, split: str, options: ListingOptions, given: _FolderOptions
) -> FileDataset:
    """By its class folders, or by the listings in it."""
    tree = list_scans(path, options.series)
    tables = tables_beside(tree, options.images)
    labelling: list[TableBeside] = []
    if not given.says_folders:
        files = listings_per_split(path)
        if files and (given.says_listing or not only_describe(path, files.values(), tables)):
            return read_listing(path, split, options)
        if given.says_listing:
            labelling = [table for table in tables if table.labellings()] or tables
            if not labelling:
                raise _not_a_listing(path)
        elif options.multilabel and any(table.may_hold_labels for table in tables):
            labelling = [table for table in tables if table.may_hold_labels]  # as no folder can
        else:
            labelling = labelling_tables(path, tables)
    if labelling:
        return _read_tables(path, labelling, split, options)

    wanted = as_class_names(options.classes) if options.classes else []
    data, sources = read_folder(tree, split, given.masks, given.splits, given.split_folders, wanted)
    if tables:
        data.notes = [*data.notes, f"The folders give the labels, and not {tables[0].file.name}."]
    if options.group_column is not False:
        listed = next(filter(None, (table.groups(data.paths) for table in tables)), None)
        data.groups = listed or _patients(data, path.absolute())
        if data.groups is None and sources:
            data.groups = sources
            data.notes = [*data.notes, _FOLDERS_ARE_GROUPS]
    return data


def _mask_place(masks: str | Path | bool | None) -> Path | bool:
    """The folder of masks, or whether to look for them."""
    if masks and not isinstance(masks, bool):
        return Path(str(masks)).expanduser()
    return masks is not False


def _read_tables(
    root: Path, tables: list[TableBeside], split: str, options: ListingOptions
) -> FileDataset:
    per_split = by_split(tables, root) if tables[1:] else {}
    table = per_split[choose_split(per_split, split, root) or split] if per_split else tables[0]
    if table.images != Path(os.path.abspath(table.file.parent)):
        options = dataclasses.replace(options, images=table.images)
    try:
        data = read_listing(table.file, split, options)
    except CapsxError as error:
        raise CapsxError(
            f"{error} That table lies beside the images. Give the listing's path if you mean "
            "another, or write listing=false if the folders are the classes."
        ) from error
    if per_split and data.unsplit:
        data.unsplit = False
        data.split_sizes = {part: len(each.table.lines) for part, each in per_split.items()}
        notes = [note for note in data.notes if note not in split_notes((), split)]
        data.notes = notes + split_notes(per_split, split)
    return data


def _patients(data: FileDataset, root: Path) -> list[str] | None:
    if patients := dicom_patients(data.paths):
        return patients
    labels = [data.label_name(index) or "" for index in range(len(data))]
    if people := people_in_folders(data.paths, labels, root):
        data.notes = [*data.notes, _FOLDERS_ARE_GROUPS]
    return people


def _not_a_listing(path: Path) -> CapsxError:
    return CapsxError(f"Those options are for a listing, unlike {path}. Give the listing's path.")


def _archives_per_split(folder: Path) -> dict[str, Path]:
    files = (path for path in sorted(folder.iterdir()) if path.suffix.lower() == ".npz")
    by_name = {split_named(path.stem): path for path in files}
    return {split: path for split, path in by_name.items() if split}
