"""The ranking study's charts: the paper's Figures 3 to 6 and 8."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axis import Axis
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from capsx.drawing.figures import new_figure, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.study.ranking.examples import CloseUp
from capsx.study.ranking.ranked_images import RankedImages

#: Beyond this many classes, names and counts no longer fit on a chart.
MOST_NAMED = 62


def _name_ticks(axis: Axis, names: Sequence[str]) -> None:
    if len(names) <= MOST_NAMED:
        upright = axis.axis_name == "x" and max(map(len, names)) > 3  # type: ignore[attr-defined]
        labels = [wrapped(name, 18, 1) for name in names]
        axis.set_ticks(range(len(names)), labels, rotation=90 if upright else 0, size=8)


def _extent(count: int, each: float) -> float:
    """The inches that a chart needs along an axis of `count` classes."""
    return 1.6 + each * min(max(count, 10), MOST_NAMED)


@styled
def capsules_figure(close: CloseUp, classes: Sequence[str]) -> Figure:
    whole, classes = close.capsules.numpy(), drawn_names(classes)
    masked = whole * (np.arange(len(whole)) == close.label)[:, None]
    figure = new_figure(7, _extent(len(whole), 0.13))
    largest = float(np.abs(whole).max()) or 1
    titles = ("all class capsules", f"masked for {wrapped(classes[close.label], 24, 1)}")
    for axes, values, title in zip(figure.subplots(1, 2), (whole, masked), titles, strict=True):
        picture = axes.imshow(values, cmap="bwr", vmin=-largest, vmax=largest, aspect="auto")
        axes.set(
            title=title,
            xlabel="dimension",
            xticks=range(0, whole.shape[1], max(1, whole.shape[1] // 4)),
        )
        _name_ticks(axes.yaxis, classes)
    figure.colorbar(picture, ax=figure.axes, shrink=0.8)
    return figure


@styled
def ssim_figure(study: RankedImages) -> Figure:
    figure = new_figure(4.4, 3.6)
    axes = figure.add_subplot()
    entries = study.entries
    length, ssim = (
        entries.length[entries.is_labelled],
        study.ssim[entries.image[entries.is_labelled]],
    )
    cells = axes.hexbin(length, ssim, gridsize=50, mincnt=1, bins="log", lw=0.1)
    axes.axvline(float(length.mean()), ls=":", color="0.3")
    axes.axhline(float(ssim.mean()), ls=":", color="0.3")
    axes.set(xlabel="length of the labelled class", ylabel="SSIM of decoding and image")
    if not np.isnan(study.correlation):
        axes.set_title(f"r = {study.correlation:.2f}; dotted lines are means")
    figure.colorbar(cells, label="images", format="{x:g}").minorticks_off()
    return figure


@styled
def correlations_figure(study: RankedImages) -> Figure:
    names = [*drawn_names(list(study.correlations)), "all"]
    values = [*study.correlations.values(), study.correlation]
    figure = new_figure(_extent(len(names), 0.18), 3.6)
    axes = figure.add_subplot()
    axes.bar(range(len(names)), np.nan_to_num(values), color=["C0"] * (len(names) - 1) + ["C1"])
    axes.set(ylabel="Pearson's r of length and SSIM", ylim=(None, 1))
    _name_ticks(axes.xaxis, names)
    return figure


@styled
def calibration_figure(study: RankedImages) -> Figure:
    figure = new_figure(4, 3.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], ls=":", color="0.3", label="perfect")
    for name, curve in (("length", study.calibration), ("isotonic", study.calibrated)):
        if curve:
            label = f"{name}, ECE {curve.ece_one_against_rest:.3f}"
            axes.plot(curve.predicted, curve.observed, marker="o", ms=4, label=label)
    axes.set(xlabel="mean length or probability", ylabel="share that is the labelled class")
    axes.set_title("All capsules, one class against the rest")
    axes.legend(loc="upper left")
    return figure


@styled
def runners_up_figure(study: RankedImages) -> Figure:
    counts, side = study.runners_up, _extent(len(study.classes), 0.25)
    figure = new_figure(side, side)
    axes = figure.add_subplot()
    axes.imshow(counts, cmap="Blues", norm=PowerNorm(0.5))
    for row, column in np.argwhere(counts) if len(counts) <= MOST_NAMED else ():
        colour = "white" if counts[row, column] > 0.4 * counts.max() else "black"
        text = str(counts[row, column])
        axes.text(
            column, row, text, ha="center", va="center", size=6.5, color=colour, in_layout=False
        )
    axes.set(xlabel="strongest other class", ylabel="labelled class")
    names = drawn_names(study.classes)
    _name_ticks(axes.xaxis, names)
    _name_ticks(axes.yaxis, names)
    return figure
