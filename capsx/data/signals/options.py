"""What a user may say of signal files."""

import dataclasses
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from capsx.core.errors import CapsxError
from capsx.core.options import in_range
from capsx.data.labels.marks import MultilabelOptions

MAX_LENGTH, MAX_CHANNELS = 2**16, 1024


@dataclass(frozen=True)
class SignalOptions:
    #: Cut each recording into windows of so many samples, which start `hop` samples apart.
    window: int | None = None
    hop: int | None = None
    #: In hertz: that of files that state none, and that to which all are converted.
    sample_rate: float | None = None
    resample: float | None = None
    #: Pad each signal with zeros, or cut off its end, to so many samples.
    length: int | None = None
    #: The variables of a `.mat`, or the columns of a table, that are the channels.
    variable: str | Sequence[str] | None = None
    columns: str | int | Sequence[str] | None = None
    time_column: str | int | bool | None = None
    decimal: Literal["comma", "point"] | None = None
    missing: Literal["interpolate", "zero"] | None = None
    labels_from: Literal["folders", "names"] | None = None
    label_pattern: str | None = None
    split_by_time: bool = False
    # Images have these too.
    channels: str | None = None
    label_column: str | int | None = None
    split_column: str | int | bool | None = None
    group_column: str | int | bool | None = None
    group_pattern: str | None = None
    classes: Sequence[str] | None = None
    labelled: bool = True
    multilabel: MultilabelOptions | None = None

    def __post_init__(self) -> None:
        for name in ("window", "length"):
            if getattr(self, name) is not None:
                in_range(name, getattr(self, name), 2, MAX_LENGTH)
        for name in ("sample_rate", "resample"):
            if getattr(self, name) is not None:
                in_range(name, getattr(self, name), 1e-9, 1e12)
        if self.hop is not None:
            in_range("hop", self.hop, 1)
        if self.channels not in (None, "first", "last"):
            raise CapsxError(f"channels= is first or last, got {self.channels!r}.")
        if self.window is None:
            self.refuse(("hop", "split_by_time"), "signals that are not cut with window=")
        else:
            self.refuse(("length",), "use beside window=")

    def given(self) -> list[str]:
        """The names of those that are not at their defaults."""
        fields = dataclasses.fields(self)
        return [each.name for each in fields if getattr(self, each.name) is not each.default]

    def refuse(self, names: Sequence[str], what: str) -> None:
        """An option that would have no effect is a mistake."""
        for name in self.given():
            if name in names:
                raise CapsxError(f"{name}= is not for {what}.")


#: The options that only signals have.
SIGNALS_ONLY = (
    *("window", "hop", "sample_rate", "resample", "length", "variable", "columns", "time_column"),
    *("decimal", "missing", "labels_from", "label_pattern", "split_by_time"),
)


def names_in(given: str | int | Sequence[str]) -> list[str]:
    """From a list, or from text such as `x+y`."""
    names = re.split(r"\s*\+\s*", str(given)) if isinstance(given, str | int) else given
    return [str(name) for name in names]
