"""The charts of an inspection."""

import numpy as np
from matplotlib.figure import Figure

from capsx.drawing.figures import new_figure, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.stats.classification import Classification, Reliability

#: Beyond this many classes, colours repeat, and so the curves are not named.
MOST_NAMED_CURVES = 10
_UNIT_RANGE = (-0.02, 1.02)


@styled
def roc_figure(figures: Classification) -> Figure | None:
    if not figures.roc_curves:
        return None
    figure = new_figure(3.8, 3.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], ls=":", color="0.3")
    if len(figures.roc_curves) <= MOST_NAMED_CURVES:
        lines = [axes.plot(*rates, lw=1.2)[0] for rates in figures.roc_curves.values()]
        names = drawn_names([each.name for each in figures.classes])
        labels = [_short(names[label], label) for label in figures.roc_curves]
        axes.legend(lines, labels, loc="lower right", fontsize=8)
    else:
        for rates in figures.roc_curves.values():
            axes.plot(*rates, lw=0.8, color="C0", alpha=0.3)
    axes.set(xlabel="false positive rate", ylabel="recall", xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    return figure


def _short(name: str, index: int) -> str:
    """A name that is cut gets its number, since long names often begin alike."""
    return name if len(name) <= 24 else f"#{index} {wrapped(name[:20], 24, 1)}..."


@styled
def reliability_figure(reliability: Reliability) -> Figure:
    bins = reliability.bins
    confidence = [each.confidence for each in bins]
    accuracy, low, high = np.array(
        [(each.accuracy.value, each.accuracy.low, each.accuracy.high) for each in bins]
    ).T
    figure = new_figure(3.8, 3.6)
    axes = figure.add_subplot()
    axes.plot([0, 1], [0, 1], ls=":", color="0.3")
    axes.vlines(confidence, low, high, lw=1)
    axes.plot(confidence, accuracy, marker="o", ms=4, lw=1.2)
    axes.set(xlabel="highest score", ylabel="share that is right")
    axes.set(xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    return figure


@styled
def confusion_figure(figures: Classification) -> Figure:
    """For more classes than a table can show."""
    counts = np.array(figures.confusion_matrix)
    figure = new_figure(6, 5.2)
    axes = figure.add_subplot()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted class, by number", ylabel="labelled class, by number")
    figure.colorbar(picture, label="share of the labelled class", shrink=0.8)
    return figure
