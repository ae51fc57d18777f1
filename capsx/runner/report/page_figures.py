"""The pictures of one model on a benchmark's page, each with the words that it needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from capsx.drawing.page_figures import PageFigure, whole, with_row_names_apart
from capsx.runner.report import charts, glossary
from capsx.runner.results import Results
from capsx.runner.results.manifest import Experiment


@dataclass
class FigureGroup:
    title: str
    about: str
    figures: list[PageFigure]
    terms: dict[str, str] = field(default_factory=dict)


def figure_groups(results: Results, experiment: Experiment) -> Iterator[FigureGroup]:
    manifest = results.manifest
    yield FigureGroup(
        "Correctly classified images",
        "Each row is an image, named by its class, and each column is one explainer's map of it. "
        "Red marks the pixels that speak most for that class.",
        _gallery(results, experiment, "correct"),
        glossary.explainer_lines(results, manifest.explainers),
    )
    yield FigureGroup(
        "Misclassified images, explained for the predicted class",
        "These show what misled the model. They are not scored.",
        _gallery(results, experiment, "mistakes"),
    )

    curves = [(m, charts.curves_figure(results, experiment, [m])) for m in manifest.metrics]
    yield FigureGroup(
        "Perturbation curves",
        "How the model answers as an image is changed in the order of a map, on average. "
        "The grey, broken lines are the controls.",
        [whole(figure) for _, figure in curves if figure],
        glossary.metric_lines(results, [metric for metric, figure in curves if figure]),
    )

    cost = charts.cost_figure(results, experiment)
    yield FigureGroup(
        "Quality against time",
        "Each explainer's mean, against the time that one map took. The controls are grey.",
        [whole(cost)] if cost else [],
        glossary.metric_lines(results, charts.cost_metrics(results)),
    )


def _gallery(results: Results, experiment: Experiment, which: str) -> list[PageFigure]:
    return list(map(with_row_names_apart, charts.gallery_figures(results, experiment, which)))
