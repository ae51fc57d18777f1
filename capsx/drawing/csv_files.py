"""CSV files that a spreadsheet opens as data."""

import csv
import io
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from capsx.runtime.atomic_files import write_file
from capsx.runtime.own_files import write_own_file
from capsx.runtime.text_output import SPELL_OUT


def _cell(value: Any) -> Any:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.8g}"
    # A leading apostrophe keeps a spreadsheet from running a name as a formula.
    if isinstance(value, str) and re.match(r"[=+\-@\t\r].", value, re.DOTALL):
        return value if re.fullmatch(r"[+-]\d+(\.\d+)?", value) else f"'{value}"
    return value


def write_csv(path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] = ()) -> Path:
    """UTF-8. Without `columns`, the first row's keys are the headings."""
    return write_file(path, _as_text(rows, columns))


def write_own_csv(
    path: Path, rows: Iterable[Mapping[str, Any]], columns: Sequence[str] | None = None
) -> Path:
    """`write_csv` outside an output folder. A file that a user made or edited is kept beside it."""
    return write_own_file(path, _as_text(rows, columns or ()).encode(errors=SPELL_OUT))


def _as_text(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\r\n")
    if columns:
        writer.writerow(map(_cell, columns))
    for row in rows:
        if not columns:
            columns = list(row)
            writer.writerow(map(_cell, columns))
        writer.writerow(_cell(row.get(column)) for column in columns)
    return text.getvalue()
