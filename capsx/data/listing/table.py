"""A listing's text or sheets as headings and columns."""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from capsx.core.errors import CapsxError, unknown_name
from capsx.data.listing import headings
from capsx.data.listing.finder import ImageFinder, is_image_name
from capsx.data.listing.legend import Row, table_length
from capsx.data.listing.text import read_text
from capsx.data.listing.workbook import is_workbook, read_sheets
from capsx.data.splits.names import split_named
from capsx.drawing.words import listed

MAX_COLUMNS = 2000
_SAMPLE_LINES = 200
_DELIMITERS = ",;\t|"


@dataclass(frozen=True, eq=False)
class ListingColumn:
    #: Counted from 1.
    position: int
    #: None in a listing that has no headings.
    heading: str | None
    cells: list[str]

    def __str__(self) -> str:
        return repr(self.heading) if self.heading else f"column {self.position}"


@dataclass(frozen=True)
class ListingTable:
    file: Path
    #: Where each row is, such as "line 3".
    lines: list[str]
    columns: list[ListingColumn]
    #: Which sheets were read, and what was left out.
    notes: tuple[str, ...] = ()

    def at(self, row: int) -> str:
        return f"{self.file}, {self.lines[row]}"

    def column(self, name: str | int) -> ListingColumn:
        """By its heading or, failing that, by its position."""
        name = str(name)
        headed = [column for column in self.columns if column.heading]
        found = (
            [column for column in headed if column.heading == name]
            or [c for c in headed if headings.folded(c.heading or "") == headings.folded(name)]
            or [column for column in self.columns if str(column.position) == name]
        )
        if not found:
            known = [column.heading or str(column.position) for column in self.columns]
            raise unknown_name(f"column of {self.file}", name, known)
        if len(found) > 1:
            raise self.question(f"is meant by {name!r}", found, "its position")
        return found[0]

    def question(self, role: str, candidates: list[ListingColumn], option: str) -> CapsxError:
        some = ", ".join(f"{column} (such as {column.cells[0]!r})" for column in candidates[:20])
        return CapsxError(
            f"Cannot tell which column of {self.file} {role}: {some}. Say which with {option}."
        )


class ListingPage(NamedTuple):
    """A text file, or one sheet of a workbook."""

    sheet: str | None
    #: Those that are not blank.
    rows: list[Row]

    def place(self, line: int) -> str:
        return f"line {line}" if self.sheet is None else f"sheet {self.sheet!r}, row {line}"


def read_pages(file: Path, sheet: str | int | None = None) -> list[ListingPage]:
    if is_workbook(file):
        sheets = read_sheets(file, sheet)
        return [ListingPage(name, _filled(enumerate(rows, 1))) for name, rows in sheets]
    if sheet is not None:
        raise CapsxError(f"sheet= is for a workbook, and {file} is text.")
    return [ListingPage(None, _split_into_cells(file))]


def read_table(
    file: Path, finder: ImageFinder, sheet: str | int | None = None, labelled: bool = True
) -> ListingTable:
    """Of a workbook, the one sheet that names images, or those that are named for splits."""
    pages = [page for page in read_pages(file, sheet) if page.rows] or [ListingPage(None, [])]
    if len(pages) > 1:
        pages = [page for page in pages if _first_image_row(page.rows, finder) is not None] or pages
    if len(pages) == 1:
        return _table_of(file, pages[0], finder, labelled)
    if all(split_named(page.sheet or "") for page in pages):
        tables = [_table_of(file, page, finder, labelled) for page in pages]
        if len({tuple(column.heading for column in table.columns) for table in tables}) == 1:
            return _joined(tables, [page.sheet or "" for page in pages])
    raise CapsxError(
        f"Cannot tell which sheet of {file} is the listing: "
        f"{listed([repr(page.sheet) for page in pages], 20, 'or')}. Say which with sheet=."
    )


def _joined(tables: list[ListingTable], sheets: list[str]) -> ListingTable:
    """One under another, with each row's sheet in a last column."""
    columns = [
        ListingColumn(alike[0].position, alike[0].heading, [c for one in alike for c in one.cells])
        for alike in zip(*(table.columns for table in tables), strict=True)
    ]
    names = [sheet for sheet, table in zip(sheets, tables, strict=True) for _ in table.lines]
    columns.append(ListingColumn(columns[-1].position + 1, "sheet name", names))
    lines = [line for table in tables for line in table.lines]
    notes = tuple(note for table in tables for note in table.notes)
    return ListingTable(tables[0].file, lines, columns, notes)


def _table_of(file: Path, page: ListingPage, finder: ImageFinder, labelled: bool) -> ListingTable:
    """The rows between any title and headings and any legend, without comments."""
    rows = [row for row in page.rows if not _is_comment(row[1], finder)]
    if labelled and rows and all(len(cells) == 1 for _, cells in rows):
        raise CapsxError(f"{file} has one column. It needs a column of paths and one of labels.")
    start = _first_image_row(rows, finder)
    heading_row = _heading_row(rows, start)
    titles = [] if heading_row is None else rows[heading_row][1]
    if heading_row is not None:
        start = heading_row + 1
    elif start is not None:
        # Rows above that are as wide are no title: they list images that are missing.
        width = len(rows[start][1])
        while start and len(rows[start - 1][1]) == width and all(rows[start - 1][1]):
            start -= 1
    # Files that were pasted together repeat their headings.
    body = [] if start is None else [row for row in rows[start:] if row[1] != titles]
    if not body:
        raise CapsxError(
            f"{file} lists no images. It needs a column of paths and one of labels. If it lists "
            "ids of images that are elsewhere, name their folder with images=."
        )
    notes = [] if page.sheet is None else [f"The sheet {page.sheet!r} is read."]
    length = table_length(body, finder)
    if length < len(body):
        line, cells = body[length]
        first = next(filter(None, cells))[:40]
        notes.append(f"From {page.place(line)} ({first!r}), the text is taken for notes.")
    body = body[:length]
    lines = [page.place(line) for line, _ in body]
    return ListingTable(file, lines, _columns(file, titles, body), tuple(notes))


def _split_into_cells(file: Path) -> list[Row]:
    """Cut at whichever delimiter best leaves an image's name in a cell of its own."""
    text = read_text(file)
    head = "\n".join(text.split("\n", _SAMPLE_LINES)[:_SAMPLE_LINES])
    merits = {mark: _merit(_read_rows(file, head, mark)) for mark in _DELIMITERS}
    delimiter = max(merits, key=merits.__getitem__)
    names, known_headings, even_rows = merits[delimiter]
    spaced_names, _, spaced_even_rows = _merit(_spaced_rows(head))
    if 2 * spaced_names > max(4 * names, even_rows) or (
        not names + known_headings and spaced_even_rows > 2 * even_rows
    ):
        return _spaced_rows(text)
    return _read_rows(file, text, delimiter)


def _merit(rows: list[Row]) -> tuple[int, int, int]:
    """How many divided rows name an image, have a known heading, and are of the usual width."""
    divided = [cells for _, cells in rows if len(cells) > 1]
    return (
        sum(any(map(is_image_name, cells)) for cells in divided),
        sum(any(map(headings.is_known, cells)) for cells in divided),
        max(Counter(map(len, divided)).values(), default=0),
    )


def _spaced_rows(text: str) -> list[Row]:
    lines = enumerate(text.split("\n"), 1)
    return [(number, _spaced_cells(line.strip())) for number, line in lines if line.strip()]


def _spaced_cells(line: str) -> list[str]:
    """A `path label` line. The path ends at its suffix, so both may have spaces in them."""
    words = line.split()
    last = next((i for i, word in enumerate(words) if is_image_name(word.strip('"'))), None)
    if last is None:
        return words
    if last == len(words) - 1:  # the label comes first
        return [cell.strip('"') for cell in line.split(maxsplit=1)]
    path, *rest = line.rsplit(maxsplit=len(words) - 1 - last)
    ends_with_split = len(rest) > 1 and split_named(rest[-1])
    label, split = (rest[:-1], rest[-1:]) if ends_with_split else (rest, [])
    if all(word[0].isalpha() and not is_image_name(word) for word in label):
        label = [" ".join(label)]
    return [path.strip('"'), *label, *split]


def _is_comment(cells: list[str], finder: ImageFinder) -> bool:
    if all(re.fullmatch(r"[-=:+ ]{3,}|", cell) for cell in cells):  # a rule under the headings
        return True
    if not cells[0].startswith("#"):
        return False
    is_headings = sum(map(headings.is_known, cells)) > 1
    return not is_headings and not any(
        is_image_name(c) or finder.knows(c, loosely=False) for c in cells
    )


def _first_image_row(rows: list[Row], finder: ImageFinder) -> int | None:
    sample = [cells for _, cells in rows[:_SAMPLE_LINES]]
    for index, cells in enumerate(sample):
        filled = list(filter(None, cells))
        is_remark = len(filled) == 1 and " " in filled[0] and not finder.knows(filled[0])
        if any(map(is_image_name, cells)) and len(cells) > 1 and not is_remark:
            return index
    for loosely in (False, True):
        for index, cells in enumerate(sample):
            if any(headings.folded(cell) in headings.PATHS for cell in cells):
                continue
            for at, cell in enumerate(cells):
                if cell and finder.knows(cell, loosely):
                    # The ids just above may have lost their leading zeros.
                    above = ("".join(row[at : at + 1]) for row in reversed(sample[:index]))
                    return index - len(list(takewhile(finder.knows, above)))
    return None


def _heading_row(rows: list[Row], first_image: int | None) -> int | None:
    """The row above the first image that has most known headings, or else the one just above."""
    above = rows[: _SAMPLE_LINES if first_image is None else first_image]
    is_one_column = all(len(cells) == 1 for _, cells in rows)
    known = {
        index: sum(map(headings.is_known, cells))
        for index, (_, cells) in enumerate(above)
        if sum(map(bool, cells)) > 1 or (is_one_column and headings.is_known(cells[0]))
    }
    if any(known.values()):
        return max(known, key=lambda index: (known[index], index))
    if first_image is None or first_image - 1 not in known:
        return None
    titles = rows[first_image - 1][1]
    is_numbered = [title for title in titles if title] == ["0", "1"]  # as pandas heads them
    recurs = any(
        title and title == cell
        for _, cells in rows[first_image:]
        if cells != titles
        for title, cell in zip(titles, cells, strict=False)
    )
    return None if recurs and not is_numbered else first_image - 1


def _columns(file: Path, titles: list[str], body: list[Row]) -> list[ListingColumn]:
    """Those that have a heading or anything in them."""
    for title, count in Counter(title.casefold() for title in titles if title).items():
        if count > 1:
            raise CapsxError(f"{file} has {count} columns headed {title!r}. Rename all but one.")
    for line, cells in body if titles else []:
        if any(cells[len(titles) :]):
            raise CapsxError(f"{file}, line {line} has more cells than headings. Quote its text.")
    width = len(titles) or max(len(cells) for _, cells in body)
    if width > MAX_COLUMNS:
        raise CapsxError(f"{file} has {width:,} columns; the limit is {MAX_COLUMNS:,}.")
    columns = [
        ListingColumn(
            index + 1,
            titles[index] if titles else None,
            [cells[index] if index < len(cells) else "" for _, cells in body],
        )
        for index in range(width)
    ]
    return [column for column in columns if column.heading or any(column.cells)]


def _read_rows(path: Path, text: str, delimiter: str) -> list[Row]:
    """(line number, trimmed cells) for each row that is not blank."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        return _filled((reader.line_num, cells) for cells in reader)
    except csv.Error as error:
        raise CapsxError(f"{path}, line {reader.line_num}: {error}.") from error


def _filled(rows: Iterable[Row]) -> list[Row]:
    tidied = ((line, [_tidy(cell) for cell in cells]) for line, cells in rows if any(cells))
    return [(line, cells) for line, cells in tidied if any(cells)]


def _tidy(cell: str) -> str:
    cell = unicodedata.normalize("NFC", cell).strip()
    kept_as_text = re.fullmatch(r'="(.*)"', cell)  # how Excel is told to leave 007 alone
    return kept_as_text[1] if kept_as_text else cell
