"""A benchmark's charts."""

import math
from collections.abc import Iterator
from typing import Any

from matplotlib import colormaps
from matplotlib.figure import Figure

from capsx.report.display_names import DisplayNames
from capsx.report.drawing import new_figure, styled
from capsx.report.fonts import drawn_names
from capsx.report.heatmaps import Column, heatmap_figure
from capsx.runner.results import Results
from capsx.runner.results.cells import Cell
from capsx.runner.results.manifest import Entry, Subject

_PER_ROW = 3
_GALLERY_COLUMNS = 10


def line_styles(results: Results) -> dict[str, dict[str, Any]]:
    """One look for each explainer in all charts; controls are grey."""
    colours = [colormaps["tab10"](index) for index in (0, 1, 2, 3, 4, 5, 6, 8, 9)]
    styles = {}
    for control in (False, True):
        entries = (entry for entry in results.manifest.explainers if entry.control == control)
        for index, entry in enumerate(entries):
            styles[entry.key] = (
                {"color": "0.45", "ls": "--", "marker": "x+12"[index % 4]}
                if control
                else {"color": colours[index % 9], "ls": "-", "marker": "os^Dv"[index // 9 % 5]}
            )
    return styles


def _panels(columns: list[list[Cell]]) -> tuple[Figure, list[Any]]:
    across, down = min(len(columns), _PER_ROW), math.ceil(len(columns) / _PER_ROW)
    legend_height = 0.19 * max(map(len, columns)) + 0.3
    figure = new_figure(3.1 * across + 2, max(2.7 * down, legend_height))
    return figure, [figure.add_subplot(down, across, place + 1) for place in range(len(columns))]


def _with_legend(figure: Figure, names: DisplayNames) -> Figure:
    lines = {line.get_label(): line for axes in figure.axes for line in axes.get_lines()}
    figure.legend(
        list(lines.values()),
        [names(str(label)) for label in lines],
        loc="outside right upper",
        fontsize=8,
    )
    return figure


@styled
def curves_figure(results: Results, subject: Subject) -> Figure | None:
    """The mean curve of each explainer, for each metric that has curves."""
    columns = [
        [cell for cell in results.column(subject, metric) if cell.curve is not None]
        for metric in results.manifest.metrics
    ]
    columns = [cells for cells in columns if cells]
    if not columns:
        return None
    figure, panels = _panels(columns)
    styles, names = line_styles(results), DisplayNames(results)
    for axes, cells in zip(panels, columns, strict=True):
        for cell in cells:
            style = styles[cell.explainer.key]
            axes.plot(cell.curve, label=cell.explainer.label, ms=3.5, lw=1.2, **style)
        metric = cells[0].metric
        axes.set(
            title=_title(metric, names), xlabel=metric.curve_axes[0], ylabel=metric.curve_axes[1]
        )
    return _with_legend(figure, names)


@styled
def cost_figure(results: Results, subject: Subject) -> Figure | None:
    """Each metric against the time that a map takes, under the first protocol."""
    metrics = results.manifest.metrics
    columns = [
        [cell for cell in results.column(subject, metric) if cell.estimate]
        for metric in metrics
        if metric.higher_is_better is not None and metric.protocol == metrics[0].protocol
    ]
    columns = [cells for cells in columns if cells]
    if not columns:
        return None
    figure, panels = _panels(columns)
    styles, names = line_styles(results), DisplayNames(results)
    for axes, cells in zip(panels, columns, strict=True):
        for cell in cells:
            assert cell.estimate
            style = {**styles[cell.explainer.key], "ls": "none", "label": cell.explainer.label}
            axes.plot(1000 * (cell.seconds_per_image or 0), cell.estimate.mean, **style)
        axes.set(title=_title(cells[0].metric, names), xlabel="milliseconds per map", xscale="log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    return _with_legend(figure, names)


def _title(metric: Entry, names: DisplayNames) -> str:
    return f"{names.metric(metric)} ({names(metric.protocol)})"


def gallery_figures(results: Results, subject: Subject, which: str) -> Iterator[Figure]:
    gallery = results.gallery(subject, which)
    if gallery is None:
        return
    names = drawn_names(subject.classes)
    titles = [
        names[label] if label == target else f"{names[label]}\ntaken for {names[target]}"
        for label, target in zip(gallery.labels.tolist(), gallery.targets.tolist(), strict=True)
    ]
    shown_as = DisplayNames(results)
    columns = [Column(shown_as(entry.label), raw, entry.signed) for entry, raw in gallery.raw]
    for start in range(0, len(columns), _GALLERY_COLUMNS):
        shown = columns[start : start + _GALLERY_COLUMNS]
        yield heatmap_figure(gallery.images, titles, shown, gallery.masks)
