"""One listing's rows, as images with their labels, splits and masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from capsx.core.errors import CapsxError
from capsx.data.class_names import as_class_names
from capsx.data.labels.marks import LabelSet, MultilabelOptions
from capsx.data.listing.class_masks import Shown
from capsx.data.listing.columns import (
    find_mask_column,
    find_path_column,
    find_split_column,
    read_splits,
)
from capsx.data.listing.cub import is_cub, read_cub
from capsx.data.listing.finder import ImageFinder
from capsx.data.listing.headings import is_identifier
from capsx.data.listing.labels import (
    chosen_label_columns,
    find_label_columns,
    one_hot_classes,
    read_labels,
    read_one_hot,
)
from capsx.data.listing.multilabel import find_multilabel_columns, holds_marks, read_label_sets
from capsx.data.listing.patients import find_group_column
from capsx.data.listing.renamed import under_renamed_folder
from capsx.data.listing.table import ListingColumn, ListingTable, read_table
from capsx.data.splits.groups import is_blank
from capsx.data.splits.names import split_named
from capsx.drawing.words import listed


@dataclass(frozen=True)
class ListingOptions:
    """What the user says of a listing. A column is a heading or a position; False means none."""

    path_column: str | int | None = None
    label_column: str | int | None = None
    split_column: str | int | None = None
    mask_column: str | int | None = None
    images: str | Path | None = None
    literal_labels: bool = False
    group_column: str | int | None = None
    #: The classes to keep, in their order.
    classes: str | Sequence[str] | None = None
    #: The class that a row of zeros in one-hot columns stands for.
    zero_row: str | int | None = None
    #: A workbook's sheet, by its name or its position.
    sheet: str | int | None = None
    #: With False no column is read as the labels, and every row's is empty.
    labelled: bool = True
    #: A folder of masks, in place of a column.
    masks: Path | None = None
    #: A row may name a folder of DICOM slices, as one volume.
    series: bool = False
    #: Given if an image may have several classes.
    multilabel: MultilabelOptions | None = None
    #: The classes are grades, of which "none" is the lowest and no missing value.
    graded: bool = False

    @property
    def class_names(self) -> list[str]:
        return [] if self.classes is None else as_class_names(self.classes)

    @property
    def zero_row_name(self) -> str | None:
        if isinstance(self.zero_row, bool) or self.zero_row == "":
            raise CapsxError(f"zero_row= takes the name of a class, got {self.zero_row!r}.")
        return None if self.zero_row is None else str(self.zero_row)


class ListedImage(NamedTuple):
    #: The listing and line, for messages.
    place: str
    path: str
    label: str
    split: str | None
    mask: str | None
    group: str | None = None
    #: In place of `label`, if it may have several classes.
    label_set: LabelSet | None = None
    #: Its masks from all its rows, if it may have several classes.
    shown: Shown | None = None


class Listing(NamedTuple):
    entries: list[ListedImage]
    #: The headings of one-hot columns, in their order; empty for a column of labels.
    one_hot_classes: list[str]
    #: Which columns were taken.
    note: str


class _Roles(NamedTuple):
    path: ListingColumn
    labels: list[ListingColumn]
    split: ListingColumn | None
    mask: ListingColumn | None
    group: ListingColumn | None
    unused: list[ListingColumn]


def read_entries(
    file: Path, options: ListingOptions, finder: ImageFinder, file_split: str | None = None
) -> Listing:
    """`file_split` is the split that the file is named for, which may tell images apart."""
    if is_cub(file):
        table = read_cub(file.parent)
    else:
        table = read_table(file, finder, options.sheet, options.labelled)
    roles = _roles(table, options, finder, is_one_split=file_split is not None)
    notes = [_note(file, roles, options), *table.notes]
    has_one_label = bool(roles.labels) and not options.multilabel
    one_hot = one_hot_classes(roles.labels, options.zero_row_name) if has_one_label else []
    sets = None
    if options.multilabel:
        names, literal = options.class_names, options.literal_labels
        sets = read_label_sets(table, roles.labels, options.multilabel, names, notes, literal)
    if not has_one_label:
        labels = [""] * len(table.lines)
    elif one_hot:
        labels = read_one_hot(table, roles.labels, options.zero_row_name)
    else:
        names = [*options.class_names, *(("none", "None", "NONE") if options.graded else ())]
        labels = read_labels(table, roles.labels[0], options.literal_labels, names)
    splits = read_splits(table, roles.split, bool(options.split_column)) if roles.split else None
    is_one_class = sets is None and len(set(labels)) == 1
    moved = {}
    for column in filter(None, (roles.path, roles.mask)):
        try:
            moved[column] = under_renamed_folder(
                column.cells, finder, column is roles.mask, is_one_class=is_one_class
            )
        except CapsxError as error:
            raise CapsxError(f"{file}: {error}") from None
        if moved[column]:
            written, found = next(iter(moved[column].items()))
            notes.append(f"A top folder has been renamed: {written} is taken to be {found}.")

    def find(column: ListingColumn, row: int, split: str | None) -> str:
        is_mask = column is roles.mask
        if not column.cells[row]:
            role = "mask" if is_mask else "path"
            raise CapsxError(f"{table.at(row)}: the {role} is empty. Fill it or remove the row.")
        if column.cells[row] in moved[column]:
            return moved[column][column.cells[row]]
        try:
            return finder.find(column.cells[row], split or file_split, is_mask)
        except CapsxError as error:
            raise CapsxError(f"{table.at(row)}: {error}") from None

    entries = []
    for row, label in enumerate(labels):
        split = splits[row] if splits else None
        path = find(roles.path, row, split)
        mask = find(roles.mask, row, split) if roles.mask else None
        if mask == path:
            raise CapsxError(f"{table.at(row)}: {path} is both the image and its mask.")
        group = roles.group.cells[row] if roles.group else None
        if group is not None and is_blank(group):
            raise CapsxError(
                f"{table.at(row)}: the group is empty or unknown in {roles.group}. Fill it or "
                "remove the row, or write group_column=false if the images are independent."
            )
        label_set = sets[row] if sets else None
        entries.append(ListedImage(table.at(row), path, label, split, mask, group, label_set))
    return Listing(entries, one_hot, " ".join(notes))


def _roles(
    table: ListingTable, options: ListingOptions, finder: ImageFinder, is_one_split: bool
) -> _Roles:
    """The columns that the user chose, and then the other roles among the columns left."""
    choices = (options.path_column, options.split_column, options.mask_column, options.group_column)
    path, split, mask, group = (
        None if choice is None or choice is False else table.column(choice) for choice in choices
    )
    choice = options.label_column
    labels = [] if choice is None or not options.labelled else chosen_label_columns(table, choice)

    def free() -> list[ListingColumn]:
        taken = (path, split, mask, group, *labels)
        return [column for column in table.columns if column not in taken]

    if options.multilabel and not labels and options.class_names:
        # A class may be called "mask" or "train".
        named = [column for column in free() if column.heading in options.class_names]
        labels = named if len(named) == len(options.class_names) else []
    if options.mask_column is None:
        mask = find_mask_column(table, free())
    path = path or find_path_column(table, free(), finder)
    if options.split_column is None:
        split = find_split_column(table, free(), needs_label=options.labelled and not labels)
        if options.multilabel and not labels and split and _may_be_a_class(split):
            raise CapsxError(
                f"Cannot tell whether {split} of {table.file} is a class. If it is, write "
                f"split_column=false, and else split_column={split.heading}."
            )
    if options.multilabel and not labels:
        labels = find_multilabel_columns(table, free(), options.class_names)
    elif options.labelled and not labels:
        labels = find_label_columns(table, free(), options.class_names, options.zero_row_name)
    if options.group_column is None:
        # A class that is not chosen may be called "nodule" or "person".
        others = [c for c in free() if not (options.multilabel and _is_class_like(c))]
        group = find_group_column(table, others, is_one_split)
    return _Roles(path, labels, split, mask, group, free())


def _may_be_a_class(split: ListingColumn) -> bool:
    return bool(split_named(split.heading or "")) and holds_marks(split)


def _is_class_like(column: ListingColumn) -> bool:
    return (
        holds_marks(column)
        and len(set(column.cells)) <= 4
        and not is_identifier(column.heading or "")
    )


def _note(file: Path, roles: _Roles, options: ListingOptions) -> str:
    labels = str(roles.labels[0]) if roles.labels else None
    if len(roles.labels) > 1:
        kind = "columns" if options.multilabel else "one-hot columns"
        labels = f"the {len(roles.labels)} {kind} {labels} to {roles.labels[-1]}"
    taken = {"images": roles.path, "labels": labels, "splits": roles.split, "masks": roles.mask}
    taken["groups"] = roles.group
    sources = ", ".join(f"{role} from {column}" for role, column in taken.items() if column)
    note = f"{file.name} gives {sources}."
    if options.multilabel and roles.unused:
        note += f" These columns are not used: {listed(map(str, roles.unused), 10)}."
    return note
