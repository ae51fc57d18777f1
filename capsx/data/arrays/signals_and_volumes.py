"""Signals and volumes as they are saved in arrays."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.arrays.archive import StoredArray
from capsx.data.arrays.masked import MaskedArrays
from capsx.data.signals.dataset import SignalData, common_length
from capsx.data.signals.options import SIGNALS_ONLY, SignalOptions
from capsx.data.signals.recording import channels_are_last
from capsx.data.signals.signal import Signal, mended

_FOR_ARRAYS = ("sample_rate", "resample", "length", "missing")
_MOST_CHANNELS = 4


def read_with_axes(stored: StoredArray, num_axes: int, channels: str | None) -> np.ndarray:
    """(N, C, L) or (N, C, D, H, W), with the stored values."""
    if channels not in (None, "first", "last"):
        raise CapsxError(f"channels= is first or last, got {channels!r}.")
    shape = stored.shape
    if len(shape) not in (num_axes + 1, num_axes + 2) or 0 in shape:
        sides = "L" if num_axes == 1 else "D, H, W"
        raise CapsxError(
            f"With spatial_axes={num_axes}, its {stored.name} must be (N, {sides}), (N, C, {sides}) "
            f"or (N, {sides}, C), got {shape}."
        )
    if stored.dtype.kind not in "biufO":
        raise CapsxError(f"Its {stored.name} must be real numbers, got {stored.dtype}.")
    if len(shape) == num_axes + 1:
        return stored.read()[:, None]
    if num_axes == 1:
        are_last = channels_are_last(shape[1:], f"its {stored.name}", channels)
    elif channels or (shape[1] <= _MOST_CHANNELS) != (shape[-1] <= _MOST_CHANNELS):
        are_last = channels == "last" if channels else shape[-1] < shape[1]
    else:
        raise CapsxError(f"Say where the channels of {shape} are: channels=first or channels=last.")
    return np.moveaxis(stored.read(), -1, 1) if are_last else stored.read()


def signal_data(
    stored: np.ndarray, labels: Tensor, classes: Sequence[str], options: SignalOptions
) -> SignalData:
    options.refuse([name for name in SIGNALS_ONLY if name not in _FOR_ARRAYS], "a .npz")
    signals = [mended(Signal(row, f"Signal {index}"), options) for index, row in enumerate(stored)]
    notes: list[str] = []
    data = SignalData(signals, common_length(signals, options, notes), labels, classes)
    data.notes = notes
    return data


def volume_data(stored: np.ndarray, labels: Tensor, classes: Sequence[str]) -> MaskedArrays:
    """Bytes are divided by 255, as in a tensor. Other values are kept, so all have one scale."""
    with np.errstate(over="ignore"):
        values = np.ascontiguousarray(stored, np.uint8 if stored.dtype == np.uint8 else np.float32)
    if not np.isfinite([values.min(), values.max()]).all():
        raise CapsxError("Volumes must be finite, but there is a NaN or an infinite value.")
    return MaskedArrays(torch.from_numpy(values), labels, classes)
