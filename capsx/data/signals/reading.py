"""A file or a folder of signals as a data set."""

import hashlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import torch

from capsx.core.dataset import drop_labels
from capsx.core.errors import CapsxError
from capsx.data.class_names import check_one_spelling, chosen_classes, left_out_note
from capsx.data.folders.patients import groups_by_pattern
from capsx.data.image_dataset import ordered_classes
from capsx.data.labels.marks import classes_of_sets, label_rows
from capsx.data.signals.dataset import SignalData, common_length
from capsx.data.signals.files import labels_of, recordings_below, splits_of, tables_per_split
from capsx.data.signals.options import SignalOptions
from capsx.data.signals.recording import BINARY_SUFFIXES, read_recording
from capsx.data.signals.rows import read_rows
from capsx.data.signals.signal import Signal, are_same_rate, hertz, mended
from capsx.data.signals.ts import read_ts
from capsx.data.signals.windows import STRETCHES, windows_of
from capsx.data.splits.names import choose_split, split_notes
from capsx.drawing.words import counted
from capsx.runtime.progress import tracked

_FOR_RECORDINGS = ("variable", "time_column", "labels_from", "label_pattern", "group_pattern")
_FOR_TABLES = ("columns", "decimal", "label_column", "split_column", "group_column")


def read_signals(path: Path, split: str, options: SignalOptions) -> SignalData:
    """Every split is read, since they share their classes and their length."""
    notes: list[str] = []
    passed_over: list[Path] = []
    tables = _tables_of(path, options)
    if tables:
        signals = _read_tables(tables, options, notes)
    else:
        files, passed_over = recordings_below(path) if path.is_dir() else ([path], [])
        signals = _read_recordings(files, path, options, notes)
    data = _as_dataset(signals, path, split, options, notes)
    data.passed_over = list(map(str, passed_over))
    data.are_windows = bool(options.window)
    return data


def _tables_of(path: Path, options: SignalOptions) -> dict[str | None, Path]:
    """By split, the files with a signal in each row; none if the path holds recordings."""
    tables: dict[str | None, Path] = {}
    if not path.is_dir():
        is_recording = options.window or path.suffix.lower() in BINARY_SUFFIXES
        tables = {None: path} if path.suffix.lower() == ".ts" or not is_recording else {}
    elif not options.window or any(path.glob("*.ts")):
        tables.update(tables_per_split(path).items())
    return tables


def _read_tables(
    tables: dict[str | None, Path], options: SignalOptions, notes: list[str]
) -> list[Signal]:
    options.refuse(("window", "channels", *_FOR_RECORDINGS), "a file with a signal in each row")
    signals = []
    for split, file in tables.items():
        if file.suffix.lower() == ".ts":
            options.refuse(
                _FOR_TABLES[:-1] if options.group_column is False else _FOR_TABLES, ".ts"
            )
            rows = read_ts(file, options.labelled)
        else:
            rows = read_rows(file, options, notes)
        signals += [mended(replace(row, split=split or row.split), options) for row in rows]
    return signals


def _read_recordings(
    files: list[Path], path: Path, options: SignalOptions, notes: list[str]
) -> list[Signal]:
    if options.group_column is False and options.window:
        raise CapsxError(
            "A recording's windows are one group. To divide them, say split_by_time=true."
        )
    if options.group_column or options.split_column:
        raise CapsxError("Recordings take groups from group_pattern=, and splits from folders.")
    if options.split_by_time:
        options.refuse(("group_pattern",), "use beside split_by_time=")
    root = path if path.is_dir() else path.parent
    splits = splits_of(files, root) if path.is_dir() else [None]
    if options.group_pattern is None:
        groups = list(map(_group_of, files))
    else:
        paths = [str(file.absolute()) for file in files]
        groups = groups_by_pattern(paths, root.absolute(), options.group_pattern)
    labels: list[str] = []
    signals = []
    for index, file in enumerate(tracked(files, "Opening files")):
        stretches = read_recording(file, options, notes)
        if options.labelled and stretches[0].label is None:
            labels = labels or labels_of(files, root, options)
            stretches = [replace(stretches[0], label=labels[index])]
        known = {"group": groups[index], "split": splits[index], "file": str(file.absolute())}
        parts = [mended(replace(each, **known), options) for each in stretches]  # type: ignore[arg-type]
        signals += _cut(parts, file, options) if options.window else parts
    if options.window:
        notes.append(
            f"{counted(len(files), 'recording')} cut into windows that start "
            f"{options.hop or options.window:,} samples apart."
        )
    if options.split_by_time:
        notes.append(
            f"Splits are by time, with up to {STRETCHES} stretches of a recording as groups. A "
            "score within one recording says little of any other."
        )
    return signals


def _cut(stretches: list[Signal], file: Path, options: SignalOptions) -> list[Signal]:
    assert options.window
    window, hop = options.window, options.hop or options.window
    if stretches[1:]:  # they are told apart only where a recording may be divided
        stretches = [
            replace(each, group=f"{each.group}, part {part}") if options.split_by_time else each
            for part, each in enumerate(stretches, 1)
        ]
    longest = max(each.length for each in stretches)
    if longest < window:
        what = "samples in a row with one label" if stretches[1:] else "samples"
        raise CapsxError(f"{file} has {longest:,} {what}, too few for window={window}.")
    return [
        cut for each in stretches for cut in windows_of(each, window, hop, options.split_by_time)
    ]


def _group_of(file: Path) -> str:
    """Its name and a mark of its content, so that it is the same group wherever it is opened."""
    with file.open("rb") as stream:
        return f"{file.name} ({hashlib.file_digest(stream, 'sha256').hexdigest()[:10]})"


def _as_dataset(
    signals: list[Signal], path: Path, split: str, options: SignalOptions, notes: list[str]
) -> SignalData:
    classes = [""]  # dropped below
    sets = [signal.label_set for signal in signals if signal.label_set]
    if sets:
        classes, class_of = classes_of_sets(sets, options.classes or (), notes)
        if not options.classes:
            check_one_spelling(classes)
    elif options.labelled:
        signals, classes = _with_classes(signals, options, notes)
    _check_alike(signals)
    length = common_length(signals, options, notes)
    sizes = Counter(signal.split for signal in signals if signal.split)
    chosen = choose_split(sizes, split, path)
    kept = [signal for signal in signals if signal.split == chosen]
    if sets:
        labels = label_rows([each.label_set for each in kept if each.label_set], classes, class_of)
    else:
        numbers = {name: number for number, name in enumerate(classes)}
        labels = torch.tensor([numbers[signal.label or ""] for signal in kept])
    data = SignalData(kept, length, labels, classes)
    data.classes = classes
    if not options.labelled:
        drop_labels(data)
    if kept[0].group is not None and options.group_column is not False:
        data.groups = [signal.group or "" for signal in kept]
    if options.length is None and any(signal.length != length for signal in signals):
        data.longest = max(signal.length for signal in kept)
    data.unsplit, data.split_sizes = len(sizes) < 2, dict(sizes)
    data.notes = [*split_notes(sizes, split), *dict.fromkeys(notes)]
    return data


def _with_classes(
    signals: list[Signal], options: SignalOptions, notes: list[str]
) -> tuple[list[Signal], list[str]]:
    found = {signal.label or "" for signal in signals}
    if not options.classes:
        check_one_spelling(found)
        return signals, ordered_classes(found)
    class_of = chosen_classes(found, options.classes)
    notes += left_out_note(found - set(class_of))
    kept = [replace(each, label=class_of[each.label]) for each in signals if each.label in class_of]
    return kept, options.classes  # type: ignore[return-value]


def _check_alike(signals: list[Signal]) -> None:
    first = signals[0]
    for other in signals:
        both = (first.place, other.place)
        if len(other.values) != len(first.values):
            raise CapsxError(
                f"{both[0]} has {counted(len(first.values), 'channel')}, and {both[1]} has "
                f"{len(other.values)}. They must agree; variable= or columns= chooses among them."
            )
        if other.channel_names != first.channel_names:
            raise CapsxError(
                f"{both[0]} and {both[1]} have different columns. Name the channels with columns=."
            )
        rates = (first.sample_rate, other.sample_rate)
        if rates[0] and rates[1] and not are_same_rate(rates[0], rates[1]):
            raise CapsxError(
                f"{both[0]} is at {hertz(rates[0])}, and {both[1]} at {hertz(rates[1])}. Convert "
                f"all to one rate, as with resample={min(rates[0], rates[1]):.10g}."
            )
        if rates.count(None) == 1:
            raise CapsxError(
                f"{both[rates.index(None)]} states no rate. Give it with sample_rate=."
            )
