"""The markers that `planted` adds to signals."""

import math
from typing import Literal

import torch
from torch import Tensor

Kind = Literal["burst", "tone"]
#: In cycles per sample. Settings are chosen on one set and reported on the other.
_FREQUENCIES = {"default": (0.08, 0.18, 0.28, 0.38), "validation": (0.11, 0.21, 0.31, 0.41)}
#: In standard deviations of the signal that they are added to.
_AMPLITUDES = {"burst": 2.0, "tone": 0.4}
_SHORTEST_BURST, _BURSTS_IN_A_SIGNAL = 12, 16


def marker_frequencies(markers: str, length: int) -> list[float]:
    """In cycles per sample, each on a bin of the spectrum of a signal of this length."""
    return [round(frequency * length) / length for frequency in _FREQUENCIES[markers]]


def frequency_name(frequency: float, sample_rate: float | None) -> str:
    return f"{frequency * sample_rate:.4g} Hz" if sample_rate else f"{frequency:.3f} per sample"


def standardised(signal: Tensor) -> Tensor:
    """Each channel at mean 0 and deviation 1, so that a marker is as clear in every signal."""
    deviation, mean = torch.std_mean(signal, dim=1, correction=0, keepdim=True)
    return (signal - mean) / torch.where(deviation > 0, deviation, 1.0)


def wave(kind: Kind, frequency: float, phase: float, length: int) -> Tensor:
    """A tone as long as the signal, or a shorter burst under a Hann window."""
    if kind == "burst":
        length = max(_SHORTEST_BURST, length // _BURSTS_IN_A_SIGNAL)
    steps = torch.arange(length, dtype=torch.float64)
    values = _AMPLITUDES[kind] * torch.sin(2 * math.pi * frequency * steps + phase)
    if kind == "burst":
        values *= torch.sin(math.pi * (steps + 0.5) / length).square()
    return values.float()
