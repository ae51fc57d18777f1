"""One model, explainer and metric: its per-image values, and how it compares with another."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from capsx.runner.results.manifest import (
    FAILED,
    NOT_APPLICABLE,
    OK,
    PENDING,
    Entry,
    Subject,
    why_not_scored,
)
from capsx.runner.results.records import MAPS, Record
from capsx.runner.results.statistics import Estimate, class_weights, estimate

BETTER, SAME, WORSE = "better", "no different", "worse"


def _nothing() -> np.ndarray:
    return np.empty(0)


def cell_names(subject: Subject, explainer: Entry, metric: Entry) -> dict[str, str]:
    return {
        "dataset": subject.dataset,
        "model": subject.model,
        "explainer": explainer.label,
        "metric": metric.label,
        "protocol": metric.protocol,
    }


@dataclass(eq=False)
class Cell:
    subject: Subject
    explainer: Entry
    metric: Entry
    status: str
    reason: str = ""
    indices: np.ndarray = field(default_factory=_nothing)  #: of the images, within their split
    labels: np.ndarray = field(default_factory=_nothing)
    values: np.ndarray = field(default_factory=_nothing)
    curve: np.ndarray | None = None  #: the mean of the images' curves
    degenerate: int | None = None  #: how many of the maps are constant
    seconds_per_image: float | None = None  #: to make a map

    @property
    def names(self) -> dict[str, str]:
        return cell_names(self.subject, self.explainer, self.metric)

    @cached_property
    def estimate(self) -> Estimate | None:
        return estimate(self.values, self.labels) if self.status == OK else None


@dataclass(frozen=True)
class Comparison:
    """A cell against `other`, image by image."""

    other: Cell
    difference: Estimate
    verdict: str


def compare(cell: Cell, other: Cell) -> Comparison | None:
    """None unless both are scored, on a metric that has a direction. They share their images."""
    direction = cell.metric.higher_is_better
    if cell is other or cell.status != OK or other.status != OK or direction is None:
        return None
    difference = estimate(cell.values.astype(np.float64) - other.values, cell.labels)
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return Comparison(other, difference, SAME)
    return Comparison(other, difference, BETTER if (difference.low > 0) == direction else WORSE)


def merit(cell: Cell) -> float:
    """A sort key under which better is larger."""
    if cell.estimate is None:
        return -np.inf
    return -cell.estimate.mean if cell.metric.higher_is_better is False else cell.estimate.mean


def gather(subject: Subject, explainer: Entry, metric: Entry, records: list[Record]) -> Cell:
    """A cell from the records of its shards."""
    if trouble := why_not_scored(subject, explainer, metric):
        return Cell(subject, explainer, metric, *trouble)
    deciding = [(record, metric.key if record.status(MAPS) == OK else MAPS) for record in records]
    for status in (FAILED, NOT_APPLICABLE):
        for record, key in deciding:
            if record.status(key) == status:
                return Cell(subject, explainer, metric, status, record.outcomes[key]["reason"])
    if not records or any(record.status(key) == PENDING for record, key in deciding):
        return Cell(subject, explainer, metric, PENDING)

    def joined(name: str) -> np.ndarray:
        return np.concatenate([record.tensors[name].numpy() for record in records])

    labels, curves = joined("targets"), f"{metric.key}/curves"
    lengths = {
        record.tensors[curves].shape[1] if curves in record.tensors else 0 for record in records
    }
    return Cell(
        subject,
        explainer,
        metric,
        OK,
        indices=joined("indices"),
        labels=labels,
        values=joined(f"{metric.key}/values"),
        curve=class_weights(labels) @ joined(curves)
        if len(lengths) == 1 and any(lengths)
        else None,
        degenerate=int(joined("degenerate").sum()),
        seconds_per_image=sum(r.outcomes[MAPS]["seconds"] for r in records) / len(labels),
    )
