"""A panel for each class: its mean spectrum, and the frequencies that speak for it."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsx.plugins.analyses.frequencies.measuring import ClassFrequencies, Frequencies
from capsx.toolkit import cut_name, drawn_names, new_figure, styled

MOST_DRAWN_CLASSES = 30
_LONGEST_NAME = 30
_FOR, _AGAINST, _SPECTRUM, _BAND = "#c0182b", "#2166ac", "0.75", "#fdf0c2"


@styled
def frequencies_figure(found: Frequencies) -> Figure:
    names = drawn_names([each.name for each in found.classes])
    drawn = [label for label, each in enumerate(found.classes) if each.sampled][:MOST_DRAWN_CLASSES]
    columns = 1 if len(drawn) <= 3 else 2
    rows = math.ceil(len(drawn) / columns)
    figure = new_figure(7.2, 0.8 + 0.95 * rows)
    for place, label in enumerate(drawn):
        each, axes = found.classes[label], figure.add_subplot(rows, columns, place + 1)
        _show_class(axes, each, np.array(found.bins))
        axes.set_title(cut_name(names[label], label, _LONGEST_NAME), loc="left", pad=2)
        facts = [f"{each.recognised:,} of {each.sampled:,} recognised"] if found.labelled else []
        facts += [] if each.bias_share is None else [f"biases {each.bias_share:.0%}"]
        axes.set_title(", ".join(facts), loc="right", size=7, pad=2)
        axes.tick_params(labelbottom=place + columns >= len(drawn))
    figure.supxlabel(f"frequency ({found.unit})", size=9)
    key = {
        label: handle
        for axes in figure.axes
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(key.values(), key.keys(), loc="outside upper center", ncols=len(key), fontsize=8)
    return figure


def _show_class(axes: Axes, each: ClassFrequencies, bins: np.ndarray) -> None:
    """The terms and the spectrum are each scaled to their own peak."""
    half = (bins[1] - bins[0]) / 2
    axes.set(xlim=(-0.01 * bins[-1] - half, bins[-1] + half), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.tick_params(labelsize=8)
    if not each.recognised:
        return
    terms, amplitudes = (
        np.array(values) / (np.abs(values).max() or 1) for values in (each.terms, each.amplitudes)
    )
    for values, colour, label in (
        (amplitudes, _SPECTRUM, "mean spectrum"),
        (terms.clip(min=0), _FOR, "for the class"),
        (terms.clip(max=0), _AGAINST, "against it"),
    ):
        axes.fill_between(bins, values, step="mid", color=colour, lw=0.3, label=label)
    for band in each.bands:
        span = (band.low - half, band.high + half)
        axes.axvspan(*span, color=_BAND, lw=0, zorder=0, label="strongest bands")
    axes.axhline(0, color="0.3", lw=0.6)
