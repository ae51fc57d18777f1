"""One signal as it was read, and what mends it: filling its gaps, and changing its rate."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from capsx.core.errors import CapsxError
from capsx.data.labels.marks import LabelSet
from capsx.data.signals.options import MAX_CHANNELS, SignalOptions

_LARGEST_FACTOR = 10_000


@dataclass(frozen=True)
class Signal:
    #: (C, L), with NaN for a missing value.
    values: np.ndarray
    #: Where it is, for a message.
    place: str
    label: str | None = None
    group: str | None = None
    split: str | None = None
    file: str | None = None
    sample_rate: float | None = None
    channel_names: tuple[str, ...] = ()
    #: In place of `label`, if it may have several classes.
    label_set: LabelSet | None = None

    @property
    def length(self) -> int:
        return int(self.values.shape[1])


def hertz(rate: float) -> str:
    return f"{rate:,.10g} Hz"


def are_same_rate(first: float, second: float) -> bool:
    """A rate that is read from rounded times is not exact."""
    return math.isclose(first, second, rel_tol=1e-3)


def mended(signal: Signal, options: SignalOptions) -> Signal:
    """In float32, with no gaps, at the rate that the options give."""
    if signal.values.dtype.kind not in "biuf":
        raise CapsxError(f"{signal.place} holds {signal.values.dtype}, and no real numbers.")
    if not signal.values.size:
        raise CapsxError(f"{signal.place} has no samples.")
    if len(signal.values) > MAX_CHANNELS:
        raise CapsxError(
            f"{signal.place} has {len(signal.values):,} channels; the limit is {MAX_CHANNELS:,}."
        )
    with np.errstate(over="ignore"):
        values = signal.values.astype(np.float32)
    if np.isinf(values).any():
        raise CapsxError(f"{signal.place} has an infinite value, or one too large for float32.")
    _fill_gaps(values, signal.place, options.missing)
    rate = signal.sample_rate
    if rate and options.sample_rate and not are_same_rate(rate, options.sample_rate):
        raise CapsxError(
            f"{signal.place} states {hertz(rate)}, unlike sample_rate={options.sample_rate:.10g}. "
            f"Leave that out, or convert it with resample={options.sample_rate:.10g} instead."
        )
    rate = options.sample_rate or rate
    if options.resample:
        if rate is None:
            raise CapsxError(f"resample= needs the rate of {signal.place}. Give sample_rate= too.")
        values, rate = _resampled(values, rate, options.resample), options.resample
    return replace(signal, values=values, sample_rate=rate and float(rate))


def _fill_gaps(values: np.ndarray, place: str, how: str | None) -> None:
    gaps = np.isnan(values)
    if not gaps.any():
        return
    if how is None:
        raise CapsxError(
            f"{place} has missing values ({gaps.sum():,}), first at sample "
            f"{gaps.any(axis=0).argmax() + 1:,}. Fill them with missing=interpolate or missing=zero."
        )
    for channel, gap in zip(values, gaps, strict=True):
        if how == "zero":
            channel[gap] = 0
        elif gap.all():
            raise CapsxError(f"{place} has a channel with no value to interpolate from.")
        else:
            channel[gap] = np.interp(gap.nonzero()[0], (~gap).nonzero()[0], channel[~gap])


def _resampled(values: np.ndarray, rate: float, wanted: float) -> np.ndarray:
    from scipy.signal import resample_poly

    ratio = Fraction(wanted / rate).limit_denominator(_LARGEST_FACTOR)
    if not 1 / 1000 <= ratio <= 100:
        raise CapsxError(
            f"resample= cannot turn {hertz(rate)} into {hertz(wanted)}; the limits are 100 times "
            "up and 1,000 times down."
        )
    if ratio == 1:
        return values
    converted = resample_poly(values, ratio.numerator, ratio.denominator, axis=1, padtype="line")
    return np.asarray(converted, dtype=np.float32)
