"""A text table that is mostly numbers. It may have millions of cells, so few are kept as text."""

import csv
import re
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from capsx.core.errors import CapsxError, unknown_name
from capsx.data.listing import headings
from capsx.data.listing.table import ListingColumn, ListingTable
from capsx.data.listing.text import read_text

TEXT_SUFFIXES = (".csv", ".tsv", ".txt")
MAX_CELLS = 2**28
_MISSING = {"", "?", "na", "n/a", "#n/a", "<na>", "null", "none", "nan", "-"}
_SAMPLE_LINES = 50
_COMMENT = re.compile(r"\s*#(?!N/A|[A-Z/0]+[!?])")  # a spreadsheet's error is a cell
_DECORATION = re.compile(r"[-=:+ ]*|[(\[].*[)\]]")  # a rule, or a unit
_WITH_COMMA = re.compile(r"[-+]?[\d.]*\d,\d[\d.,]*(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}|.*,.*[.,].*")


def as_number(cell: str, decimal_comma: bool = False) -> float | None:
    """NaN for a missing value, and None for text."""
    cell = cell.strip().replace("\N{MINUS SIGN}", "-")
    if cell.casefold() in _MISSING:
        return np.nan
    if "_" in cell or (decimal_comma and "." in cell):
        return None
    try:
        return float(cell.replace(",", ".") if decimal_comma else cell)
    except ValueError:
        return None


def is_missing(cell: str) -> bool:
    return cell.strip().casefold() in _MISSING - {"none"}  # which may well be a class


class NumberTable:
    """The rows below any title and headings. Columns are counted from 0 here, and from 1 by users."""

    def __init__(self, file: Path, decimal: str | None = None) -> None:
        self.file = file
        lines = [
            (number, line)
            for number, line in enumerate(read_text(file).split("\n"), 1)
            if line.strip(" \t,;|\xa0") and not re.fullmatch(r"sep=.", line)
        ]
        self._rows = [row for row in lines if not _COMMENT.match(row[1])]
        if not self._rows:
            raise CapsxError(f"{file} has no rows of numbers.")
        step = max(1, len(self._rows) // _SAMPLE_LINES)
        sample = [line for _, line in self._rows[::step]]
        self._delimiter = _delimiter_of(sample, decimal)
        self._decimal_comma = self._has_decimal_commas(sample, decimal)
        start = self._first_row_of_numbers(sample)
        self.headings: list[str] = []
        if (
            self._is_numbered_headings(self._split(self._rows[start][1]))
            and self._rows[start + 1 :]
        ):
            start += 1
        if above := [line for number, line in lines[:1000] if number < self._rows[start][0]]:
            self.headings = self._headings_among(above, self._split(self._rows[start][1]))
        # Files that were pasted together repeat their headings.
        titles = {line for _, line in self._rows[:start]}
        self._rows = [row for row in self._rows[start:] if row[1] not in titles]
        #: (rows, columns), with NaN for text, for missing values, and beyond a short row's end.
        self.values: np.ndarray
        #: For each column with text, its first row that has some.
        self.first_text: dict[int, int] = {}
        self._read_values()

    @property
    def width(self) -> int:
        return int(self.values.shape[1])

    def at(self, row: int) -> str:
        return f"{self.file}, line {self._rows[row][0]}"

    def heading(self, column: int) -> str:
        return self.headings[column] if column < len(self.headings) else ""

    def name(self, column: int) -> str:
        return self.heading(column) or str(column + 1)

    def cell(self, row: int, column: int) -> str:
        return "".join(self._split(self._rows[row][1])[column : column + 1]).strip()

    def texts(self, column: int, role: str) -> list[str]:
        """A column of labels or groups, in which 1.0e+00 is 1."""
        texts = []
        for row, number in enumerate(self.values[:, column].tolist()):
            text = str(int(number)) if number.is_integer() else self.cell(row, column)
            if is_missing(text):
                raise CapsxError(f"{self.at(row)} has no {role} in column {self.name(column)}.")
            texts.append(text)
        return texts

    def as_listing(self, columns: Sequence[int]) -> ListingTable:
        """Some columns as text, for the readers of a listing's labels."""
        rows = (self._split(line) for _, line in self._rows)
        cells = [["".join(row[at : at + 1]).strip() for at in columns] for row in rows]
        texts = [
            ListingColumn(at + 1, self.heading(at) if self.headings else None, list(column))
            for at, column in zip(columns, zip(*cells, strict=True), strict=True)
        ]
        return ListingTable(self.file, [f"line {number}" for number, _ in self._rows], texts)

    def column(self, name: str | int) -> int:
        """By its heading or, failing that, by its position."""
        columns = range(self.width)
        found = (
            [at for at in columns if self.heading(at) == str(name)]
            or [at for at in columns if self.heading(at).casefold() == str(name).casefold()]
            or [at for at in columns if str(name) in (str(at + 1), self._end_named(at))]
        )
        if not found:
            raise unknown_name(f"column of {self.file}", str(name), list(map(self.name, columns)))
        if found[1:]:
            raise CapsxError(f"{self.file} has several columns headed {name!r}. Give a position.")
        return found[0]

    def label_column(self) -> int | None:
        """The one whose heading says so."""
        for known in headings.LABELS:
            found = [at for at, text in enumerate(self.headings) if headings.folded(text) in known]
            if found[1:]:
                raise CapsxError(f"{self.file} has several labels. Say which with label_column=.")
            if found:
                return found[0]
        return None

    def numbers(self, columns: Sequence[int]) -> np.ndarray:
        """(rows, columns), of columns that must have no text."""
        for column in columns:
            if (row := self.first_text.get(column)) is not None:
                raise CapsxError(
                    f"{self.at(row)} has {self.cell(row, column)[:40]!r} in column "
                    f"{self.name(column)}, which is no number. If the column is no part of the "
                    "signal, name it with label_column=, or name the others with columns=."
                )
        return self.values[:, list(columns)]

    def _end_named(self, column: int) -> str | None:
        return {0: "first", self.width - 1: "last"}.get(column)

    def _split(self, line: str) -> list[str]:
        if self._delimiter is None:
            return line.split()
        if '"' not in line:
            return line.split(self._delimiter)
        if line.count('"') % 2:
            raise CapsxError(
                f"{self.file} has a quote that its line does not close: {line[:40]!r}."
            )
        try:
            return next(csv.reader([line], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise CapsxError(f"{self.file}: {error}.") from error

    def _has_decimal_commas(self, sample: list[str], decimal: str | None) -> bool:
        if decimal:
            return decimal == "comma"
        cells = [cell.strip() for line in sample for cell in self._split(line)]
        with_comma = list(filter(_WITH_COMMA.fullmatch, cells))
        if with_comma and all(map(_MAY_BE_THOUSANDS.fullmatch, with_comma)):
            raise CapsxError(
                f"The comma of {with_comma[0]!r} in {self.file} may mark decimals or thousands. "
                "Say decimal=comma, or save the numbers with no marks of thousands."
            )
        return bool(with_comma)

    def _counts(self, line: str) -> tuple[int, int]:
        """How many of its cells are numbers, and how many are text."""
        cells = [as_number(cell, self._decimal_comma) for cell in self._split(line) if cell.strip()]
        return len(cells) - cells.count(None), cells.count(None)

    def _first_row_of_numbers(self, sample: list[str]) -> int:
        usual_texts = statistics.median_low(self._counts(line)[1] for line in sample)
        for row, (_, line) in enumerate(self._rows[:1000]):
            if all(_DECORATION.fullmatch(cell.strip()) for cell in self._split(line)):
                continue
            numbers, texts = self._counts(line)
            # A row of numbers with a slip in it is reported later, and is no title.
            if numbers and (texts <= usual_texts or numbers > texts):
                return row
        raise CapsxError(f"{self.file} has no rows of numbers.")

    def _is_numbered_headings(self, cells: list[str]) -> bool:
        """Such as pandas' 0, 1, 2, or the samples' times beside the word label."""
        numbers = [as_number(cell, self._decimal_comma) for cell in cells if cell.strip()]
        counted = [number for number in numbers if number is not None]
        if len(counted) > 1 and counted == list(range(len(counted))):
            return True
        if len(counted) > 7 and counted == list(range(1, len(counted) + 1)):
            return True
        return any(headings.folded(cell) in ("label", "class") for cell in cells)

    def _headings_among(self, above: list[str], first_row: list[str]) -> list[str]:
        """Of lines that are as wide as the table, the last that is no rule and no row of units."""
        filled = max((at for at, cell in enumerate(first_row) if cell.strip()), default=0) + 1
        for line in reversed(above):
            cells = [cell.strip() for cell in self._split(line.lstrip("# "))]
            is_remark = line.lstrip().startswith("#") and self._delimiter is None
            is_decoration = all(map(_DECORATION.fullmatch, cells))
            is_remark |= filled > 2 and not any(cells[1:])  # a title that a spreadsheet padded
            if len(cells) >= filled and not is_decoration and not is_remark:
                return cells
        return []

    def _read_values(self) -> None:
        rows = [
            self._numbers_of(row, self._split(line)) for row, (_, line) in enumerate(self._rows)
        ]
        width = max(len(self.headings), *map(len, rows))
        if len(rows) * width > MAX_CELLS:
            raise CapsxError(f"{self.file} has more cells than the limit of {MAX_CELLS:,}.")
        values = np.full((len(rows), width), np.nan)
        for row, numbers in enumerate(rows):
            values[row, : len(numbers)] = numbers
        # A delimiter at the end of each line makes no column.
        while width > 1 and not self.heading(width - 1) and width - 1 not in self.first_text:
            if not np.isnan(values[:, width - 1]).all():
                break
            width -= 1
        self.values = values[:, :width]
        if self.headings and width > len(self.headings):
            row = next(row for row, cells in enumerate(rows) if len(cells) > len(self.headings))
            raise CapsxError(
                f"{self.at(row)} has more cells than headings. If its commas mark decimals, say "
                "decimal=comma."
            )

    def _numbers_of(self, row: int, cells: list[str]) -> np.ndarray:
        if not self._decimal_comma and "_" not in self._rows[row][1]:
            try:
                return np.array(cells, dtype=np.float64)
            except ValueError:
                pass  # it has text or gaps, so each cell is read by itself
        numbers = [as_number(cell, self._decimal_comma) for cell in cells]
        for column, number in enumerate(numbers):
            if number is None:
                self.first_text.setdefault(column, row)
        return np.array(numbers, dtype=np.float64)


def _delimiter_of(sample: list[str], decimal: str | None) -> str | None:
    """None for spaces."""
    for mark in "\t;|" if decimal == "comma" else "\t;|,":
        if 2 * sum(mark in line.strip() for line in sample) > len(sample):
            return mark
    has_spaces = 2 * sum(len(line.split()) > 1 for line in sample) > len(sample)
    return None if has_spaces else "\t"
