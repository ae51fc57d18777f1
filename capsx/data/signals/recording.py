"""One recording in a `.mat`, `.wav`, `.npy` or text file."""

import re
import struct
import warnings
import zlib
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.listing import headings
from capsx.data.listing.text import MAX_BYTES
from capsx.data.signals.numbers import NumberTable
from capsx.data.signals.options import SignalOptions, names_in
from capsx.data.signals.signal import Signal
from capsx.drawing.words import listed

BINARY_SUFFIXES = (".mat", ".wav", ".npy")
_DAMAGED = (ValueError, TypeError, EOFError, OSError, IndexError, struct.error, zlib.error)
_TIMES = ("t", "time", "timestamp", "date", "datetime", "elapsed", "seconds", "milliseconds")
_SECONDS = {"s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "milliseconds": 1e-3, "us": 1e-6}
_MOST_PLAIN_CHANNELS, _LEAST_RATIO = 16, 4


def read_recording(file: Path, options: SignalOptions, notes: list[str]) -> list[Signal]:
    """The whole of it; or, where a column has labels, each stretch that has one label."""
    suffix = file.suffix.lower()
    if suffix not in BINARY_SUFFIXES:
        options.refuse(("variable", "channels"), f"a table such as {file.name}")
        return _read_columns(NumberTable(file, options.decimal), options, notes)
    options.refuse(("columns", "time_column", "label_column", "decimal"), f"a {suffix} file")
    if suffix != ".mat":
        options.refuse(("variable",), f"a {suffix} file")
    if file.stat().st_size > MAX_BYTES:
        raise CapsxError(f"{file} is larger than the limit of {MAX_BYTES // 2**20:,} MB.")
    try:
        if suffix == ".npy":
            stored = np.load(file, mmap_mode="r", allow_pickle=False)
            return [Signal(_channels_first(np.array(stored), str(file), options), str(file))]
        return [_read_mat(file, options) if suffix == ".mat" else _read_wav(file)]
    except CapsxError:
        raise
    except _DAMAGED as error:
        raise CapsxError(f"Cannot read {file}: {error}") from error


def channels_are_last(sides: tuple[int, ...], what: str, channels: str | None) -> bool:
    """Of two axes, the channels' is known only if it is short, and far shorter than the other."""
    if channels:
        return channels == "last"
    short, long = sorted(sides)
    if short > 1 and (short > _MOST_PLAIN_CHANNELS or long < _LEAST_RATIO * short):
        raise CapsxError(
            f"Cannot tell which axis of {what} is time. Say channels=first for {sides[0]:,} "
            f"channels of {sides[1]:,} samples, or channels=last for the reverse."
        )
    return sides[1] < sides[0]


def _channels_first(values: np.ndarray, what: str, options: SignalOptions) -> np.ndarray:
    if values.ndim == 1:
        return values[None]
    if values.ndim != 2:
        raise CapsxError(
            f"{what} has the shape {values.shape}, and a recording has one or two axes. Save many "
            "signals in a .npz, with their labels."
        )
    return values.T if channels_are_last(values.shape, what, options.channels) else values


def _read_wav(file: Path) -> Signal:
    """Whole numbers are scaled to -1 to 1, so that files of any depth agree."""
    from scipy.io import wavfile

    with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
        warnings.filterwarnings("error", "Reached EOF")
        try:
            rate, values = wavfile.read(file)
        except (wavfile.WavFileWarning, UnboundLocalError, ZeroDivisionError) as error:
            raise CapsxError(f"{file} is cut short or damaged.") from error
    if values.dtype.kind in "iu":
        half = 2.0 ** (8 * values.itemsize - 1)
        values = (values.astype(np.float32) - (half if values.dtype.kind == "u" else 0)) / half
    return Signal(np.atleast_2d(values.T), str(file), sample_rate=float(rate) or None)


def _read_mat(file: Path, options: SignalOptions) -> Signal:
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    try:
        stored = _arrays_in(loadmat(file, simplify_cells=True))
    except NotImplementedError as error:
        raise CapsxError(f"{file} is of MATLAB's version 7.3. Save it with -v7.") from error
    except MatReadError as error:
        raise CapsxError(f"Cannot read {file}: {error}.") from error
    names = [name for name, values in stored.items() if values.size > 1]
    if not names:
        raise CapsxError(f"{file} has no array of numbers.")
    if options.variable is not None:
        names = [_variable(file, names, wanted) for wanted in names_in(options.variable)]
    elif names[1:]:
        short = [re.sub(r"^X\d+_", "", name) for name in names]
        raise CapsxError(
            f"{file} has the variables {listed(names, 12)}. Say which is the signal by a part of "
            f"its name, as variable={short[0]}, or take several channels with "
            f"variable={short[0]}+{short[1]}."
        )
    channels = [_channels_first(stored[name], f"{name} in {file}", options) for name in names]
    if len({each.shape[1] for each in channels}) > 1:
        raise CapsxError(f"In {file}, {listed(names)} differ in length. Choose with variable=.")
    rates = {
        float(values.item())
        for name, values in stored.items()
        if headings.folded(name.rpartition(".")[2]) in ("fs", "samplerate", "samplingrate")
        and values.size == 1
        and values.dtype.kind != "c"
        and 0 < values.item() < np.inf
    }
    rate = rates.pop() if len(rates) == 1 else None
    return Signal(np.concatenate(channels), str(file), sample_rate=rate)


def _arrays_in(struct: dict[str, object], prefix: str = "") -> dict[str, np.ndarray]:
    """Its numbers by name. A struct's fields are named as in MATLAB, as bearing.gs."""
    found: dict[str, np.ndarray] = {}
    for name, value in struct.items():
        if isinstance(value, dict):
            found |= _arrays_in(value, f"{prefix}{name}.")
        elif isinstance(value, np.ndarray | int | float) and np.result_type(value).kind in "biufc":
            found[prefix + name] = np.asarray(value)
    return found


def _variable(file: Path, names: list[str], wanted: str) -> str:
    matches = [name for name in names if wanted.casefold() in name.casefold()]
    if wanted in names or len(matches) == 1:
        return wanted if wanted in names else matches[0]
    # Some of CWRU's files hold another's variables too. A file's own have its number.
    numbers = [int(number) for number in re.findall(r"\d+", file.stem)[-1:]]
    own = [name for name in matches if any(name.startswith(f"X{n:03}_") for n in numbers)]
    if len(own) == 1:
        return own[0]
    raise CapsxError(
        f"variable={wanted} must match one variable of {file}, which has {listed(names, 12)}."
    )


def _read_columns(table: NumberTable, options: SignalOptions, notes: list[str]) -> list[Signal]:
    given = options.label_column
    label = (
        table.label_column() if given is None else None if given is False else table.column(given)
    )
    time = _time_column(table, options)
    if options.columns is not None:
        channels = [table.column(name) for name in names_in(options.columns)]
        if label in channels:
            raise CapsxError(f"columns= takes in the labels of {table.file}.")
    else:
        channels = [at for at in range(table.width) if at not in (label, time)]
        if not channels:
            raise CapsxError(f"{table.file} has no column of samples. Name it with columns=.")
        for column in channels:
            _check_is_channel(table, column, options)
    names = tuple(map(table.heading, channels)) if table.headings else ()
    if names or len(channels) < table.width:
        notes.append(f"The channels are the columns {listed(map(table.name, channels), 12)}.")
    rate = None if time is None else _rate_of(table, time)
    whole = Signal(
        table.numbers(channels).T, str(table.file), sample_rate=rate, channel_names=names
    )
    if label is None or not options.labelled:
        return [whole]
    stretches, start = [], 0
    for name, run in groupby(table.texts(label, "label")):
        end = start + len(list(run))
        values = whole.values[:, start:end]
        stretches.append(replace(whole, values=values, label=name, place=table.at(start)))
        start = end
    return stretches


def _time_unit(heading: str) -> str | None:
    """The unit of a heading that says time, which may be empty; None for any other heading."""
    words = headings.words(heading)
    if not words or words[0] not in _TIMES or (words[0] == "t" and re.search(r"\d", heading)):
        return None  # T3 is an electrode
    return words[-1] if words[-1] in _SECONDS else ""


def _time_column(table: NumberTable, options: SignalOptions) -> int | None:
    if options.time_column is False:
        return None
    if options.time_column is not None and options.time_column is not True:
        return table.column(options.time_column)
    for column, heading in enumerate(table.headings):
        rises = column in table.first_text or table.values[-1, column] > table.values[0, column]
        unit = _time_unit(heading)
        # With no unit, T may be a temperature.
        if rises and (unit or (unit is not None and headings.words(heading)[0] != "t")):
            return column
    return None


def _check_is_channel(table: NumberTable, column: int, options: SignalOptions) -> None:
    """Times, counters and ids are numbers too."""
    values, heading = table.values[:, column], table.heading(column)
    steps = np.diff(values[~np.isnan(values)])
    rises = len(steps) > 2 and (steps >= 0).all() and (steps > 0).any()
    is_named = heading and (_time_unit(heading) is not None or headings.is_identifier(heading))
    if (rises or is_named) and options.time_column is not False:
        raise CapsxError(
            f"Column {table.name(column)} of {table.file} may be the time or a counter. Say "
            f"time_column={table.name(column)} if it is the time, name the channels with columns=, "
            "or say time_column=false if every column is a channel."
        )


def _rate_of(table: NumberTable, column: int) -> float | None:
    """Known only where the heading has a unit. Times that are not evenly spaced are refused."""
    if column in table.first_text or len(table.values) < 2:
        return None
    times = table.values[:, column]
    step = (times[-1] - times[0]) / (len(times) - 1)
    misses = np.nan_to_num(np.abs(np.diff(times) - step), nan=np.inf)
    if not step > 0 or misses.max() > 0.75 * step:
        raise CapsxError(
            f"{table.at(int(misses.argmax()) + 1)}: the times are not evenly spaced. To take the "
            "rows as even all the same, say time_column=false and name the channels with columns=."
        )
    unit = _SECONDS.get(_time_unit(table.heading(column)) or "")
    return float(f"{1 / (step * unit):.5g}") if unit else None
