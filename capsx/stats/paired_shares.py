"""The difference between two shares that were measured on the same images."""

import math

import numpy as np

from capsx.stats.intervals import Estimate
from capsx.stats.units import Units, normal_quantile


def difference_of_shares(
    first: np.ndarray,
    second: np.ndarray,
    chosen_among: int = 1,
    group_ids: np.ndarray | None = None,
    labels: np.ndarray | None = None,
) -> Estimate:
    """The first share less the second, from two (N,) bool arrays, with a paired interval.

    The interval is Bonett and Price's: Wald's, with one image added to each kind of disagreement.
    It keeps a width where no image differs, which a bootstrap's does not. For one of `chosen_among`
    differences that are judged together, it is widened by Bonferroni's rule. With `labels` the
    classes weigh equally, as in balanced accuracy, and the added images are shared among them.
    """
    if labels is None:
        labels = np.zeros(len(first))
    differences = first.astype(float) - second
    effect = Units(labels, group_ids).design_effect(differences)
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    added = 1 / len(sizes)
    counts = sizes / effect + 2 * added
    only_first, only_second = (
        (np.bincount(classes, differences == sign) / effect + added) / counts for sign in (1, -1)
    )
    variances = (only_first + only_second - (only_first - only_second) ** 2) / counts
    reach = normal_quantile(chosen_among) * math.sqrt(variances.sum()) / len(sizes)
    centre = float(np.mean(only_first - only_second))
    value = float(np.mean(np.bincount(classes, differences) / sizes))
    return Estimate(value, max(-1.0, centre - reach), min(1.0, centre + reach))


def in_points(difference: Estimate) -> str:
    """As `+1.2 points (-0.3 to +2.7)`."""
    text = f"{100 * difference.value:+.1f} points"
    if difference.low is None or difference.high is None:
        return text
    return f"{text} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"
