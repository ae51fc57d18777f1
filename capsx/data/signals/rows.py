"""Tables with a row for each signal, such as the UCR archive's."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.labels.cells import joins_classes
from capsx.data.labels.marks import MULTILABEL_ADVICE, LabelSet
from capsx.data.listing import headings
from capsx.data.listing.multilabel import find_multilabel_columns, read_label_sets
from capsx.data.signals.numbers import NumberTable
from capsx.data.signals.options import SignalOptions, names_in
from capsx.data.signals.signal import Signal
from capsx.data.splits.names import split_named
from capsx.drawing.words import listed

#: A narrower table is more likely one recording, with a column for each channel.
LEAST_SAMPLES = 8
_GROUPS = re.compile(r"(?:group|patient|subject|participant|recording|record)(?:id)?")
_TOTAL = re.compile(r"(?:grand )?totals?:?", re.IGNORECASE)
_LAST_NUMBER = re.compile(r"[-+]?\d+(?:[.,]\d+)?(?:e[-+]?\d+)?(?=\D*$)")
_IF_RECORDING = "If it is one recording, with a column for each channel, give window=."


def read_rows(file: Path, options: SignalOptions, notes: list[str]) -> list[Signal]:
    table = NumberTable(file, options.decimal)
    if table.width < LEAST_SAMPLES and options.columns is None:
        raise CapsxError(f"{file} has too few columns for a signal in each row. {_IF_RECORDING}")
    folded = list(map(headings.folded, table.headings))
    splits = [at for at, text in enumerate(folded) if text in headings.SPLITS]
    groups = [at for at, text in enumerate(folded) if _GROUPS.fullmatch(text)]
    roles = {
        "split": _chosen(table, options.split_column, splits, "split_column"),
        "group": _chosen(table, options.group_column, groups, "group_column"),
    }
    roles["label"] = None
    label_columns: list[int] = []
    if not options.multilabel:
        roles["label"] = _label_column(table, options, set(roles.values()))
    elif options.label_column is not None:
        label_columns = _named_columns(table, options.label_column)
    others = [at for at in range(table.width) if at not in (*roles.values(), *label_columns)]
    channels = _sample_columns(table, others, options)
    used = {at for channel in channels for at in channel}
    sets = None
    if options.multilabel:
        free = [at for at in others if at not in used]
        label_columns, sets = _label_sets(table, label_columns, free, options, notes)
        used.update(label_columns)
    if unused := [table.name(at) for at in others if at not in used]:
        notes.append(f"These columns are not used: {listed(unused, 10)}.")
    if not options.labelled:
        roles["label"] = None
    texts = {role: table.texts(at, role) for role, at in roles.items() if at is not None}
    if not options.classes:
        _check_has_one_label(table, texts.get("label", []))
    if _TOTAL.fullmatch(table.cell(len(table.values) - 1, 0)) and not _TOTAL.fullmatch(
        table.cell(len(table.values) // 2, 0)
    ):
        raise CapsxError(f"{table.at(len(table.values) - 1)} is a total, and no signal. Delete it.")
    signals = []
    for row, values in enumerate(np.stack(list(map(table.numbers, channels)), axis=1)):
        # The UCR archive fills the end of a short signal with NaN.
        length = np.flatnonzero(~np.isnan(values).all(axis=0)).max(initial=-1) + 1
        label, group, split = (
            texts[role][row] if role in texts else None for role in ("label", "group", "split")
        )
        if split is not None and not split_named(split):
            raise CapsxError(
                f"{table.at(row)} has the split {split!r}, which is not train, validation or test. "
                "Write split_column=false if that column names no splits."
            )
        split = split and split_named(split)
        signal = Signal(values[:, :length], table.at(row), label, group, split)
        signals.append(replace(signal, label_set=sets[row]) if sets else signal)
    return signals


def _named_columns(table: NumberTable, choice: str | int) -> list[int]:
    """From A+B+C or FIRST..LAST."""
    columns: list[int] = []
    for name in names_in(choice):
        ends = [table.column(end) for end in name.split("..")]
        columns += range(min(ends), max(ends) + 1)
    return columns


def _label_sets(
    table: NumberTable, named: list[int], free: list[int], options: SignalOptions, notes: list[str]
) -> tuple[list[int], list[LabelSet]]:
    """The columns that hold several labels, and each row's, as in a listing of images."""
    assert options.multilabel
    if not (named or free):
        raise CapsxError(
            f"Say which columns of {table.file} hold the labels, as label_column=FIRST..LAST."
        )
    listing, classes = table.as_listing(named or free), options.classes or ()
    columns = listing.columns
    if not named:
        columns = find_multilabel_columns(listing, columns, classes)
    sets = read_label_sets(listing, columns, options.multilabel, classes, notes)
    return [column.position - 1 for column in columns], sets


def _check_has_one_label(table: NumberTable, labels: list[str]) -> None:
    found = dict.fromkeys(labels)
    for label in found:
        if re.search("[|;,]", label) and joins_classes(label, found):
            raise CapsxError(
                f"{table.at(labels.index(label))}: the label {label!r} joins several classes. "
                f"{MULTILABEL_ADVICE} If it is a class of its own, name them all with classes=."
            )


def _chosen(table: NumberTable, given: str | int | None, found: list[int], name: str) -> int | None:
    if given is False:
        return None
    if given is not None and given is not True:
        return table.column(given)
    if found[1:]:
        names = listed(map(table.name, found), last_word="or")
        raise CapsxError(f"Say with {name}= which column of {table.file} is meant: {names}.")
    return found[0] if found else None


def _label_column(table: NumberTable, options: SignalOptions, taken: set[int | None]) -> int | None:
    """The one that is headed so, or else the only end of the rows that can hold classes."""
    if options.label_column is False:
        if options.labelled:
            raise CapsxError("label_column=false is for use with labelled=false.")
        return None
    if options.label_column is not None:
        return table.column(options.label_column)
    if (headed := table.label_column()) is not None:
        return headed
    if not table.headings and re.search(r"_(TRAIN|TEST)\.(tsv|txt)$", table.file.name):
        return 0  # as in the UCR archive
    ends = [at for at in (0, table.width - 1) if at not in taken and _may_be_labels(table, at)]
    # A heading such as age may be that of anything, and samples may be whole numbers too.
    inner = [at for at in range(1, table.width - 1) if at not in taken]
    stands_out = len(ends) == 1 and (
        ends[0] in table.first_text or not all(_are_whole(table.values[:, at]) for at in inner)
    )
    if stands_out and table.heading(ends[0]).casefold() in ("", "y", str(ends[0])):
        return ends[0]
    if not options.labelled and (table.headings or not ends):
        return None
    raise CapsxError(
        f"Cannot tell which column of {table.file} has the labels. Say which with label_column=, "
        "as first, last, a heading or a position; or, if there are none, write "
        f"labelled=false,label_column=false. {_IF_RECORDING} {MULTILABEL_ADVICE}"
    )


def _may_be_labels(table: NumberTable, column: int) -> bool:
    values = table.values[:, column]
    if column in table.first_text:
        return len({table.cell(row, column) for row in range(len(values))}) < len(values)
    repeats = len(np.unique(values)) < len(values) or len(values) == 1
    return _are_whole(values) and repeats


def _are_whole(values: np.ndarray) -> bool:
    return bool((values == values.round()).all())


def _sample_columns(table: NumberTable, free: list[int], options: SignalOptions) -> list[list[int]]:
    """Each channel's columns, whose headings differ only in a number, as x1, x2 and so on."""
    runs: dict[str, list[int]] = {}
    for column in free:
        heading = table.heading(column)
        is_numbered = not table.headings or re.search(r"\d", heading)
        stem = _LAST_NUMBER.sub("", heading).strip(" _.")
        runs.setdefault(stem if is_numbered else f"{heading} alone", []).append(column)
    runs = {stem: run for stem, run in runs.items() if len(run) > 1}
    if options.columns is not None:
        channels = [_named_run(table, runs, name) for name in names_in(options.columns)]
        if len(set(map(len, channels))) > 1:
            raise CapsxError(f"The channels that columns= names in {table.file} differ in length.")
        if any(column not in free for channel in channels for column in channel):
            raise CapsxError(f"columns= takes in the labels, groups or splits of {table.file}.")
        return channels
    if len(runs) != 1 or "pixel" in map(str.casefold, runs):
        choice = "+".join(list(runs)[:6]) if all(runs) and runs else "FIRST..LAST"
        raise CapsxError(
            f"Cannot tell which columns of {table.file} are a signal's samples. Say which, with a "
            f"plus between channels, as columns={choice}. {_IF_RECORDING}"
        )
    (run,) = runs.values()
    first = table.values[:, run[0]]
    if not table.headings and len(first) > 3 and (np.diff(first) == 1).all():
        raise CapsxError(
            f"Column {run[0] + 1} of {table.file} counts the rows, so it may be no sample. Name "
            f"the samples, as columns={run[1] + 1}..{run[-1] + 1}. {_IF_RECORDING}"
        )
    return [_in_order(table, run)]


def _in_order(table: NumberTable, run: list[int]) -> list[int]:
    """Refuse headings such as s1, s10, s2, whose columns may have been sorted as text."""
    matches = filter(None, (_LAST_NUMBER.search(table.heading(column)) for column in run))
    steps = np.diff([float(match[0].replace(",", ".")) for match in matches])
    # The hyphen of s-1, s-2 is no minus.
    is_hyphened = all(re.search(r"\w-\d", table.heading(column)) for column in run)
    if ((-steps if is_hyphened else steps) <= 0).any():
        raise CapsxError(
            f"The headings of the samples in {table.file} do not count up. Sort the columns, or "
            f"take them as they stand with columns={table.name(run[0])}..{table.name(run[-1])}."
        )
    return run


def _named_run(table: NumberTable, runs: dict[str, list[int]], name: str) -> list[int]:
    if name in runs:
        return _in_order(table, runs[name])
    first, dots, last = name.partition("..")
    if not dots or table.column(first) >= table.column(last):
        raise CapsxError(
            f"{table.file} has no columns {name}1, {name}2 and so on. Give columns= what their "
            "headings share, or a range, as columns=FIRST..LAST."
        )
    return list(range(table.column(first), table.column(last) + 1))
