"""Two classifiers on the same images. Every difference is the first's figure minus the second's."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import special

from capsx.core.errors import CapsxError
from capsx.stats.accuracy import is_correct
from capsx.stats.classification import mean_auc
from capsx.stats.intervals import Estimate, balanced_share
from capsx.stats.paired_shares import difference_of_shares
from capsx.stats.sign_flips import sign_flip_p_value
from capsx.stats.units import CONFIDENCE, Units, count_units, normal_quantile, student_quantile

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


def compare_scores(
    first: np.ndarray,
    second: np.ndarray,
    labels: np.ndarray,
    group_ids: np.ndarray | None = None,
    top_k: int = 1,
    second_labels: np.ndarray | None = None,
) -> Differences:
    """From two (N, J) arrays of scores and (N,) labels.

    Give `second_labels` if the second classifier numbers the same classes in another way.
    """
    sides = (first, labels), (second, labels if second_labels is None else second_labels)
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise CapsxError("Some class scores are not finite, so the models cannot be compared.")
    first_hits, second_hits = (
        is_correct(torch.tensor(scores), torch.tensor(its_labels), top_k).numpy()
        for scores, its_labels in sides
    )
    auc = None
    if len(np.unique(labels)) > 1:
        aucs = [mean_auc(scores, its_labels, group_ids) for scores, its_labels in sides]
        auc = _compare_aucs(aucs, Units(labels, group_ids))
    return Differences(
        accuracy=compare_hits(first_hits, second_hits, np.zeros_like(labels), group_ids),
        balanced_accuracy=compare_hits(first_hits, second_hits, labels, group_ids),
        auc=auc,
        images=len(labels),
        units=count_units(len(labels), group_ids),
        only_first_right=int((first_hits & ~second_hits).sum()),
        only_second_right=int((second_hits & ~first_hits).sum()),
    )


def compare_hits(
    first: np.ndarray, second: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Difference:
    """Balanced accuracy, from two (N,) bool arrays. For plain accuracy, give one class."""
    units = Units(labels, group_ids)
    weighted = (first.astype(float) - second) * units.weights / units.weights.min()
    p_value = sign_flip_p_value(units.totals(weighted))
    found = difference_of_shares(first, second, group_ids=group_ids, labels=labels)
    shares = (balanced_share(hits, labels, group_ids) for hits in (first, second))
    return Difference(next(shares), next(shares), found.value, *_agreeing(found, p_value), p_value)


def _agreeing(found: Estimate, p_value: float) -> tuple[float, float]:
    """The interval's ends. Where it and the exact test disagree about zero, the test decides.

    The end nearer to zero is then the test's own limit ([Miettinen
    1976](https://doi.org/10.1093/oxfordjournals.aje.a112220)).
    """
    assert found.low is not None and found.high is not None
    if (found.low > 0 or found.high < 0) == (p_value < LEVEL):
        return found.low, found.high
    z = max(-float(special.ndtri(p_value / 2)), 1e-9)
    limit = float(np.clip(found.value * (1 - normal_quantile() / z), -1, 1))
    return (limit, found.high) if found.value > 0 else (found.low, limit)


def _compare_aucs(aucs: list[tuple[Estimate, np.ndarray]], units: Units) -> Difference:
    """DeLong's test. With groups, each unit's terms are summed, and the quantile is Student's."""
    (first_auc, first_influence), (second_auc, second_influence) = aucs
    difference = first_auc.value - second_auc.value
    if first_auc.low is None:
        return Difference(first_auc, second_auc, difference)
    error = math.sqrt(units.variance((first_influence - second_influence) / units.weights))
    if error < 1e-12:
        # As when both are perfect. An interval of no width would claim that the two are equal.
        error = math.hypot(_reach(first_auc), _reach(second_auc)) / normal_quantile()
    if units.count == len(first_influence):
        quantile, tail = normal_quantile(), special.ndtr(-abs(difference) / error)
    else:
        quantile = student_quantile(units.degrees_of_freedom)
        tail = special.stdtr(units.degrees_of_freedom, -abs(difference) / error)
    low, high = max(-1.0, difference - quantile * error), min(1.0, difference + quantile * error)
    return Difference(first_auc, second_auc, difference, low, high, 2 * float(tail))


def _reach(found: Estimate) -> float:
    assert found.low is not None and found.high is not None
    return max(found.value - found.low, found.high - found.value)
