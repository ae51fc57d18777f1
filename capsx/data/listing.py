"""A CSV that lists image paths and labels."""

import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from capsx.core.errors import CapsxError, unknown_name
from capsx.data.image_dataset import ImageFiles, ordered_classes, usual_shape
from capsx.data.images import SUFFIXES
from capsx.data.splits import choose_split, split_named
from capsx.data.spreadsheet import DELIMITERS, read_rows
from capsx.data.text import read_text

Row = tuple[int, list[str]]
_HEADINGS = {
    "path": ("path", "imagepath", "filepath", "file", "filename", "image", "imagename", "img"),
    "label": ("label", "class", "classname", "labelname", "category", "target", "labels", "y"),
    "split": ("split", "set", "subset", "partition"),
    "mask": ("mask", "maskpath", "maskfile"),
}


def read_listing(
    file: Path, split: str, path_column: str | None = None, label_column: str | None = None
) -> ImageFiles:
    """Paths are relative to the CSV. Columns for the split and a mask are optional."""
    text = read_text(file)
    rows = read_rows(file, text, _delimiter(file, text))
    columns, body = _layout(file, rows, {"path": path_column, "label": label_column})

    def cell(row: Row, role: str) -> str:
        line, cells = row
        if columns[role] >= len(cells) or not cells[columns[role]]:
            raise CapsxError(
                f"{file}, line {line}: the {role} is empty. Fill it or remove the row."
            )
        return cells[columns[role]]

    def split_of(row: Row) -> str:
        found = split_named(cell(row, "split"))
        if found:
            return found
        raise CapsxError(
            f"{file}, line {row[0]}: the split is {cell(row, 'split')!r}; write train, validation "
            "or test."
        )

    paths = [_existing(file, row[0], cell(row, "path")) for row in body]
    labels = _one_spelling_each(file, body, [cell(row, "label") for row in body])
    splits = [split_of(row) if "split" in columns else None for row in body]
    chosen = choose_split(set(filter(None, splits)), split, file)
    kept = [index for index, part in enumerate(splits) if part == chosen]
    masks = None
    if "mask" in columns:
        masks = [[_existing(file, body[index][0], cell(body[index], "mask"))] for index in kept]
    training = [path for path, part in zip(paths, splits, strict=True) if part == "train"]
    files = [(paths[index], labels[index]) for index in kept]
    data = ImageFiles(files, ordered_classes(labels), usual_shape(training or paths), masks)
    data.unsplit = len(set(splits)) < 2
    return data


def _is_image_name(cell: str) -> bool:
    return "." + cell.rpartition(".")[2].lower() in SUFFIXES and "." in cell


def _delimiter(file: Path, text: str) -> str:
    """The one that most often leaves an image's name in a cell of its own, beside other cells."""
    head = "\n".join(text.split("\n", 200)[:200])

    def merit(delimiter: str) -> tuple[int, int, int]:
        rows = [cells for _, cells in read_rows(file, head, delimiter) if len(cells) > 1]
        widths = Counter(map(len, rows)).most_common(1)
        named = sum(any(map(_is_image_name, cells)) for cells in rows)
        return named, sum("path" in _roles(cells) for cells in rows), widths[0][1] if widths else 0

    return max(DELIMITERS, key=merit)


def _folded(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.casefold())


def _roles(cells: Iterable[str]) -> dict[str, int]:
    folded = [_folded(cell) for cell in cells]
    found = {role: [h for h in known if h in folded] for role, known in _HEADINGS.items()}
    return {role: folded.index(headings[0]) for role, headings in found.items() if headings}


def _layout(
    file: Path, rows: list[Row], chosen: dict[str, str | None]
) -> tuple[dict[str, int], list[Row]]:
    """Which column holds what, and the rows below any title and headings."""
    rows = [
        row
        for row in rows
        if not row[1][0].startswith("#")
        or any(map(_is_image_name, row[1]))
        or _roles(row[1]).keys() >= {"path", "label"}
    ]
    first = next((i for i, (_, cells) in enumerate(rows) if any(map(_is_image_name, cells))), None)
    titled = (
        i for i, (_, cells) in enumerate(rows[:first]) if {"path", "label"} <= _roles(cells).keys()
    )
    heading_row = next(titled, first - 1 if first else None)
    if heading_row is not None and sum(map(bool, rows[heading_row][1])) < 2:
        heading_row = None  # only a title
    start = first if heading_row is None else heading_row + 1
    if start is None or start >= len(rows):
        raise CapsxError(f"{file} lists no images. It needs a column of paths and one of labels.")
    headings = [] if heading_row is None else rows[heading_row][1]
    body = [row for row in rows[start:] if row[1] != headings]  # pasted files repeat the headings
    columns = _roles(headings)
    for role, heading in chosen.items():
        if heading is not None:
            if _folded(heading) not in map(_folded, headings):
                raise unknown_name(f"column of {file}", heading, headings)
            columns[role] = list(map(_folded, headings)).index(_folded(heading))
    sample = body[0][1]
    names = [
        i for i, cell in enumerate(sample) if _is_image_name(cell) and i != columns.get("mask")
    ]
    if names and not chosen["path"] and columns.get("path") not in names:
        columns["path"] = names[0]
    if "split" not in columns and not headings:
        for index in range(len(sample) if sum(map(bool, sample)) > 2 else 0):
            if all(index < len(cells) and split_named(cells[index]) for _, cells in body):
                columns["split"] = index
    rest = [i for i, cell in enumerate(sample) if cell and i not in columns.values()]
    if "label" not in columns and len(rest) == 1:
        columns["label"] = rest[0]
    if "label" not in columns:
        raise CapsxError(
            f"Cannot tell which column of {file} holds the labels. Head it 'label', or write "
            f"{file.name}:label_column=NAME."
        )
    for line, cells in body if headings else []:
        if any(cells[len(headings) :]):
            raise CapsxError(f"{file}, line {line} has more cells than headings. Quote its text.")
    return columns, body


def _existing(file: Path, line: int, written: str) -> Path:
    unix = written.replace("\\", "/")
    for spelling in dict.fromkeys([written, unix, unicodedata.normalize("NFD", unix)]):
        for base in (file.parent, Path()):
            if os.path.isfile(base / os.path.expanduser(spelling)):
                return base / Path(spelling).expanduser()
    raise CapsxError(
        f"{file}, line {line}: there is no file {written!r} (looked in {file.parent})."
    )


def _one_spelling_each(file: Path, body: list[Row], labels: list[str]) -> list[str]:
    """3.0 is the class 3. "Cat" beside "cat" is refused, though "A" and "a" may be two letters."""
    labels = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", " ".join(label.split())) for label in labels]
    spellings: dict[str, str] = {}
    for (line, _), label in zip(body, labels, strict=True):
        if len(label) > 2 and spellings.setdefault(label.casefold(), label) != label:
            raise CapsxError(
                f"{file}, line {line}: the label {label!r} differs from "
                f"{spellings[label.casefold()]!r} only in case. Spell a class one way."
            )
    return labels
