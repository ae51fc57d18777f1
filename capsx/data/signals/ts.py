"""The `.ts` files of sktime and the UEA archive. Colons part the channels, and the label is last."""

from pathlib import Path

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.listing.text import read_text
from capsx.data.signals.numbers import as_number, is_missing
from capsx.data.signals.signal import Signal


def read_ts(file: Path, labelled: bool) -> list[Signal]:
    lines = (
        (number, line.strip())
        for number, line in enumerate(read_text(file).split("\n"), 1)
        if line.strip() and not line.lstrip().startswith(("#", "%"))
    )
    header: dict[str, list[str]] = {}
    for _, line in lines:
        key, *words = line.split()
        header[key.casefold()] = words
        if "@data" in header:
            break
    else:
        raise CapsxError(f"{file} has no line @data, so it is no .ts file of signals.")
    said = {key for key, words in header.items() if words and words[0].casefold() == "true"}
    if "@timestamps" in said:
        raise CapsxError(f"{file} has time stamps. Save evenly spaced values without them.")
    if labelled and "@classlabel" not in said:
        raise CapsxError(f"{file} declares no classes. Open it with labelled=false.")
    classes = {name.casefold(): name for name in header.get("@classlabel", [])[1:]}
    spellings = set(header.get("@classlabel", [])[1:])
    signals = []
    for number, line in lines:
        place, parts, label = f"{file}, line {number}", line.split(":"), None
        if said & {"@classlabel", "@targetlabel"}:
            label = parts.pop().strip()
        if labelled and label not in spellings:
            if not label or (
                classes.get(label.casefold()) is None if classes else is_missing(label)
            ):
                raise CapsxError(
                    f"{place} ends in {(label or '')[:40]!r}, which is no class of it."
                )
            label = classes.get(label.casefold(), label)
        values = _channels(parts, place)
        stated = header.get("@serieslength", []) if "@equallength" in said else []
        if stated and stated[0] != str(values.shape[1]):
            raise CapsxError(f"{place} has {values.shape[1]} samples, and not {stated[0]}.")
        signals.append(Signal(values, place, label if labelled else None))
    if not signals:
        raise CapsxError(f"{file} has no signals.")
    return signals


def _channels(parts: list[str], place: str) -> np.ndarray:
    channels = []
    for part in parts:
        cells = part.split(",")
        numbers = list(map(as_number, cells))
        if None in numbers:
            raise CapsxError(
                f"{place} has {cells[numbers.index(None)][:40]!r}, which is no number."
            )
        channels.append(numbers)
    if len(set(map(len, channels))) != 1:
        raise CapsxError(f"{place} needs channels that are all of one length.")
    return np.array(channels, dtype=np.float64)
