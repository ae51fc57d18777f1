"""Tables that lie beside a folder's images, and whether they or the folders give the labels."""

import os
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.layout import NoClassFolders
from capsx.data.folders.reading import labels_by_folders
from capsx.data.folders.tree import Folder, names_a_person
from capsx.data.listing import headings
from capsx.data.listing.columns import find_path_column
from capsx.data.listing.finder import ImageFinder
from capsx.data.listing.labels import flag, is_flags
from capsx.data.listing.patients import find_group_column
from capsx.data.listing.renamed import under_renamed_folder
from capsx.data.listing.table import ListingColumn, ListingTable, read_pages, read_table
from capsx.data.splits.groups import is_blank
from capsx.data.splits.names import split_mentioned, split_named
from capsx.drawing.words import listed

_SUFFIXES = {".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
_SUFFIXES |= {"", ".dat", ".data", ".lst", ".list", ".tab", ".labels"}
#: More in one folder are each an image's own annotations, and no listings.
_MOST_TABLES = 30
_NO_LISTING = re.compile(r"(?i)submission|readme|licen[cs]e")
#: Headings of the tables that capsx writes, whose labels were taken from the data.
_RESULTS = {"predicted", "differs_in"}
_PERSONAL = {"sex", "gender"}
_PART = re.compile(
    r"(?i)(?<![a-z])(?:part|batch|set|subset|vol(?:ume)?|dis[ck])(?:[\s_-]*\d+|[\s_-][a-z])$"
)


@dataclass(eq=False)
class TableBeside:
    """A table that names some of a folder's images."""

    table: ListingTable
    #: The folder in which its images are looked for.
    images: Path
    #: The row of each image that was found.
    rows: dict[str, int]
    #: Its columns other than that of the images.
    columns: list[ListingColumn]

    @property
    def file(self) -> Path:
        return self.table.file

    def labellings(self) -> list[list[str]]:
        """Each row's label, for each way in which the table clearly gives labels."""
        headed = [c for c in self.columns if headings.is_label(c.heading or "")]
        if headed or (len(self.columns) == 1 and self.columns[0].heading is None):
            cells = [column.cells for column in headed or self.columns]
            return [list(labels) for labels in cells if not all(map(split_named, set(labels)))]
        flags = [column.cells for column in self.columns if is_flags(column)]
        marks = [
            [n for n, cell in enumerate(row) if flag(cell)] for row in zip(*flags, strict=True)
        ]
        is_one_hot = len(flags) > 1 and all(len(marked) < 2 for marked in marks)
        return [list(map(str, marks))] if is_one_hot and 2 * len(flags) > len(self.columns) else []

    @property
    def names_series(self) -> bool:
        return any(map(os.path.isdir, islice(self.rows, 1)))

    @property
    def may_hold_labels(self) -> bool:
        """Whether any column is more than an id, or a detail such as the age or the width."""
        titles = [column.heading or "?" for column in self.columns]
        return not all(
            headings.is_detail(title) or headings.is_identifier(title) or title.lower() in _PERSONAL
            for title in titles
        )

    def groups(self, paths: Sequence[str]) -> list[str] | None:
        """Each image's patient, if the table names one for all of them."""
        rows = [self.rows.get(os.path.normpath(path)) for path in paths]
        free = [c for c in self.columns if not headings.is_label(c.heading or "")]
        try:
            column = find_group_column(self.table, free, True)
        except CapsxError:
            return None
        groups = [column.cells[row] if column and row is not None else "" for row in rows]
        return None if any(map(is_blank, groups)) or len(set(groups)) < 2 else groups


def tables_beside(tree: Folder, images: str | Path | None = None) -> list[TableBeside]:
    """`images` is the folder of the images, if the user named one."""
    series = any(image.is_dir() for image in islice(tree.images(), 1))
    finder_in = cache(lambda folder: ImageFinder(folder, images, series))
    found: list[TableBeside] = []
    for folder, file in _candidates(tree):
        with suppress(CapsxError, OSError), warnings.catch_warnings(action="ignore"):
            finder = finder_in(folder.path if any(folder.images()) else tree.path)
            for table in _tables_in(file, finder):
                found += filter(None, [_beside(table, finder)])
    return found


def _tables_in(file: Path, finder: ImageFinder) -> list[ListingTable]:
    """Its one table or, of a workbook in which several sheets name images, each of those."""
    with suppress(CapsxError):
        return [read_table(file, finder)]
    tables = []
    for sheet in filter(None, (page.sheet for page in read_pages(file))):
        with suppress(CapsxError):
            tables.append(read_table(file, finder, sheet))
    return tables


def _beside(table: ListingTable, finder: ImageFinder) -> TableBeside | None:
    try:
        column = find_path_column(table, table.columns, finder)
    except CapsxError:
        return None
    others = [other for other in table.columns if other is not column]
    moved = under_renamed_folder(column.cells, finder)
    known = [row for row, cell in enumerate(column.cells) if cell and finder.knows(cell)]
    if not (known or moved) or any(other.heading in _RESULTS for other in others):
        return None
    rows = {moved[cell]: row for row, cell in enumerate(column.cells) if cell in moved}
    for row in known:
        with suppress(CapsxError):  # a name that several files have
            rows[finder.find(column.cells[row], split_mentioned(table.file.stem))] = row
    return TableBeside(table, Path(finder.root), rows, others)


def _candidates(folder: Folder, depth: int = 2) -> Iterator[tuple[Folder, Path]]:
    files = [file for file in folder.others if file.suffix.lower() in _SUFFIXES]
    counts = Counter(file.suffix for file in files)
    for file in files:
        if counts[file.suffix] <= _MOST_TABLES and not _NO_LISTING.search(file.name):
            yield folder, file
    inner = folder.subfolders
    if len(inner) > _MOST_TABLES:  # classes or patients
        inner = [each for each in inner if not any(each.images())]
    for each in inner if depth else ():
        yield from _candidates(each, depth - (len(inner) > 1))


def labelling_tables(root: Path, tables: list[TableBeside]) -> list[TableBeside]:
    """Those from which the labels are to be read; none if the folders give them."""
    labelled = [table for table in tables if table.labellings()]
    if not tables:
        return []
    try:
        folder_of = labels_by_folders(root, tables[0].names_series)
    except NoClassFolders:
        return labelled or tables
    except CapsxError:
        return labelled
    names = set(folder_of.values())
    are_parts = all(map(_PART.search, names))
    if are_parts or len(names) == 1 or all(map(names_a_person, names)):
        # Such names say little, so that a table outweighs them.
        others = [table for table in tables if not _repeats_folders(table, folder_of)]
        if labelled:
            return [table for table in labelled if table in others]
        doubted = [table for table in others if are_parts or table.may_hold_labels]
    elif any(_agrees(table, folder_of) for table in labelled if _covers(table, labelled)):
        doubted = []
    else:
        doubted = [table for table in labelled if not _agrees(table, folder_of)]
    if doubted:
        raise CapsxError(
            f"{doubted[0].file} does not label the images as the folders "
            f"{listed(sorted(names), 5)} do. Give its path to take the labels from it, or write "
            "listing=false if the folders are the classes."
        )
    return []


def _covers(table: TableBeside, tables: list[TableBeside]) -> bool:
    return all(other.rows.keys() <= table.rows.keys() for other in tables)


def only_describe(root: Path, files: Collection[Path], tables: list[TableBeside]) -> bool:
    """Whether these files, such as train.csv, give no labels and lie beside class folders."""
    if any(t.labellings() or t.may_hold_labels for t in tables if t.file in files):
        return False
    try:
        names = set(labels_by_folders(root).values())
    except CapsxError:
        return False
    return len(names) > 1 and not all(map(_PART.search, names))


def _pairs(
    table: TableBeside, cells: list[str], folder_of: Mapping[str, str]
) -> set[tuple[str, str]]:
    """Each label with each folder in which it occurs."""
    return {
        (cells[row].casefold(), folder_of[path].casefold())
        for path, row in table.rows.items()
        if path in folder_of and cells[row]
    }


def _agrees(table: TableBeside, folder_of: Mapping[str, str]) -> bool:
    """Whether each label lies in one folder. It may be the class's number, or a finer class."""
    folders = {name.casefold() for name in folder_of.values()}
    for labels in table.labellings():
        pairs = _pairs(table, labels, folder_of)
        is_misplaced = any(
            label in folders and label != name and not label.isdecimal() for label, name in pairs
        )
        if len(dict(pairs)) == len(pairs) and not is_misplaced:
            return True
    return False


def _repeats_folders(table: TableBeside, folder_of: Mapping[str, str]) -> bool:
    """Whether its labels are the folders' own names, or one label for a lone folder."""
    for labels in table.labellings():
        pairs = _pairs(table, labels, folder_of)
        if len(pairs) == 1 or all(label == name for label, name in pairs):
            return True
    return False


def by_split(tables: list[TableBeside], root: Path) -> dict[str, TableBeside]:
    """Several tables, each of which must be named for a split or lie in one's folder."""
    found = {}
    for table in tables:
        names = reversed(table.file.relative_to(root).with_suffix("").parts)
        split = next(filter(None, map(split_mentioned, names)), None)
        if split is None or split in found:
            files = listed(dict.fromkeys(str(each.file.relative_to(root)) for each in tables), 8)
            raise CapsxError(
                f"Several tables in {root} name its images: {files}. Give the path of the one "
                "that has the labels."
            )
        found[split] = table
    return found
