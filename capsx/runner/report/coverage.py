"""Sentences on the images that a mean rests on."""

from collections.abc import Sequence

import numpy as np

from capsx.drawing.words import counted, listed
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.manifest import OK, Entry, Experiment

#: A class with fewer images than this is pointed out, since it weighs as much as any other.
FEW_IMAGES = 5
MOST_LISTED = 4


def describe_images(labels: np.ndarray, classes: Sequence[str], left_out: int = 0) -> str:
    """How many images there are, and which classes have none or few of them."""
    counts = np.bincount(labels.astype(int), minlength=len(classes)).tolist()
    by_class = list(zip(classes, counts, strict=True))
    absent = [name for name, count in by_class if not count]
    few = [f"{name} ({count})" for name, count in by_class if 0 < count < FEW_IMAGES]
    parts = [counted(len(labels), "image")]
    if absent:
        parts.append(f"none of {_classes(absent)}")
    if few:
        parts.append(f"only a few of {_classes(few)}")
    if left_out:
        parts.append(f"{left_out:,} more left out for an empty mask")
    return ", ".join(parts)


def _classes(names: Sequence[str]) -> str:
    return f"{'class' if len(names) == 1 else 'classes'} {listed(names, MOST_LISTED)}"


def by_metric(descriptions: Sequence[tuple[str, str]]) -> str:
    """One sentence for each description, with the metrics that it holds for if they differ."""
    metrics: dict[str, list[str]] = {}
    for metric, description in dict.fromkeys(descriptions):
        metrics.setdefault(description, []).append(metric)
    if len(metrics) == 1:
        return f"Each mean rests on {next(iter(metrics))}."
    return " ".join(f"For {listed(names, MOST_LISTED)}: {text}." for text, names in metrics.items())


def experiment_note(results: Results, experiment: Experiment, metrics: Sequence[Entry]) -> str:
    """What one model's cells rest on."""
    names = DisplayNames(results)
    descriptions = [
        (names(metric.label), describe_images(cell.labels, experiment.classes, cell.left_out))
        for metric in metrics
        for cell in results.column(experiment, metric)
        if cell.status == OK
    ]
    return by_metric(descriptions)
