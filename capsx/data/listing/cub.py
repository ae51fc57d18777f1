"""The layout of CUB-200 and NABirds, which spreads one table over files that share an id."""

from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.listing.table import ListingColumn, ListingTable
from capsx.data.listing.text import read_text

_PATHS, _LABELS, _SPLITS = "images.txt", "image_class_labels.txt", "train_test_split.txt"
_CLASS_NAMES = "classes.txt"


def is_cub(file: Path) -> bool:
    parts = [file.with_name(name) for name in (_PATHS, _LABELS)]
    return file.name in (_PATHS, _LABELS, _SPLITS) and all(map(Path.is_file, parts))


def read_cub(folder: Path) -> ListingTable:
    paths = _by_id(folder / _PATHS)
    if not paths:
        raise CapsxError(f"{folder / _PATHS} lists no images.")
    labels = _look_up(list(paths), folder / _LABELS)
    if (folder / _CLASS_NAMES).is_file():
        labels = _look_up(labels, folder / _CLASS_NAMES)
    columns = [ListingColumn(1, "path", list(paths.values())), ListingColumn(2, "label", labels)]
    if (folder / _SPLITS).is_file():
        columns.append(
            ListingColumn(3, "is_training_image", _look_up(list(paths), folder / _SPLITS))
        )
    return ListingTable(folder / _PATHS, [f"line {n + 1}" for n in range(len(paths))], columns)


def _by_id(file: Path) -> dict[str, str]:
    values: dict[str, str] = {}
    for number, line in enumerate(read_text(file).rstrip().splitlines(), 1):
        cells = line.strip().split(maxsplit=1)
        if len(cells) != 2 or cells[0] in values:
            raise CapsxError(f"{file}, line {number}: expected a new id, then its value.")
        values[cells[0]] = cells[1]
    return values


def _look_up(ids: list[str], file: Path) -> list[str]:
    values = _by_id(file)
    try:
        return [values[key] for key in ids]
    except KeyError as error:
        raise CapsxError(f"{file} has no line for the id {error.args[0]}.") from error
