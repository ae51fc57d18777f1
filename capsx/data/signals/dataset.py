"""Signals in memory, padded to one length."""

import copy
import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.errors import CapsxError
from capsx.core.memory_limit import memory_limit_gb
from capsx.core.preprocessing import Preprocessing
from capsx.data.arrays.archive import MEMORY_LIMIT_GB
from capsx.data.arrays.masked import MaskedArrays
from capsx.data.signals.options import MAX_LENGTH, SignalOptions
from capsx.data.signals.signal import Signal


class SignalData(MaskedArrays):
    #: True where the signals are cut from recordings, so that those of a group are much alike.
    are_windows = False
    #: The longest of signals that capsx padded unasked, and so may pad to a model's length.
    longest: int | None = None

    def __init__(
        self, signals: Sequence[Signal], length: int, labels: Tensor, classes: Sequence[str]
    ) -> None:
        channels = len(signals[0].values)
        size, limit = 4 * len(signals) * channels * length / 2**30, memory_limit_gb(MEMORY_LIMIT_GB)
        if size > limit:
            raise CapsxError(
                f"{len(signals):,} signals of {length:,} samples take {size:,.1f} GB; the limit is "
                f"{limit:g} GB. Raise hop=, or CAPSX_MAX_MEMORY_GB if the machine has that much."
            )
        values = np.zeros((len(signals), channels, length), dtype=np.float32)
        for row, signal in zip(values, signals, strict=True):
            row[:, : signal.length] = signal.values[:, :length]
        super().__init__(torch.from_numpy(values), labels, classes)
        self.preprocessing = Preprocessing(channels, (length,), sample_rate=signals[0].sample_rate)
        self._files = [signal.file for signal in signals]

    def path(self, index: int) -> str | None:
        return self._files[index]

    def padded_to(self, length: int) -> Self:
        data = copy.copy(self)
        data.images = F.pad(self.images, (0, length - self.images.shape[2]))
        data.preprocessing = dataclasses.replace(self.preprocessing, size=(length,))
        return data


def common_length(signals: list[Signal], options: SignalOptions, notes: list[str]) -> int:
    shortest, longest = (pick(signal.length for signal in signals) for pick in (min, max))
    length = options.length or longest
    if length > MAX_LENGTH:
        raise CapsxError(
            f"A signal of {length:,} samples is longer than the limit of {MAX_LENGTH:,}. Cut "
            "recordings into windows, as with window=2048."
        )
    if shortest < length:
        notes.append(f"Signals of as few as {shortest:,} samples are padded with zeros at the end.")
    if longest > length:
        notes.append(f"Signals of up to {longest:,} samples lose their ends.")
    return length
