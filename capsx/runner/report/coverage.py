"""Sentences on the images that a mean rests on."""

from collections.abc import Sequence

import numpy as np

from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.manifest import OK, Entry, Experiment

#: A class with fewer images than this is pointed out, since it weighs as much as any other.
FEW_IMAGES = 5
_MOST_LISTED = 4


def listed(names: Sequence[str]) -> str:
    """A list in words, whose end is cut if it is long."""
    if len(names) > _MOST_LISTED:
        names = [*names[: _MOST_LISTED - 1], f"{len(names) - _MOST_LISTED + 1} more"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_images(labels: np.ndarray, classes: Sequence[str], left_out: int = 0) -> str:
    """How many images there are, and which classes have none or few of them."""
    counts = np.bincount(labels.astype(int), minlength=len(classes)).tolist()
    by_class = list(zip(classes, counts, strict=True))
    absent = [name for name, count in by_class if not count]
    few = [f"{name} ({count})" for name, count in by_class if 0 < count < FEW_IMAGES]
    parts = [counted(len(labels), "image")]
    if absent:
        parts.append(f"none of {_class_word(absent)} {listed(absent)}")
    if few:
        parts.append(f"only a few of {_class_word(few)} {listed(few)}")
    if left_out:
        parts.append(f"{left_out:,} more left out for an empty mask")
    return ", ".join(parts)


def _class_word(names: Sequence[str]) -> str:
    return "class" if len(names) == 1 else "classes"


def by_metric(descriptions: Sequence[tuple[str, str]]) -> str:
    """One sentence for each description, with the metrics that it holds for if they differ."""
    metrics: dict[str, list[str]] = {}
    for metric, description in dict.fromkeys(descriptions):
        metrics.setdefault(description, []).append(metric)
    if len(metrics) == 1:
        return f"Each mean rests on {next(iter(metrics))}."
    return " ".join(f"For {listed(names)}: {text}." for text, names in metrics.items())


def subject_note(results: Results, subject: Experiment, metrics: Sequence[Entry]) -> str:
    """What one model's cells rest on."""
    names = DisplayNames(results)
    descriptions = [
        (names(metric.label), describe_images(cell.labels, subject.classes, cell.left_out))
        for metric in metrics
        for cell in results.column(subject, metric)
        if cell.status == OK
    ]
    return by_metric(descriptions)
