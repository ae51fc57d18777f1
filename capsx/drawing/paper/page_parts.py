"""Reads a finished page for its tables and pictures, and the headings that they stand under."""

import base64
import itertools
from dataclasses import dataclass, field
from html.parser import HTMLParser

_PNG = "data:image/png;base64,"
#: From the highest level down. A summary heads what its `details` holds.
_HEADINGS = ("h2", "h3", "h4", "summary")


@dataclass(eq=False)
class Cell:
    """One that spans several rows or columns stands in each of their places."""

    text: str = ""
    is_heading: bool = False


@dataclass
class PageTable:
    headings: list[str]
    rows: list[list[Cell]] = field(default_factory=list)
    note: str = ""


@dataclass
class PagePicture:
    headings: list[str]
    description: str
    png: bytes


class PageParts(HTMLParser):
    def __init__(self, page: str) -> None:
        super().__init__()
        self.tables: list[PageTable] = []
        self.pictures: list[PagePicture] = []
        self._headings: dict[str, str] = {}
        self._table: PageTable | None = None
        self._places: dict[tuple[int, int], Cell] = {}
        self._row = -1
        self._cell: Cell | None = None
        #: The tag whose text is being read, and that text.
        self._reading, self._text = "", ""
        self._span_endings: list[str] = []
        self._follows_table = False
        self.feed(page)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        classes = given.get("class", "").split()
        is_note = tag == "p" and "note" in classes and self._follows_table
        self._follows_table = False
        if tag in _HEADINGS or is_note:
            self._reading, self._text = tag, ""
        elif tag == "table":
            self._table, self._places, self._row = PageTable(self._trail()), {}, -1
        elif tag == "tr":
            self._row, self._cell = self._row + 1, None
        elif tag in ("td", "th") and self._table:
            self._start_cell(tag, given)
        elif tag == "span":
            # The page sets an interval apart by its style alone.
            self.handle_data(" (" if "range" in classes else "")
            self._span_endings.append(")" if "range" in classes else "")
        elif tag in ("br", "div", "p", "li"):
            self.handle_data(" ")
        elif tag == "img" and given.get("src", "").startswith(_PNG):
            png = base64.b64decode(given["src"].removeprefix(_PNG))
            self.pictures.append(PagePicture(self._trail(), given.get("alt", ""), png))

    def handle_data(self, data: str) -> None:
        if self._cell:
            self._cell.text += data
        elif self._reading:
            self._text += data

    def handle_endtag(self, tag: str) -> None:
        if tag == "span" and self._span_endings:
            self.handle_data(self._span_endings.pop())
        elif tag in ("td", "th"):
            self._cell = None
        elif tag == "table":
            self._end_table()
        elif tag == "details":
            self._headings.pop("summary", None)
        elif tag == self._reading:
            self._reading, text = "", " ".join(self._text.split())
            if tag in _HEADINGS:
                higher = _HEADINGS[: _HEADINGS.index(tag)]
                above = {level: each for level, each in self._headings.items() if level in higher}
                self._headings = above | {tag: text}
            else:
                self.tables[-1].note = text

    def _trail(self) -> list[str]:
        """Without a heading that the next one repeats."""
        texts = list(self._headings.values())
        repeated = {upper for upper, lower in itertools.pairwise(texts) if upper in lower}
        return [text for text in texts[:-1] if text not in repeated] + texts[-1:]

    def _start_cell(self, tag: str, given: dict[str, str]) -> None:
        self._cell = Cell(is_heading=tag == "th" and given.get("scope") not in ("row", "rowgroup"))
        first = 0
        while (self._row, first) in self._places:
            first += 1
        down, across = (_span(given.get(name, "")) for name in ("rowspan", "colspan"))
        for row in range(self._row, self._row + down):
            for column in range(first, first + across):
                self._places[row, column] = self._cell

    def _end_table(self) -> None:
        if self._table and self._places:  # a script fills an empty one
            width = 1 + max(column for _, column in self._places)
            for cell in self._places.values():
                cell.text = " ".join(cell.text.split())
            self._table.rows = [
                [self._places.get((row, column), Cell()) for column in range(width)]
                for row in range(self._row + 1)
            ]
            self.tables.append(self._table)
            self._follows_table = bool(self._table.rows)
        self._table = self._cell = None


def _span(given: str) -> int:
    return min(max(int(given), 1), 1000) if given.isdecimal() else 1
