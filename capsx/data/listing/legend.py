"""Where a listing's table ends, and a legend, notes or totals begin."""

import re
from collections.abc import Callable
from functools import cache

from capsx.data.listing.finder import ImageFinder, is_image_name

#: A line number, and the line's cells.
Row = tuple[int, list[str]]
_SAMPLE_ROWS = 200
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)


def table_length(body: list[Row], finder: ImageFinder) -> int:
    """How many rows are the table's. One that may list an image, even a missing one, always is."""
    knows = cache(lambda cell: bool(cell) and finder.knows(cell))
    key = _key_column([cells for _, cells in body[:_SAMPLE_ROWS]], knows)
    last = _cell(body[-1][1], key)
    if knows(last) and not last.isdecimal():
        return len(body)
    for end in range(max(1, len(body) - _SAMPLE_ROWS), len(body)):
        line, first = body[end]
        filled = list(filter(None, first))
        follows_gap = line > body[end - 1][0] + 1
        is_total = bool(_TOTAL.fullmatch(filled[0])) and not knows(_cell(first, key))
        if not (follows_gap or is_total or len(filled) == 1):
            continue
        above = _Rows([cells for _, cells in body[:end][-_SAMPLE_ROWS:]], key, knows)
        # A row that lacks its image, or has an odd name for it, still has a label like the others.
        has_label = above.share_a_value_with(first)
        below = [cells for _, cells in body[end + is_total :]]
        is_words = not has_label and all(map(str.isalpha, filled)) and not knows(_cell(first, key))
        if is_words and not is_total and any(map(above.are_explained_by, below[1:2])):
            below = below[1:]  # the legend's own headings
        if (is_total or not has_label) and not any(map(above.may_go_on_with, below)):
            return end
    return len(body)


class _Rows:
    """What a table's rows are like. `key` is the column that names the images."""

    def __init__(self, rows: list[list[str]], key: int, knows: Callable[[str], bool]) -> None:
        self._key, self._knows = key, knows
        self._key_forms = {_form(_cell(cells, key)) for cells in rows}
        self._width = max(map(len, rows))
        others = (index for index in range(self._width) if index != key)
        self._values = {index: {_cell(cells, index) for cells in rows} - {""} for index in others}

    def share_a_value_with(self, cells: list[str]) -> bool:
        if any(cells[self._width :]):  # a sentence, cut at its commas or spaces
            return False
        return any(_cell(cells, index) in values for index, values in self._values.items())

    def are_explained_by(self, cells: list[str]) -> bool:
        """Such as "0, benign" under labels of 0 and 1, though an image may be called 0 too."""
        name = _cell(cells, self._key)
        for index, values in self._values.items():
            meaning = _cell(cells, index)
            if name in values and meaning and not self.share_a_value_with(cells):
                is_word_for_number = meaning[0].isalpha() and all(map(str.isdecimal, values))
                if is_word_for_number or not self._knows(name):
                    return True
        return False

    def may_go_on_with(self, cells: list[str]) -> bool:
        name = _cell(cells, self._key)
        if self.are_explained_by(cells):
            return False
        if any(self._knows(cell) for cell in cells if cell == name or is_image_name(cell)):
            return True
        is_prose = " " in name and not self.share_a_value_with(cells)
        if is_image_name(name):
            return not is_prose or _form(name) in self._key_forms
        is_title = sum(map(bool, cells)) == 1 and not re.search(r"\d", name)
        return _form(name) in self._key_forms and not is_title


def _key_column(rows: list[list[str]], knows: Callable[[str], bool]) -> int:
    def merit(index: int) -> tuple[int, int]:
        names = {_cell(cells, index) for cells in rows}
        return sum(map(is_image_name, names)), sum(map(knows, names))

    return max(range(len(rows[0])), key=merit)


def _cell(cells: list[str], index: int) -> str:
    return cells[index] if index < len(cells) else ""


def _form(cell: str) -> tuple[bool, ...]:
    """The same for scan7 and scan12, and another for a word, a number or a sentence."""
    kinds = (r"\d", r"[^\W\d_]", r"\s", r"\s.*\s.*\s")
    return (is_image_name(cell), *(bool(re.search(kind, cell)) for kind in kinds))
