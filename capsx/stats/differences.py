"""Two classifiers on the same images. Every difference is the first's figure minus the second's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import special

from capsx.core.errors import CapsxError
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task
from capsx.stats.accuracy import task_labels
from capsx.stats.intervals import Estimate, Measured, balanced_share
from capsx.stats.paired_shares import difference_of_shares
from capsx.stats.scored_images import ScoredImages
from capsx.stats.sign_flips import sign_flip_p_value
from capsx.stats.task_figures import FIGURES, IN_JSON_IF_ANY, measured_figures
from capsx.stats.units import (
    CONFIDENCE,
    Units,
    count_units,
    ids_among,
    normal_quantile,
    student_quantile,
)

LEVEL = round(1 - CONFIDENCE, 10)


@dataclass(frozen=True)
class Difference:
    """One figure of two classifiers. The 95% interval leaves out 0 just when `p_value` < 0.05."""

    first: Estimate
    second: Estimate
    difference: float  #: first minus second
    #: These three are None for an AUC if all the images of some class are of one unit.
    low: float | None = None
    high: float | None = None
    p_value: float | None = None  #: two-sided

    @property
    def is_shown(self) -> bool:
        """Whether the images show a difference. If they do not, there may still be one."""
        return self.p_value is not None and self.p_value < LEVEL


@dataclass(frozen=True)
class Differences:
    """The first classifier minus the second."""

    accuracy: Difference
    balanced_accuracy: Difference
    #: The mean of the classes' AUCs, each against the rest. None if only one class has images.
    auc: Difference | None
    images: int
    units: int  #: how many independent ones, such as patients, the intervals and tests rest on
    only_first_right: int  #: how many images the first has right and the second wrong
    only_second_right: int
    #: The task's own figures besides the AUC, such as `kappa`.
    figures: dict[str, Difference] = field(
        default_factory=dict, kw_only=True, metadata=IN_JSON_IF_ANY
    )


@dataclass(frozen=True)
class ClassDifferences:
    """One class that is decided alone. Each test and interval is corrected for the other classes."""

    name: str
    images: int  #: how many have the class
    auc: Difference
    average_precision: Difference
    sensitivity: Difference
    specificity: Difference


def compare_scores(
    first: np.ndarray,
    second: np.ndarray,
    labels: np.ndarray,
    group_ids: np.ndarray | None = None,
    top_k: int = 1,
    *,
    tasks: Sequence[Task] = (MULTICLASS, MULTICLASS),
    classes: Sequence[str] | None = None,
) -> Differences:
    """From two (N, J) arrays of scores and their labels. Each model has its own task."""
    names = classes or list(map(str, range(first.shape[1])))
    one, other = (
        scored_side(torch.tensor(scores), task_labels(labels, task), names, task, group_ids, top_k)
        for scores, task in zip((first, second), tasks, strict=True)
    )
    return compare_scored(one, other)


def scored_side(
    scores: torch.Tensor,
    labels: torch.Tensor,
    classes: Sequence[str],
    task: Task,
    group_ids: np.ndarray | None,
    top_k: int,
) -> ScoredImages:
    if not scores.isfinite().all():
        raise CapsxError("Some class scores are not finite, so the models cannot be compared.")
    correct = task.correct(scores, labels, top_k)
    return ScoredImages(scores, labels, classes, task, group_ids, correct)


def compare_scored(first: ScoredImages, second: ScoredImages) -> Differences:
    """A class that is a question of its own must have the same index in both."""
    answers, counted = first.answers, first.answers.counted
    first_hits, second_hits = (side.answers.correct[counted] for side in (first, second))
    ids, (hits, kinds, trial_ids) = answers.ids_of(counted), answers.trials
    first_figures, second_figures = measured_figures(first), measured_figures(second)
    return Differences(
        accuracy=compare_hits(first_hits, second_hits, np.zeros(len(first_hits), int), ids),
        balanced_accuracy=compare_hits(hits, second.answers.trials.hits, kinds, trial_ids),
        auc=_compare_mean_aucs(first, second),
        images=len(first_hits),
        units=count_units(len(first_hits), ids),
        only_first_right=int((first_hits & ~second_hits).sum()),
        only_second_right=int((second_hits & ~first_hits).sum()),
        figures={
            name: _compare_figures(
                found, second_figures[name], first.group_ids, FIGURES[name].widest_difference
            )
            for name, found in first_figures.items()
            if name in second_figures and name != "mean_auc"
        },
    )


def compare_classes(first: ScoredImages, second: ScoredImages) -> list[ClassDifferences]:
    """For each class that is a question of its own, and that some images have and some lack."""
    alone = [each[0] for each in first.task.questions(len(first.classes)) if len(each) == 1]
    compared, found = [index for index in alone if index in first.rankable], []
    for index in compared:
        is_positive, _, ids = first.of_class(index)
        hits = [each.given[each.known[:, index], index] == is_positive for each in (first, second)]
        sensitivity, specificity = (
            compare_hits(
                hits[0][side], hits[1][side], side[side], ids_among(ids, side), len(compared)
            )
            for side in (is_positive, ~is_positive)
        )
        units = Units(is_positive, ids)
        auc = _compare_by_terms(first.aucs[index], second.aucs[index], units, len(compared))
        precisions = first.average_precisions[index], second.average_precisions[index]
        precision = _compare_figures(*precisions, ids, 1.0, len(compared))
        name, images = str(first.classes[index]), int(is_positive.sum())
        found.append(ClassDifferences(name, images, auc, precision, sensitivity, specificity))
    return found


def compare_hits(
    first: np.ndarray,
    second: np.ndarray,
    labels: np.ndarray,
    group_ids: np.ndarray | None = None,
    comparisons: int = 1,
) -> Difference:
    """Balanced accuracy, from two (N,) bool arrays. For plain accuracy, give one class.

    The test and the interval hold together with so many `comparisons` (Bonferroni).
    """
    units = Units(labels, group_ids)
    weighted = (first.astype(float) - second) * units.weights / units.weights.min()
    p_value = sign_flip_p_value(units.totals(weighted))
    found = difference_of_shares(first, second, comparisons, group_ids, labels)
    shares = (balanced_share(hits, labels, group_ids) for hits in (first, second))
    low, high = _agreeing(found, p_value, comparisons)
    corrected = min(1.0, p_value * comparisons)
    return Difference(next(shares), next(shares), found.value, low, high, corrected)


def _agreeing(
    found: Estimate, p_value: float, comparisons: int, widest: float = 1.0
) -> tuple[float, float]:
    """The interval's ends. Where it and the exact test disagree about zero, the test decides.

    The end nearer to zero is then the test's own limit ([Miettinen
    1976](https://doi.org/10.1093/oxfordjournals.aje.a112220)).
    """
    assert found.low is not None and found.high is not None
    if (found.low > 0 or found.high < 0) == (p_value * comparisons < LEVEL):
        return found.low, found.high
    z = max(-float(special.ndtri(p_value / 2)), 1e-9)
    limit = float(np.clip(found.value * (1 - normal_quantile(comparisons) / z), -widest, widest))
    return (limit, found.high) if found.value > 0 else (found.low, limit)


def _compare_mean_aucs(first: ScoredImages, second: ScoredImages) -> Difference | None:
    one, other = first.mean_auc(), second.mean_auc()
    if one is None or other is None:
        return None
    _, kinds, ids = first.answers.trials
    return _compare_by_terms(one, other, Units(kinds, ids))


def _compare_figures(
    first: Measured,
    second: Measured,
    group_ids: np.ndarray | None,
    widest: float,
    comparisons: int = 1,
) -> Difference:
    """As for an AUC, but a few units that differ must also pass the sign-flip test."""
    terms = first.influence - second.influence
    units = Units(np.zeros(len(terms)), group_ids)
    found = _compare_by_terms(first, second, units, comparisons, widest)
    if found.p_value is None:
        return found
    # The terms sum to zero. With its share of the difference, each is what its image contributes.
    flipped = sign_flip_p_value(units.totals(len(terms) * terms + found.difference))
    if flipped * comparisons <= found.p_value:
        return found
    interval = Estimate(found.difference, found.low, found.high)
    low, high = _agreeing(interval, flipped, comparisons, widest)
    return replace(found, low=low, high=high, p_value=min(1.0, flipped * comparisons))


def _compare_by_terms(
    first: Measured, second: Measured, units: Units, comparisons: int = 1, widest: float = 1.0
) -> Difference:
    """For AUCs, DeLong's test. With groups, a unit's terms are summed, and the test is Student's."""
    (one, first_influence), (other, second_influence) = first, second
    difference = one.value - other.value
    if one.low is None:
        return Difference(one, other, difference)
    error = math.sqrt(units.variance((first_influence - second_influence) / units.weights))
    if error < 1e-12:
        # As when both are perfect. An interval of no width would claim that the two are equal.
        error = math.hypot(_reach(one), _reach(other)) / normal_quantile()
    if units.count == len(first_influence):
        quantile, tail = normal_quantile(comparisons), special.ndtr(-abs(difference) / error)
    else:
        quantile = student_quantile(units.degrees_of_freedom, comparisons)
        tail = special.stdtr(units.degrees_of_freedom, -abs(difference) / error)
    low = max(-widest, difference - quantile * error)
    high = min(widest, difference + quantile * error)
    return Difference(one, other, difference, low, high, min(1.0, 2 * float(tail) * comparisons))


def _reach(found: Estimate) -> float:
    assert found.low is not None and found.high is not None
    return max(found.value - found.low, found.high - found.value)
