"""Which files hold signals, and what their names and folders say of them."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from capsx.core.errors import CapsxError
from capsx.data.folders.tree import is_hidden, natural_order
from capsx.data.formats.kinds import is_image
from capsx.data.listing.finder import is_image_name
from capsx.data.listing.recognising import images_named
from capsx.data.signals.numbers import TEXT_SUFFIXES, as_number
from capsx.data.signals.options import SignalOptions
from capsx.data.signals.recording import BINARY_SUFFIXES
from capsx.data.signals.rows import LEAST_SAMPLES
from capsx.data.splits.names import split_mentioned, split_named
from capsx.drawing.words import listed

MAX_FILES = 200_000
#: The archives publish one split in several forms, of which the first is read.
_TABLE_SUFFIXES = (".ts", ".tsv", ".txt", ".csv")
#: The fault and its size, as CWRU's bearing files are named.
_BEARING_FAULT = re.compile(r"(?:^|_)((?:B|IR|OR)\d{3}(?:@\d+)?|[Nn]ormal)(?:_\d+)*$")
_HEAD_BYTES = 2**16


def holds_signals(path: Path) -> bool:
    """Whether a file or a folder is known to, with no option that says so."""
    if not path.is_dir():
        return _is_signal_file(path)
    has_recordings = False
    for file in _files_below(path):
        if is_image(file):
            return False
        has_recordings |= file.suffix.lower() in BINARY_SUFFIXES[:2]
    return has_recordings or any(map(_is_signal_file, _named_for_splits(path)))


def may_hold_signals(path: Path) -> bool:
    """Whether it has files of a kind that signals are saved in, and no image."""
    found = False
    for file in _files_below(path) if path.is_dir() else [path]:
        if is_image(file):
            return False
        found |= file.suffix.lower() in (*_TABLE_SUFFIXES, *BINARY_SUFFIXES, ".npz")
    return found


def _is_signal_file(file: Path) -> bool:
    suffix = file.suffix.lower()
    if suffix not in TEXT_SUFFIXES:
        return suffix in (".ts", *BINARY_SUFFIXES) and not is_image(file)
    # A listing of images may have many columns of numbers too.
    return numbers_in_a_row(file) >= LEAST_SAMPLES and (
        bool(re.search(r"_(TRAIN|TEST)$", file.stem)) or not images_named(file)
    )


def numbers_in_a_row(file: Path) -> int:
    """The most that any of a text file's first lines has; 0 if they name an image."""
    with file.open("rb") as stream:
        head = stream.read(_HEAD_BYTES * 16).replace(b"\0", b"").decode(errors="replace")
    most = 0
    for line in head.splitlines()[:20]:
        cells = re.findall(r'[^\s,;|"]+' if ";" not in line else r'[^\s;"]+', line)
        texts = [cell for cell in cells if as_number(cell.replace(",", ".")) is None]
        if any(map(is_image_name, texts)):
            return 0
        most = max(most, len(cells) - len(texts))
    return most


def _files_below(folder: Path) -> Iterator[Path]:
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        visited.add(Path(parent).resolve())
        folders[:] = [
            name
            for name in sorted(folders, key=natural_order)
            if not is_hidden(Path(name)) and Path(parent, name).resolve() not in visited
        ]
        paths = (Path(parent, name) for name in sorted(files, key=natural_order))
        yield from (path for path in paths if not is_hidden(path))


def _named_for_splits(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.iterdir()) if not is_hidden(file) and file.is_file()]
    return [
        file
        for suffix in _TABLE_SUFFIXES
        for file in files
        if file.suffix.lower() == suffix and split_mentioned(file.stem)
    ]


def tables_per_split(folder: Path) -> dict[str, Path]:
    """Such as NAME_TRAIN.ts and NAME_TEST.ts."""
    tables: dict[str, Path] = {}
    for file in _named_for_splits(folder):
        split = split_mentioned(file.stem) or ""
        if tables.setdefault(split, file).stem != file.stem:
            raise CapsxError(
                f"Both {tables[split].name} and {file.name} could be the {split} split of "
                f"{folder}. Give one file, or give window= if they are recordings."
            )
    return tables


def recordings_below(folder: Path) -> tuple[list[Path], list[Path]]:
    """The recordings, and the other files. Text beside recordings is taken for their notes."""
    files = list(_files_below(folder))
    if len(files) > MAX_FILES:
        raise CapsxError(f"{folder} has {len(files):,} files; the limit is {MAX_FILES:,}.")
    binary = {file for file in files if file.suffix.lower() in BINARY_SUFFIXES}
    text = [
        file
        for file in files
        if file.suffix.lower() in TEXT_SUFFIXES
        and not file.stem.upper().startswith(("README", "LICEN"))
    ]
    inner = {file for file in text if file.parent != folder}
    tables = {file for file in inner if file.suffix.lower() == ".csv"}
    # In a folder that has binary recordings, a table describes them.
    described = {file.parent for file in binary}
    tables = {file for file in tables if file.parent not in described}
    chosen = binary | tables or inner or set(text)
    if not chosen:
        raise CapsxError(f"{folder} has no recordings: no .mat, .wav, .npy or .csv files.")
    return [file for file in files if file in chosen], [f for f in files if f not in chosen]


def splits_of(files: Sequence[Path], root: Path) -> list[str | None]:
    """By the outermost folder, or by the names of files that lie in none."""
    outermost = [file.relative_to(root).parts[0] for file in files]
    splits = [
        split_mentioned(file.stem) if file.parent == root else split_named(name)
        for file, name in zip(files, outermost, strict=True)
    ]
    if all(splits):
        return splits
    if any(split and file.parent != root for file, split in zip(files, splits, strict=True)):
        stray = files[splits.index(None)]
        raise CapsxError(f"{stray} is in no split, unlike other recordings. Move it into one.")
    return [None] * len(files)


def labels_of(files: Sequence[Path], root: Path, options: SignalOptions) -> list[str]:
    """By `label_pattern`, by class folders, or by names that are written as CWRU's."""
    below = [file.relative_to(root) for file in files]
    if options.label_pattern is not None:
        return [_matched(options.label_pattern, path) for path in below]
    inside = [path.parts[1:] if split_named(path.parts[0]) else path.parts for path in below]
    folders = [parts[0] for parts in inside if len(parts) > 1]
    faults = [match[1] for file in files if (match := _BEARING_FAULT.search(file.stem))]
    are_named, are_in_folders = len(faults) == len(files), len(folders) == len(files)
    may_be_either = options.labels_from is None and are_named and are_in_folders
    # Folders that share a fault, or a single folder, may well be loads and not classes.
    pairs = set(zip(faults, folders, strict=False))
    if may_be_either and (len(pairs) > len(set(faults)) or len(set(folders)) < 2):
        raise CapsxError(
            f"The classes of {root} may be its folders ({listed(sorted(set(folders)), 4)}) or "
            f"its files' names ({listed(sorted(set(faults)), 4)}). Say labels_from=folders or "
            "labels_from=names."
        )
    if are_in_folders and options.labels_from != "names":
        return folders
    if are_named and options.labels_from != "folders":
        return faults
    example = below[min(range(len(files)), key=lambda index: len(inside[index]))]
    raise CapsxError(
        f"Cannot tell the class of {root / example}. Put each class in a folder, say which part of "
        "a name is the class, as label_pattern=^[^_]+ for all before the first underscore, or say "
        "labelled=false."
    )


def _matched(pattern: str, path: Path) -> str:
    """What its first parentheses match, or else all of it. With a slash, it sees folders too."""
    text = path.with_suffix("").as_posix() if "/" in pattern else path.stem
    try:
        match = re.search(pattern, text)
    except re.error as error:
        raise CapsxError(f"label_pattern={pattern!r} is no regular expression: {error}.") from error
    if not match or not (label := match[1 if match.re.groups else 0]):
        raise CapsxError(f"label_pattern={pattern!r} finds no class in {text}.")
    return label
