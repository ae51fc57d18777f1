"""Means that weigh classes equally, and their intervals. `units.py` says what `group_ids` are."""

from collections.abc import Sequence

import numpy as np

from capsx.stats.intervals import Estimate, balanced_share, spanning
from capsx.stats.units import Units, student_quantile

#: What a metric gives for a hit: a share or a percentage.
_HITS = (1, 100)


def class_weights(labels: np.ndarray) -> np.ndarray:
    """Weights that average within each class, then over classes."""
    return Units(labels).weights


def estimate(
    values: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Estimate:
    """A metric's mean. Hits and misses get a share's interval, and other values Student's.

    A value that is the same on every image cannot show how far another image's might lie from it,
    so it gets no interval, unless it is a hit.
    """
    values, units = values.astype(np.float64), Units(labels, group_ids)
    if units.count > 1 and _only_value_besides_zero(values) in _HITS:
        return _mean_of_hits(values, labels, group_ids)
    return _students_interval(values, units)


def paired_estimate(
    differences: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Estimate:
    """The mean of two metrics' differences on the same images, with Student's interval."""
    differences, units = differences.astype(np.float64), Units(labels, group_ids)
    student = _students_interval(differences, units)
    if units.count > 1 and _only_value_besides_zero(differences):
        # Student's interval is missing if all differ alike. A share's alone would never hold zero.
        return spanning(student, _mean_of_hits(differences, labels, group_ids))
    return student


def _only_value_besides_zero(values: np.ndarray) -> float | None:
    others = np.unique(values[values != 0])
    return float(others[0]) if len(others) == 1 else None


def _mean_of_hits(values: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None) -> Estimate:
    hit, found = float(values[values != 0][0]), balanced_share(values != 0, labels, group_ids)
    assert found.low is not None and found.high is not None
    return Estimate(hit * found.value, *sorted((hit * found.low, hit * found.high)))


def _students_interval(values: np.ndarray, units: Units) -> Estimate:
    """Lengthened towards a long tail by [Johnson's term](https://doi.org/10.2307/2286597)."""
    mean = float(units.weights @ values)
    if units.count < 2:
        return Estimate(mean)
    terms = units.terms(values)
    error = float(np.linalg.norm(terms))
    if error <= 1e-12 * abs(mean):
        return Estimate(mean)
    quantile = student_quantile(units.degrees_of_freedom)
    shift = float(np.sum((terms / error) ** 3)) * (2 * quantile**2 + 1) / 6
    below, above = quantile + max(0.0, -shift), quantile + max(0.0, shift)
    return Estimate(mean, mean - below * error, mean + above * error)


def across_seeds(values: list[float]) -> Estimate:
    """Student's interval: there are too few seeds to resample."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean)
    margin = student_quantile(len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5
    return Estimate(mean, float(mean - margin), float(mean + margin))


def across_all_seeds(values: Sequence[float | None]) -> Estimate | None:
    """None unless every seed has a value, so that a part never passes for all."""
    known = [value for value in values if value is not None]
    return across_seeds(known) if len(known) == len(values) else None


def simultaneous(
    values: np.ndarray, labels: np.ndarray, comparisons: int, group_ids: np.ndarray | None = None
) -> Estimate:
    """Student's interval, widened so that this many of them hold together at 95% (Bonferroni).

    It decides recommendations, so a gap between the classes counts as spread too.
    """
    values, units = values.astype(np.float64), Units(labels, group_ids)
    mean = float(units.weights @ values)
    if units.count < 2:
        return Estimate(mean)
    quantile = student_quantile(max(1.0, units.effective_count - 1), comparisons)
    margin = quantile * units.variance(values, within_classes=False) ** 0.5
    return Estimate(mean, mean - margin, mean + margin)


def across_seeds_and_images(
    differences: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Estimate:
    """The mean of (seeds, images) differences between two classifiers, each −1, 0 or 1.

    Every seed meets the same images, so neither spread shows the other. Each gives Student's margin,
    and the two are added in quadrature. The noise that both hold is counted once, as in two-way
    clustering (Cameron, Gelbach and Miller 2011). One seed has no margin.
    """
    over_images = simultaneous(differences.mean(axis=0), labels, 1, group_ids)
    mean = over_images.value
    if over_images.high is None:
        return Estimate(mean)
    # One unit more is the correction for continuity. Without it, four units could decide.
    image_margin = over_images.high - mean + 1 / effective_size(labels, group_ids)
    margin = float(np.hypot(image_margin, _seed_margin(differences, Units(labels, group_ids))))
    return Estimate(mean, max(-1.0, mean - margin), min(1.0, mean + margin))


def _seed_margin(differences: np.ndarray, units: Units) -> float:
    seeds = len(differences)
    if seeds < 2:
        return 0.0
    noise = sum(map(units.variance, differences - differences.mean(axis=0))) / (seeds - 1)
    variance = max(0.0, float(np.var(differences @ units.weights, ddof=1)) - noise) / seeds
    return student_quantile(seeds - 1) * variance**0.5


def effective_size(labels: np.ndarray, group_ids: np.ndarray | None = None) -> float:
    """How many equally weighted units would give as steady a mean as these (Kish's formula)."""
    return round(Units(labels, group_ids).effective_count, 6)
