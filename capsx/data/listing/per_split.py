"""Listings that each hold one split, such as train.csv beside test.csv."""

import re
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.images import is_hidden
from capsx.data.listing.table import split_into_cells
from capsx.data.splits.names import split_mentioned, split_named


def listings_per_split(folder: Path) -> dict[str, Path]:
    """The listings that stand for a folder: those named for a split, and for nothing else."""
    files = [path for path in sorted(folder.iterdir()) if path.is_file() and not is_hidden(path)]
    named = [path for path in files if split_named(path.stem)]
    tables = [path for path in named if path.suffix.lower() in (".csv", ".tsv")]
    if not tables and not _has_class_folders_per_split(folder):
        tables = [path for path in named if path.suffix.lower() == ".txt" and _has_labels(path)]
    found: dict[str, Path] = {}
    for path in tables:
        split = split_named(path.stem) or ""
        if found.setdefault(split, path) != path:
            raise CapsxError(
                f"Both {found[split]} and {path.name} list the {split} split. Give one by its path."
            )
    return found


def sibling_listings(file: Path) -> dict[str, Path]:
    """By split, `file` and the listings whose names differ from its own only in the split."""
    own = split_mentioned(file.stem)
    if own is None:
        return {}
    found = {own: file}
    for path in sorted(file.parent.glob(f"*{file.suffix}")):
        split = split_mentioned(path.stem)
        if split and path.is_file() and _other_words(path) == _other_words(file):
            found.setdefault(split, path)
    return found


def _other_words(file: Path) -> list[str]:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[^\W_]|^\.", file.stem)
    return [word for word in words if not split_named(word)]


def _has_class_folders_per_split(folder: Path) -> bool:
    splits = (path for path in folder.iterdir() if path.is_dir() and split_named(path.name))
    return any(path.is_dir() for split in splits for path in split.iterdir())


def _has_labels(file: Path) -> bool:
    rows = split_into_cells(file)
    return 2 * sum(len(cells) > 1 for _, cells in rows) > len(rows)
