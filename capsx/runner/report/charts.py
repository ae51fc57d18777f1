"""The pictures of one model on a benchmark's page, each with the words that it needs."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from capsx.drawing.figures import new_figure, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.drawing.heatmaps import MapColumn, heatmap_figure
from capsx.drawing.page_figures import PageFigure, whole, with_row_names_apart
from capsx.runner.report import glossary
from capsx.runner.report.about import kinds_of_input
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.cells import Cell
from capsx.runner.results.manifest import Entry, Experiment

_PER_ROW = 3
_MOST_MARKERS = 7
_OF_VOLUMES = (
    " A volume is shown by its middle slice, and each map by the slice through its own peak, so "
    "the slices in a row differ."
)
_GALLERY_COLUMNS = 10
_CONTROL_GREYS = ("0.1", "0.55", "0.35")
_CONTROL_DASHES = (
    (5, 2),
    (1, 1.5),
    (5, 1.5, 1, 1.5),
    (2.5, 3.5),
    (9, 1.5, 1, 1.5, 1, 1.5),
    (12, 3),
)
_CONTROL_MARKERS = "xsD^ov*"


@dataclass
class FigureGroup:
    title: str
    about: str
    figures: list[PageFigure]
    terms: dict[str, str] = field(default_factory=dict)


def figure_groups(results: Results, experiment: Experiment) -> Iterator[FigureGroup]:
    manifest = results.manifest
    yield FigureGroup(
        "Correctly classified images"
        if experiment.labelled
        else "Images, as the model classifies them",
        "Each row is an image, named by its class, and each column is one explainer's map of it. "
        "Red marks the pixels that speak most for that class."
        + (_OF_VOLUMES if 3 in kinds_of_input(results) else ""),
        _gallery(results, experiment, "correct"),
        glossary.method_lines(results, manifest.explainers),
    )
    yield FigureGroup(
        "Misclassified images, explained for the predicted class",
        "These show what misled the model. They are not scored.",
        _gallery(results, experiment, "mistakes"),
    )

    curves = [(m, curves_figure(results, experiment, [m])) for m in manifest.metrics]
    yield FigureGroup(
        "Perturbation curves",
        "How the model answers as an image is changed in the order of a map, on average. "
        "The grey, broken lines are the controls.",
        [whole(figure) for _, figure in curves if figure],
        glossary.metric_lines(results, [metric for metric, figure in curves if figure]),
    )

    cost = cost_figure(results, experiment)
    yield FigureGroup(
        "Quality against time",
        "Each explainer's mean, against the time that one map took. The controls are grey.",
        [whole(cost)] if cost else [],
        glossary.metric_lines(results, cost_metrics(results)),
    )


def _gallery(results: Results, experiment: Experiment, which: str) -> list[PageFigure]:
    return list(map(with_row_names_apart, gallery_figures(results, experiment, which)))


def line_styles(results: Results) -> dict[str, dict[str, Any]]:
    """One look for each explainer in all charts."""
    entries = results.manifest.explainers
    controls = [entry.key for entry in entries if entry.control]
    others = [entry.key for entry in entries if not entry.control]
    styles = {key: _explainer_style(index) for index, key in enumerate(others)}
    return styles | {key: _control_style(index) for index, key in enumerate(controls)}


def _explainer_style(index: int) -> dict[str, Any]:
    colours = [colormaps["tab10"](place) for place in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    return {"color": colours[index % 9], "ls": "-", "marker": "os^Dv"[index // 9 % 5]}


def _control_style(index: int) -> dict[str, Any]:
    """Grey, with its own dashes and hollow marker."""
    return {
        "color": _CONTROL_GREYS[index % len(_CONTROL_GREYS)],
        "ls": (0, _CONTROL_DASHES[index % len(_CONTROL_DASHES)]),
        "marker": _CONTROL_MARKERS[index % len(_CONTROL_MARKERS)],
        "markerfacecolor": "none",
    }


def _chart(
    results: Results,
    columns: list[list[Cell]],
    draw: Callable[[Axes, Cell, dict[str, Any]], None],
) -> Figure | None:
    """A panel for each metric that has cells. `draw` adds one cell in its explainer's style."""
    columns = [cells for cells in columns if cells]
    if not columns:
        return None
    across, down = min(len(columns), _PER_ROW), math.ceil(len(columns) / _PER_ROW)
    legend_height = 0.19 * max(map(len, columns)) + 0.3
    figure = new_figure(3.1 * across + 1.9, max(2.7 * down, legend_height))
    styles, names = line_styles(results), DisplayNames(results)
    shown: dict[str, str] = {}
    for place, cells in enumerate(columns, start=1):
        axes, metric = figure.add_subplot(down, across, place), cells[0].metric
        for cell in cells:
            shown[cell.explainer.label] = names.method(cell.explainer, cell.subject)
            draw(axes, cell, {**styles[cell.explainer.key], "label": cell.explainer.label})
        axes.set_title(f"{names.metric(metric)} ({names(metric.protocol)})")
    return _with_legend(figure, shown)


def _with_legend(figure: Figure, names: dict[str, str]) -> Figure:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(
        list(lines.values()),
        [wrapped(names[str(label)], 22, lines=2) for label in lines],
        handlelength=3.6,
        loc="outside right upper",
        fontsize=8,
    )
    return figure


@styled
def curves_figure(
    results: Results, experiment: Experiment, metrics: Sequence[Entry]
) -> Figure | None:
    """The mean curve of each explainer, for each of these metrics that has curves."""
    columns = [
        [cell for cell in results.column(experiment, metric) if cell.curve is not None]
        for metric in metrics
    ]
    return _chart(results, columns, _draw_curve)


def _draw_curve(axes: Axes, cell: Cell, style: dict[str, Any]) -> None:
    assert cell.curve is not None
    spacing = math.ceil(len(cell.curve) / _MOST_MARKERS)  # crowded markers would hide the dashes
    axes.plot(cell.curve, lw=1.2, ms=4.5, markevery=spacing, **style)
    axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    axes.set(xlabel=cell.metric.curve_axes[0], ylabel=cell.metric.curve_axes[1])


def cost_metrics(results: Results) -> list[Entry]:
    """Under the first protocol: the deciding metrics, or else all that have a better direction.

    A sanity check is passed or failed, and is no measure of quality.
    """
    metrics = [metric for metric in results.manifest.metrics if metric.sanity_limit is None]
    directed = [
        metric
        for metric in metrics
        if metric.higher_is_better is not None and metric.protocol == metrics[0].protocol
    ]
    return [metric for metric in directed if metric.decides] or directed


@styled
def cost_figure(results: Results, experiment: Experiment) -> Figure | None:
    """Each of the `cost_metrics` against the time that a map takes."""
    columns = [
        [cell for cell in results.column(experiment, metric) if cell.estimate]
        for metric in cost_metrics(results)
    ]
    return _chart(results, columns, _draw_cost)


def _draw_cost(axes: Axes, cell: Cell, style: dict[str, Any]) -> None:
    assert cell.estimate
    style = {**style, "ls": "none"}
    axes.plot(1000 * (cell.seconds_per_image or 0), cell.estimate.value, **style)
    axes.set(xlabel="milliseconds per map", xscale="log")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")


def gallery_figures(results: Results, experiment: Experiment, which: str) -> Iterator[Figure]:
    gallery = results.gallery(experiment, which)
    if gallery is None:
        return
    names, task = drawn_names(experiment.classes), experiment.task
    present = task.present(gallery.labels, len(names))
    titles = []
    for label, has, target in zip(gallery.labels, present, gallery.targets.tolist(), strict=True):
        truth = "" if has[target] else f"{task.label_name(label, names)}\ntaken for "
        titles.append(truth + names[target])
    shown_as = DisplayNames(results)
    columns = [
        MapColumn(shown_as.method(entry, experiment), raw, entry.signed)
        for entry, raw in gallery.raw
    ]
    for start in range(0, len(columns), _GALLERY_COLUMNS):
        shown = columns[start : start + _GALLERY_COLUMNS]
        yield heatmap_figure(gallery.images, titles, shown, gallery.masks)
