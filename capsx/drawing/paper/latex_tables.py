"""A page's table as LaTeX floats, divided so that each fits a page and can still be read."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence

from capsx.drawing.latex import latex_float, latex_text
from capsx.drawing.paper.page_parts import Cell, PageTable

#: In characters. A longer text is folded, and a wider table is divided.
_WIDEST_CELL, _WIDEST_TABLE, _GAP = 40, 135, 2
_MOST_LINES, _MOST_NAME_COLUMNS = 36, 3
#: LaTeX stops if more than 52 floats wait for a place.
_MOST_WAITING = 20
_NUMBER = re.compile(r"[-+−]?\d|[–-]?$")

Rows = Sequence[Sequence[Cell]]


def latex_table(table: PageTable, caption: str, label: str) -> str:
    """Every part repeats the headings and the names of the rows."""
    head = list(itertools.takewhile(_is_heading_row, table.rows[:-1]))
    body = table.rows[len(head) :]
    parts = [(rows, columns) for columns in _column_sets(head, body) for rows in _row_sets(body)]
    lines = []
    for number, (rows, columns) in enumerate(parts, start=1):
        part = f" (part {number} of {len(parts)})" if parts[1:] else ""
        tabular = _tabular(*([[row[c] for c in columns] for row in each] for each in (head, rows)))
        ending = f"-{number}" if number > 1 else ""
        lines += latex_float(f"{latex_text(caption)}{part}.", f"tab:{label}{ending}", tabular)
        if number % _MOST_WAITING == 0:
            lines.append(r"\clearpage")
    if table.note:
        lines.append(f"% {latex_text(table.note)}")
    return "\n".join(lines) + "\n"


def _is_heading_row(row: Sequence[Cell]) -> bool:
    filled = [cell for cell in row if cell.text]
    return bool(filled) and all(cell.is_heading for cell in filled)


def _own_texts(rows: Rows, column: int) -> list[str]:
    """Those that do not span other columns."""
    return [row[column].text for row in rows if row.count(row[column]) == 1]


def _longest(rows: Rows, column: int) -> int:
    return max(map(len, _own_texts(rows, column)), default=0)


def _holds_numbers(body: Rows, column: int) -> bool:
    return all(_NUMBER.match(text) for text in _own_texts(body, column))


def _column_sets(head: Rows, body: Rows) -> Iterator[list[int]]:
    count = len(body[0])
    widths = [min(_longest([*head, *body], c), _WIDEST_CELL) + _GAP for c in range(count)]
    names = list(range(_name_columns(body)))
    columns = list(names)
    for column in range(len(names), count):
        if columns != names and sum(widths[c] for c in [*columns, column]) > _WIDEST_TABLE:
            yield columns
            columns = list(names)
        columns.append(column)
    yield columns


def _name_columns(body: Rows) -> int:
    """How many of the first columns tell the rows apart. An index alone names nothing."""
    for count in range(1, min(len(body[0]), _MOST_NAME_COLUMNS) + 1):
        names = {tuple(cell.text for cell in row[:count]) for row in body}
        has_words = not all(_holds_numbers(body, column) for column in range(count))
        if has_words and len(names) == len(body):
            return count
    return 1


def _row_sets(body: Rows) -> Iterator[Rows]:
    start = lines = 0
    for number, row in enumerate(body):
        height = max(1, *(math.ceil(len(cell.text) / _WIDEST_CELL) for cell in row))
        if lines and lines + height > _MOST_LINES:
            yield body[start:number]
            start, lines = number, 0
        lines += height
    yield body[start:]


def _tabular(head: Rows, body: Rows) -> list[str]:
    layout = ""
    for column in range(len(body[0])):
        if _longest([*head, *body], column) > _WIDEST_CELL:
            layout += _folded(1)
        else:
            layout += "r" if column and _holds_numbers(body, column) else "l"
    lines = [rf"\begin{{tabular}}{{{layout}}}", r"\toprule"]
    if head:
        lines += [*_lines(head, "c"), r"\midrule"]
    return [*lines, *_lines(body, "l"), r"\bottomrule", r"\end{tabular}"]


def _folded(columns: int) -> str:
    return f"p{{{min(columns, 2) * _WIDEST_CELL // 2}em}}"


def _lines(rows: Rows, span_alignment: str) -> Iterator[str]:
    written: set[Cell] = set()
    for row in rows:
        texts = []
        for cell, places in itertools.groupby(row):
            text, span = "" if cell in written else _cell_text(cell.text), len(list(places))
            written.add(cell)
            layout = _folded(span) if len(cell.text) > 2 * _WIDEST_CELL else span_alignment
            texts.append(rf"\multicolumn{{{span}}}{{{layout}}}{{{text}}}" if span > 1 else text)
        yield " & ".join(texts) + r" \\"


def _cell_text(text: str) -> str:
    """A path or another long word may be folded anywhere. A leading bracket is no argument."""
    words = []
    for word in text.split():
        step = 8 if len(word) > _WIDEST_CELL // 2 and len(text) > _WIDEST_CELL else len(word)
        pieces = (word[start : start + step] for start in range(0, len(word), step))
        words.append(r"\allowbreak{}".join(map(latex_text, pieces)))
    return ("{}" if text.startswith("(") else "") + " ".join(words)
