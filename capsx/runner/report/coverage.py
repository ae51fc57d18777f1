"""Sentences on the images that a mean rests on."""

from collections.abc import Sequence

import numpy as np

from capsx.drawing.words import listed
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.cells import Cell
from capsx.runner.results.conclusion import images_and_units
from capsx.runner.results.manifest import OK, Entry, Experiment

#: A class with fewer independent units than this is pointed out, since it weighs as much as any other.
FEW_UNITS = 5
MOST_LISTED = 4


def describe_images(cell: Cell, left_out: int = 0) -> str:
    """How many images and independent units it has, and which classes have none or few units."""
    units = np.arange(len(cell.labels)) if cell.group_ids is None else cell.group_ids
    by_class = [
        (name, len(np.unique(units[cell.labels == label])))
        for label, name in enumerate(cell.subject.classes)
    ]
    absent = [name for name, count in by_class if not count]
    few = [f"{name} ({count})" for name, count in by_class if 0 < count < FEW_UNITS]
    parts = [images_and_units(cell.images, cell.known_units)]
    if cell.images < len(cell.values):
        parts.append(f"with {len(cell.values):,} maps")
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


def model_notes(results: Results, experiments: Sequence[Experiment]) -> list[str]:
    """Each of these models' notes once. It names its models, unless it holds for all."""
    names = DisplayNames(results)
    models: dict[str, list[str]] = {}
    for experiment in experiments:
        for note in results.notes_of(experiment):
            models.setdefault(note, []).append(names.experiment(experiment))
    return [
        note if len(titles) == len(experiments) else f"{listed(titles)}: {note}"
        for note, titles in models.items()
    ]


def why_fewer_are_shared(results: Results, experiments: Sequence[Experiment]) -> str:
    """Empty unless the images that the models share are fewer than some model's own."""
    shared = results.shared_images()
    own_counts = [
        own.images + own.left_out
        for experiment in experiments
        if experiment.labelled
        for metric in results.manifest.metrics
        for own, narrowed in zip(
            results.column(experiment, metric), shared.column(experiment, metric), strict=True
        )
        if len(narrowed.values) < len(own.values)
    ]
    if not own_counts:
        return ""
    return (
        f"A model is scored on up to {max(own_counts):,} images that it classifies correctly. Fewer "
        "are shared, since the models are wrong on different ones."
    )


def experiment_note(results: Results, experiment: Experiment, metrics: Sequence[Entry]) -> str:
    """What one model's cells rest on."""
    names = DisplayNames(results)
    descriptions = [
        (names(metric.label), describe_images(cell, cell.left_out))
        for metric in metrics
        for cell in results.column(experiment, metric)
        if cell.status == OK and not cell.explainer.borrows_from  # the model's notes speak of it
    ]
    return by_metric(descriptions)
