"""Learning curves, as mean and standard deviation over seeds or folds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsx.drawing.csv_files import write_own_csv
from capsx.drawing.figures import figure_bytes, new_figure, styled
from capsx.drawing.words import counted
from capsx.runtime.own_files import write_own_file
from capsx.runtime.unrecorded_outputs import is_own_figure, starts_with
from capsx.training.saving import beside, check_replaceable

_TABLE, _FIGURE = "-curves.csv", "-curves.png"
Histories = Mapping[int, list[dict[str, Any]]]
#: For each panel, its lines as (label, phase, column).
_PANELS = {
    "accuracy": [
        ("training", "joint", "accuracy"),
        ("validation", "joint", "validation_accuracy"),
        ("validation, balanced", "joint", "validation_balanced_accuracy"),
    ],
    "loss": [
        ("training", "joint", "loss"),
        ("validation, margin", "joint", "validation_margin_loss"),
    ],
    "squared error, decoder alone": [("training", "decoder", "loss")],
}


def check_curves(out: Path) -> None:
    """Refuse to write curves over files that are not earlier curves."""
    table, figure = beside(out, _TABLE), beside(out, _FIGURE)
    is_own_table = starts_with(table, b"seed,epoch,") or starts_with(table, b"fold,epoch,")
    check_replaceable(table, is_own_table, "The learning curves")
    check_replaceable(figure, is_own_figure(figure), "The learning curves")


def write_curves(histories: Histories, out: Path, unit: str = "seed") -> Path:
    """Write a table and a figure, and return the figure's path. `unit` says what the keys are."""
    rows = [{unit: key, **row} for key, history in histories.items() for row in history]
    columns = list(dict.fromkeys(column for row in rows for column in row))
    write_own_csv(beside(out, _TABLE), rows, columns)
    return write_own_file(beside(out, _FIGURE), figure_bytes(learning_figure(histories, unit)))


@styled
def learning_figure(histories: Histories, unit: str = "seed") -> Figure:
    first = next(iter(histories.values()))
    phases = {row["phase"] for row in first}
    panels = {title: lines for title, lines in _PANELS.items() if lines[0][1] in phases}
    figure = new_figure(3.4 * len(panels), 2.8)
    figure.suptitle(f"Mean and standard deviation over {counted(len(histories), unit)}")
    for place, (title, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(1, len(panels), place)
        for label, phase, column in lines:
            epochs = [row["epoch"] for row in first if row["phase"] == phase and column in row]
            if epochs:
                by_seed = [[rows[e - 1][column] for e in epochs] for rows in histories.values()]
                _plot_band(axes, epochs, np.array(by_seed), label)
        axes.set(xlabel="epoch", ylabel=title)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.legend()
    return figure


def _plot_band(axes: Axes, epochs: list[int], values: np.ndarray, label: str) -> None:
    """The mean of (seeds, epochs) values, with a band of one standard deviation on each side."""
    mean = values.mean(axis=0)
    deviation = values.std(axis=0, ddof=1) if len(values) > 1 else 0
    (line,) = axes.plot(epochs, mean, marker=".", label=label)
    low, high = mean - deviation, mean + deviation
    axes.fill_between(epochs, low, high, color=line.get_color(), alpha=0.2, lw=0)
