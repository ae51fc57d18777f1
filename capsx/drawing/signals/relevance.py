"""A signal or its spectrum, with its relevance beneath."""

from dataclasses import dataclass

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from torch import Tensor

from capsx.core import Domain, Frequency
from capsx.drawing.cell_figures import Cell
from capsx.drawing.pictures import Picture, scaled_map
from capsx.drawing.signals.lines import LINE_COLOUR, mark_stretches, show_lines
from capsx.drawing.style import Style

#: A cell's default width in inches, and its height over its width.
SIGNAL_WIDTH, SIGNAL_ASPECT = 4.6, 0.5
_LEFT, _WIDTH = 0.17, 0.7  # shares of the cell


@dataclass(frozen=True)
class SignalMaps:
    """How one method's maps of signals are drawn."""

    domain: Domain
    sample_rate: float | None
    signed: bool
    style: Style

    def draw(self, cell: Cell, picture: Picture, raw: Tensor) -> None:
        signal, raw, rate = picture.pixels, raw.detach().cpu(), self.sample_rate or 1
        times = self.domain.times(signal.shape[1])
        cycles = self.domain.frequencies(signal.shape[1])
        above, beneath = cell.axes(_LEFT, 0.62, _WIDTH, 0.37), cell.axes(_LEFT, 0.15, _WIDTH, 0.42)
        frequency_label = f"frequency ({Frequency.unit(self.sample_rate)})"
        if times is None:
            assert cycles is not None
            frequencies = rate * cycles.numpy()
            above.plot(frequencies, Frequency.amplitudes(signal).numpy(), color=LINE_COLOUR, lw=0.6)
            above.set_ylim(bottom=0)
            above.set_xlim(np.array([-0.01, 0.51]) * rate)
            above.set_ylabel("amplitude", size=7)
            self._show_terms(beneath, frequencies, raw)
            beneath.set_xlabel(frequency_label, size=7, labelpad=1)
        else:
            self._show_signal(above, picture)
            if cycles is None:
                self._show_terms(beneath, times.numpy() / rate, raw)
            else:
                self._show_picture(beneath, times.numpy() / rate, rate * cycles.numpy(), raw)
                beneath.set_ylabel(frequency_label.replace(" (cycles", "\n(cycles"), size=7)
                above.set_xlim(beneath.get_xlim())  # the outermost frames overhang the signal
                cell.colour_bar(0.15, 0.42, self.signed, self.style)
            unit = "s" if self.sample_rate else "samples"
            beneath.set_xlabel(f"time ({unit})", size=7, labelpad=1)
        beneath.set_xlim(above.get_xlim())
        above.tick_params(labelbottom=False)

    def _show_signal(self, axes: Axes, picture: Picture) -> None:
        rate, channels = self.sample_rate or 1, len(picture.pixels)
        show_lines(axes, picture.pixels, rate)
        axes.set_ylabel("signal" if channels == 1 else f"{channels} channels", size=7)
        if channels > 1:
            axes.set_yticks([])
        if picture.mask is not None:
            mark_stretches(axes, picture.mask, rate)

    def _show_terms(self, axes: Axes, places: np.ndarray, raw: Tensor) -> None:
        """What a heatmap would leave out is grey, unless the method's sign means something."""
        colours = matplotlib.colormaps.get_cmap(self.style.colours(signed=True))
        values = raw.numpy()
        for part, colour in (
            (values.clip(min=0), colours(0.95)),
            (values.clip(max=0), colours(0.05) if self.signed else "0.6"),
        ):
            axes.fill_between(
                places, part, step="mid", color=colour, lw=0.4, alpha=self.style.alpha
            )
        axes.axhline(0, color="0.3", lw=0.6)
        axes.yaxis.set_major_locator(MaxNLocator(4))
        axes.yaxis.set_major_formatter("{x:.3g}")
        axes.set_ylabel("relevance", size=7)

    def _show_picture(
        self, axes: Axes, times: np.ndarray, frequencies: np.ndarray, raw: Tensor
    ) -> None:
        axes.imshow(
            scaled_map(raw, self.signed).numpy(),
            cmap=self.style.colours(self.signed),
            vmin=-1 if self.signed else 0,
            vmax=1,
            alpha=self.style.alpha,
            extent=(*_edges(times), *_edges(frequencies)),
            origin="lower",
            aspect="auto",
        )


def _edges(centres: np.ndarray) -> tuple[float, float]:
    half = (centres[1] - centres[0]) / 2
    return centres[0] - half, centres[-1] + half
