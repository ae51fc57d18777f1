"""The paper's kinds of figure, from the compact grid. Images are the first scored, never picked."""

from functools import partial

from matplotlib.figure import Figure

from capsx.drawing.figures import PictureGrid, new_figure, show_image, styled
from capsx.drawing.heatmaps import overlay
from capsx.runner.report.charts import line_styles
from capsx.runner.results import Results

METHODS = ["grad-cam", "grad-cam++", "score-cam", "caps-cam", "vote-map", "integrated-gradients"]
TOP_Z = {"caps-cam": "top 2", **{f"caps-cam:top_z={z}": f"top {z}" for z in (4, 6, 8)}}
SIDE = 0.62


def _axes_of(results: Results) -> tuple[list[str], list[str]]:
    experiments = results.manifest.subjects
    datasets = dict.fromkeys(experiment.dataset for experiment in experiments)
    return list(datasets), list(
        dict.fromkeys(experiment.architecture for experiment in experiments)
    )


@styled
def side_by_side(results: Results, columns: dict[str, str]) -> Figure:
    """The explainers on the grid's first architecture, and two images of each data set."""
    datasets, (architecture, *_) = _axes_of(results)
    grid = PictureGrid(2 * len(datasets), len(columns) + 1, left=0.7, top=0.4, side=SIDE)
    for experiment in results.manifest.subjects:
        if experiment.architecture != architecture:
            continue
        gallery = results.gallery(experiment, "correct")
        raw = {entry.label: maps for entry, maps in gallery.raw}
        for index in range(2):
            row, image = 2 * datasets.index(experiment.dataset) + index, gallery.images[index]
            grid.title_row(row, experiment.dataset)
            show_image(grid.cell(row, 0), image)
            for place, label in enumerate(columns, start=1):
                overlay(grid.cell(row, place), image, raw[label][index], signed=False)
    for place, title in enumerate([architecture, *columns.values()]):
        grid.title_column(place, title)
    return grid.figure


@styled
def mistakes(results: Results) -> Figure:
    """Caps-CAM for the predicted class, on each model's first misclassified image."""
    datasets, architectures = _axes_of(results)
    grid = PictureGrid(
        len(datasets), 2 * len(architectures), left=0.7, top=0.3, caption=0.18, side=0.85
    )
    for experiment in results.manifest.subjects:
        gallery, names = results.gallery(experiment, "mistakes"), experiment.classes
        row, left = (
            datasets.index(experiment.dataset),
            2 * architectures.index(experiment.architecture),
        )
        raw = next(maps for entry, maps in gallery.raw if entry.label == "caps-cam")
        show_image(grid.cell(row, left, names[gallery.labels[0]]), gallery.images[0])
        taken_for = grid.cell(row, left + 1, f"as {names[gallery.targets[0]]}")
        overlay(taken_for, gallery.images[0], raw[0], signed=False)
    for row, dataset in enumerate(datasets):
        grid.title_row(row, dataset)
    for block, architecture in enumerate(architectures):
        grid.title_column(2 * block, architecture)
    return grid.figure


@styled
def aopc_curves(results: Results) -> Figure:
    experiments, styles = results.manifest.subjects, line_styles(results)
    metric = next(
        m for m in results.manifest.metrics if (m.label, m.protocol) == ("aopc", "default")
    )
    rows = len(experiments) // 3
    figure = new_figure(9, 0.8 + 1.6 * rows)
    panels = figure.subplots(rows, 3, sharex=True, sharey="row", squeeze=False)
    for experiment, axes in zip(experiments, panels.flat, strict=True):
        axes.set_title(f"{experiment.architecture}, {experiment.dataset}")
        for cell in results.column(experiment, metric):
            if cell.explainer.label in (*METHODS, "random", "centre"):
                style = styles[cell.explainer.key]
                axes.plot(cell.curve, label=cell.explainer.label, ms=2, lw=1.1, **style)
    figure.supxlabel(metric.curve_axes[0], size=9)
    figure.supylabel(metric.curve_axes[1], size=9)
    figure.legend(handles=panels[0, 0].get_lines(), loc="outside upper center", ncols=8, fontsize=8)
    return figure


FIGURES = {
    "methods": partial(
        side_by_side,
        columns={
            method: method.replace("integrated-gradients", "integr. gradients")
            for method in METHODS
        },
    ),
    "top-z": partial(side_by_side, columns=TOP_Z),
    "mistakes": mistakes,
    "aopc": aopc_curves,
}
