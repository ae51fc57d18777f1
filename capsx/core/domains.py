"""What the cells of a map stand for: the input's own places, or a signal's frequencies."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.errors import CapsxError
from capsx.core.options import in_range

#: Each sample lies in this many frames.
FRAMES_PER_SAMPLE = 4
_USUAL_FRAME = 64


class Domain:
    """The input's own grid: a cell for each sample, pixel or voxel. Subclasses have other cells."""

    name = "time"

    @property
    def is_input_grid(self) -> bool:
        """Whether its maps can be laid over the input, as masks and metrics need."""
        return True

    def map_size(self, size: Sequence[int]) -> tuple[int, ...]:
        """The size of a map, for an input of this size."""
        return tuple(size)

    def terms(self, gradient: Tensor, change: Tensor) -> Tensor:
        """Split the dot product of two (B, C, *S) tensors into a term for each cell."""
        return (gradient * change).sum(dim=1)

    def hidden(self, inputs: Tensor, shapes: Tensor, baseline: Tensor) -> Tensor:
        """(B, n, C, *S): each input with the cells of each of its n shapes at the baseline."""
        return torch.where(shapes[:, :, None], baseline, inputs[:, None])

    def times(self, length: int) -> Tensor | None:
        """Where a signal's cells lie, in samples; None if they have no time."""
        return torch.arange(length, dtype=torch.float64)

    def frequencies(self, length: int) -> Tensor | None:
        """The frequencies of a signal's cells, in cycles per sample; None if they have none."""
        return None


INPUT_GRID = Domain()


class _Fourier(Domain, ABC):
    """Coefficients that keep dot products, so that their terms have the sum of those in time."""

    @property
    def is_input_grid(self) -> bool:
        return False

    @abstractmethod
    def _filtered(self, signals: Tensor, shapes: Tensor) -> Tensor:
        """What the coefficients within the shapes add to the signals. The two broadcast."""

    def hidden(self, inputs: Tensor, shapes: Tensor, baseline: Tensor) -> Tensor:
        return inputs[:, None] - self._filtered((inputs - baseline)[:, None], shapes[:, :, None])


class Frequency(_Fourier):
    """A cell for each bin of a signal's Fourier transform."""

    name = "frequency"

    @staticmethod
    def unit(sample_rate: float | None) -> str:
        """What frequencies are given in: hertz if the sample rate is known."""
        return "Hz" if sample_rate else "cycles per sample"

    @staticmethod
    def amplitudes(signals: Tensor) -> Tensor:
        """From (..., C, N) signals to (..., bins): each sine's amplitude, as the channels' RMS.

        Examples:
            >>> Frequency.amplitudes(torch.tensor([[4.0, 1.0, -2.0, 1.0]]))
            tensor([1., 3., 0.])
        """
        length = signals.shape[-1]
        sizes = torch.fft.rfft(signals).abs().square().mean(dim=-2).sqrt() / length
        return _with_mirrors(sizes, length)

    def map_size(self, size: Sequence[int]) -> tuple[int, ...]:
        return (size[0] // 2 + 1,)

    def terms(self, gradient: Tensor, change: Tensor) -> Tensor:
        return _terms_by_bin(gradient, change).sum(dim=1)

    def _filtered(self, signals: Tensor, shapes: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(signals) * shapes, signals.shape[-1])

    def times(self, length: int) -> None:
        return None

    def frequencies(self, length: int) -> Tensor:
        return torch.fft.rfftfreq(length, dtype=torch.float64)


@dataclass(frozen=True)
class TimeFrequency(_Fourier):
    """A cell for each bin of each of a signal's overlapping frames.

    The signal is padded with zeros until every sample lies in four frames. The squares of their
    windows then add up to 1 everywhere, which `torch.stft`'s own padding does not give.
    """

    #: In samples, a multiple of 4. By default 64, or less where that is over a quarter of the signal.
    frame: int | None = None
    name = "time-frequency"

    def __post_init__(self) -> None:
        if self.frame is not None and in_range("frame", self.frame, 1) % FRAMES_PER_SAMPLE:
            raise CapsxError(f"frame must be a multiple of {FRAMES_PER_SAMPLE}, got {self.frame}.")

    def frame_and_hop(self, length: int) -> tuple[int, int]:
        """In samples, for a signal of this length."""
        if self.frame and self.frame > length:
            raise CapsxError(
                f"frame must be at most the signals' {length} samples, got {self.frame}."
            )
        fitting = 2 ** int(math.log2(max(length / 4, FRAMES_PER_SAMPLE)))
        frame = self.frame or min(_USUAL_FRAME, fitting)
        return frame, frame // FRAMES_PER_SAMPLE

    def map_size(self, size: Sequence[int]) -> tuple[int, ...]:
        frame, hop = self.frame_and_hop(size[0])
        return (frame // 2 + 1, math.ceil(size[0] / hop) + FRAMES_PER_SAMPLE - 1)

    def terms(self, gradient: Tensor, change: Tensor) -> Tensor:
        return _terms_by_bin(self._frames(gradient), self._frames(change)).sum(dim=1).mT

    def _window(self, signals: Tensor) -> Tensor:
        frame, hop = self.frame_and_hop(signals.shape[-1])
        window = torch.hann_window(frame, dtype=signals.dtype, device=signals.device)
        return (window * 2 * hop / frame).sqrt()

    def _frames(self, signals: Tensor) -> Tensor:
        """From (..., N) to windowed (..., frames, L)."""
        length = signals.shape[-1]
        frame, hop = self.frame_and_hop(length)
        padded = F.pad(signals, (frame - hop, frame - hop + -length % hop))
        return padded.unfold(-1, frame, hop) * self._window(signals)

    def _filtered(self, signals: Tensor, shapes: Tensor) -> Tensor:
        length = signals.shape[-1]
        frame, hop = self.frame_and_hop(length)
        kept = torch.fft.rfft(self._frames(signals)) * shapes.mT
        frames = torch.fft.irfft(kept, frame) * self._window(signals)
        # Each stretch of one hop is the last quarter of a frame, the third of the next, and so on.
        quarters, count = frames.split(hop, dim=-1)[::-1], math.ceil(length / hop)
        aligned = [part[..., later : later + count, :] for later, part in enumerate(quarters)]
        return torch.stack(aligned).sum(dim=0).flatten(-2)[..., :length]

    def times(self, length: int) -> Tensor:
        frame, hop = self.frame_and_hop(length)
        starts = hop * torch.arange(self.map_size([length])[1], dtype=torch.float64) - (frame - hop)
        return starts + frame / 2

    def frequencies(self, length: int) -> Tensor:
        return torch.fft.rfftfreq(self.frame_and_hop(length)[0], dtype=torch.float64)


def _terms_by_bin(first: Tensor, second: Tensor) -> Tensor:
    """Parseval's terms along the last axis."""
    length = first.shape[-1]
    products = (torch.fft.rfft(first).conj() * torch.fft.rfft(second)).real / length
    return _with_mirrors(products, length)


def _with_mirrors(values: Tensor, length: int) -> Tensor:
    """Double each bin that stands for a negative frequency too: all but zero and Nyquist's."""
    bins = torch.arange(values.shape[-1], device=values.device)
    return torch.where((bins > 0) & (2 * bins < length), 2 * values, values)
