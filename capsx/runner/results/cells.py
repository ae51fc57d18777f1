"""One experiment, explainer and metric: its per-image values, and how it compares with another."""

import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from capsx.core.options import Spec
from capsx.runner.results.manifest import (
    FAILED,
    NOT_APPLICABLE,
    OK,
    PENDING,
    Entry,
    Experiment,
    why_not_scored,
)
from capsx.runner.results.records import MAPS, Record
from capsx.stats.intervals import Estimate
from capsx.stats.means import class_weights, estimate, paired_estimate, simultaneous
from capsx.stats.units import ids_among

BETTER, SAME, WORSE = "better", "no different", "worse"
#: The verdict of a cell that fails its sanity check, however it compares with another.
FAILS = "fails the check"
MODEL_CHECK, CLASS_CHECK = "model-sensitivity", "class-sensitivity"
#: Nothing is recommended without these.
REQUIRED_CHECKS = (MODEL_CHECK, CLASS_CHECK)


def _nothing() -> np.ndarray:
    return np.empty(0)


def cell_names(experiment: Experiment, explainer: Entry, metric: Entry) -> dict[str, str]:
    return {
        "dataset": experiment.dataset,
        "model": experiment.model,
        "explainer": explainer.label,
        "metric": metric.label,
        "protocol": metric.protocol,
    }


def map_keys(experiment: Experiment, indices: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A number for each map, which is the same for the corresponding map of another model.

    Where a model answers one question about an image, that is the image's index. Otherwise the
    class counts too, by its name, since models may order their classes differently.
    """
    if len(experiment.task.questions(len(experiment.classes))) <= 1:
        return indices
    digests = [zlib.crc32(name.encode(errors="surrogatepass")) for name in experiment.classes]
    return indices.astype(np.int64) * 2**32 + np.array(digests)[targets.astype(np.int64)]


@dataclass(eq=False)
class Cell:
    subject: Experiment
    explainer: Entry
    metric: Entry
    status: str
    reason: str = ""
    #: These three have a row for each map: its image's index within the split, and its class.
    indices: np.ndarray = field(default_factory=_nothing)
    labels: np.ndarray = field(default_factory=_nothing)
    values: np.ndarray = field(default_factory=_nothing)
    curve: np.ndarray | None = None  #: the mean of the images' curves
    degenerate: int | None = None  #: how many of the maps are constant
    seconds_per_image: float | None = None  #: to make a map
    #: How many more images have no value, since their masks are empty or they have no lender.
    left_out: int = 0
    chosen_method: str = ""  #: the method that made the maps, if the explainer chose another
    group_ids: np.ndarray | None = None  #: each image's independent unit; None in an older folder
    #: For a required check, each map's correlation with a rerun in which nothing was changed.
    repeats: np.ndarray | None = None

    @property
    def names(self) -> dict[str, str]:
        return cell_names(self.subject, self.explainer, self.metric)

    @property
    def keys(self) -> np.ndarray:
        return map_keys(self.subject, self.indices, self.labels)

    @property
    def images(self) -> int:
        """Fewer than its values, where an image has a map for each of several classes."""
        return len(np.unique(self.indices))

    def on_images_of(self, other: "Cell") -> "Cell":
        """With only the maps that `other` has too. A control that borrows may lack some."""
        own, others = self.keys, other.keys
        if np.array_equal(own, others):
            return self
        kept = np.isin(own, others)
        return replace(
            self,
            indices=self.indices[kept],
            labels=self.labels[kept],
            values=self.values[kept],
            group_ids=ids_among(self.group_ids, kept),
            repeats=None if self.repeats is None else self.repeats[kept],
        )

    @property
    def class_counts(self) -> dict[str, int]:
        """How many images of each class were scored, with 0 for a class that is absent."""
        counts = dict.fromkeys(self.subject.classes, 0)
        for label, count in zip(*np.unique(self.labels, return_counts=True), strict=True):
            counts[self.subject.classes[label]] += int(count)
        return counts

    @cached_property
    def estimate(self) -> Estimate | None:
        if self.status != OK:
            return None
        return estimate(self.values, self.labels, group_ids=self.group_ids)

    @property
    def known_units(self) -> int | None:
        """How many independent units were scored, if the run folder says."""
        return None if self.group_ids is None else len(np.unique(self.group_ids))

    @property
    def units(self) -> int:
        """What its intervals count: its independent units, or in an older folder its images."""
        return self.known_units or len(self.values)

    @property
    def mean(self) -> float:
        """The `estimate`'s value, without the work of its interval."""
        return float(class_weights(self.labels) @ self.values.astype(np.float64))

    @property
    def is_unsteady(self) -> bool:
        """Whether its explainer is known to give other maps when nothing is changed."""
        return self.repeats is not None and not np.allclose(self.repeats, 1, atol=1e-3)

    @property
    def fails_check(self) -> bool:
        """Whether it is a scored sanity check, which its explainer does not pass.

        Maps that differ from run to run also differ under any check. So their limit shrinks with
        their likeness to a plain rerun, and the check must change them clearly more than that does.
        """
        limit = self.metric.sanity_limit
        if limit is None or self.status != OK:
            return False
        if self.repeats is None or not self.is_unsteady:
            return self.mean > limit
        change = simultaneous(self.repeats - self.values, self.labels, 1, group_ids=self.group_ids)
        repeatability = float(class_weights(self.labels) @ self.repeats)
        return self.mean > limit * repeatability or judge(change) != BETTER


@dataclass(frozen=True)
class Comparison:
    """A cell against `other`, image by image."""

    other: Cell
    difference: Estimate
    verdict: str


def compare(cell: Cell, other: Cell) -> Comparison | None:
    """None unless both are scored, on a metric that has a direction."""
    direction = cell.metric.higher_is_better
    if cell is other or cell.status != OK or other.status != OK or direction is None:
        return None
    own = cell.on_images_of(other)
    differences = own.values.astype(np.float64) - other.on_images_of(cell).values
    difference = paired_estimate(differences, own.labels, group_ids=own.group_ids)
    verdict = FAILS if cell.fails_check else judge(difference, direction)
    return Comparison(other, difference, verdict)


def judge(difference: Estimate, higher_is_better: bool = True) -> str:
    """`SAME` unless the interval excludes zero."""
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return SAME
    return BETTER if (difference.low > 0) == higher_is_better else WORSE


def is_unbeatable(control: Cell) -> bool:
    """Whether it is perfectly steady under reruns, as any map that ignores the image is."""
    metric = control.metric
    measures_change = metric.reruns and metric.higher_is_better is False
    return measures_change and control.status == OK and not control.values.any()


def merit(cell: Cell) -> float:
    """A sort key under which better is larger."""
    if cell.status != OK:
        return -np.inf
    return -cell.mean if cell.metric.higher_is_better is False else cell.mean


def gather(
    experiment: Experiment,
    explainer: Entry,
    metrics: list[Entry],
    records: list[Record],
    only: Collection[int] | None = None,
) -> list[Cell]:
    """An explainer's cells from its shards' records; with `only`, from the maps with those keys."""
    cells = [_cell(experiment, explainer, metric, records, only) for metric in metrics]
    repeats = {cell.metric.protocol: cell.repeats for cell in cells if cell.repeats is not None}
    for cell in cells:
        if Spec.name_in(cell.metric.label) == CLASS_CHECK:  # it compares maps in the same way
            cell.repeats = repeats.get(cell.metric.protocol)
    return cells


def _cell(
    experiment: Experiment,
    explainer: Entry,
    metric: Entry,
    records: list[Record],
    only: Collection[int] | None,
) -> Cell:
    unscored = why_not_scored(experiment, explainer, metric) or _why_incomplete(records, metric)
    if unscored:
        status, reason = unscored
        return Cell(experiment, explainer, metric, status, reason)
    indices = np.array(experiment.indices) if experiment.indices else _joined(records, "indices")
    values = _joined(records, f"{metric.key}/values")
    targets, wanted = _joined(records, "targets"), np.full(len(indices), True)
    if only is not None:
        wanted = np.isin(map_keys(experiment, indices, targets), list(only))
    kept = wanted & ~np.isnan(values)
    left_out = int(wanted.sum() - kept.sum())
    if not kept.any():
        reason = "every image's mask is empty" if left_out else "the models share no image"
        if left_out and explainer.borrows_from:
            reason = "no image that the metric can score has another of its class to borrow from"
        return Cell(experiment, explainer, metric, NOT_APPLICABLE, reason, left_out=left_out)
    labels = targets[kept]
    curves, repeats = _curves(records, metric), None
    if curves is not None and Spec.name_in(metric.label) == MODEL_CHECK:
        repeats = curves[kept, 0]
        curves = None  # it is no curve to draw
    seconds = sum(record.outcomes[MAPS]["seconds"] for record in records)
    return Cell(
        experiment,
        explainer,
        metric,
        OK,
        indices=indices[kept],
        labels=labels,
        values=values[kept],
        curve=None if curves is None else class_weights(labels) @ curves[kept],
        degenerate=int(_joined(records, "degenerate")[kept].sum()),
        seconds_per_image=seconds / len(indices),
        left_out=left_out,
        chosen_method=_chosen_method(explainer, records),
        group_ids=np.array(experiment.group_ids)[kept] if experiment.group_ids else None,
        repeats=repeats,
    )


def _chosen_method(explainer: Entry, records: list[Record]) -> str:
    """Empty unless one other method made all the maps."""
    method, *others = {record.outcomes[MAPS].get("method", "") for record in records}
    is_own = Spec.name_in(method) == Spec.name_in(explainer.label)
    return "" if others or is_own else method


def _why_incomplete(records: list[Record], metric: Entry) -> tuple[str, str] | None:
    """The status and reason of the worst shard; None if every shard is scored."""
    if not records:
        return PENDING, ""
    for status in (FAILED, NOT_APPLICABLE, PENDING):
        for record in records:
            key = metric.key if record.status(MAPS) == OK else MAPS  # with no maps, no metric ran
            if record.status(key) == status:
                return status, record.outcomes.get(key, {}).get("reason", "")
    return None


def _curves(records: list[Record], metric: Entry) -> np.ndarray | None:
    """None unless every shard has curves, all of one length."""
    name = f"{metric.key}/curves"
    if not all(name in record.tensors for record in records):
        return None
    lengths = {record.tensors[name].shape[1] for record in records}
    if len(lengths) > 1 or lengths == {0}:
        return None
    return _joined(records, name)


def _joined(records: list[Record], name: str) -> np.ndarray:
    return np.concatenate([record.tensors[name].numpy() for record in records])


def estimate_columns(found: Estimate | None, mean: str, bounds: str) -> dict[str, float | None]:
    """An estimate as three columns of a CSV file, named `mean`, `bounds_low` and `bounds_high`."""
    return {
        mean: found.value if found else None,
        f"{bounds}_low": found.low if found else None,
        f"{bounds}_high": found.high if found else None,
    }


def estimate_text(found: Estimate | None, written: Callable[[float], str]) -> str:
    """As `mean [low, high]`, with each number as `written` gives it."""
    if found is None:
        return ""
    if found.low is None or found.high is None:
        return written(found.value)
    return f"{written(found.value)} [{written(found.low)}, {written(found.high)}]"
