"""The difference between two shares that were measured on the same images."""

import math

import numpy as np

from capsx.stats.intervals import Estimate
from capsx.stats.units import Units, normal_quantile


def paired_difference(
    only_first: float, only_second: float, count: float, chosen_among: int = 1
) -> Estimate:
    """The first share less the second, from the images that only one of the two counts.

    The interval is Bonett and Price's: Wald's, with one image added to each kind of disagreement.
    It keeps a width where no image differs, which a bootstrap's does not. For the largest of
    `chosen_among` differences, it is widened by Bonferroni's rule.
    """
    first, second = (only_first + 1) / (count + 2), (only_second + 1) / (count + 2)
    error = math.sqrt((first + second - (first - second) ** 2) / (count + 2))
    reach = normal_quantile(chosen_among) * error
    low, high = max(-1.0, first - second - reach), min(1.0, first - second + reach)
    return Estimate((only_first - only_second) / count, low, high)


def difference_of_shares(
    first: np.ndarray,
    second: np.ndarray,
    chosen_among: int = 1,
    group_ids: np.ndarray | None = None,
) -> Estimate:
    """The first share less the second, from two (N,) bool arrays, with a paired interval."""
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    effect = Units(np.zeros(len(first)), group_ids).design_effect(first.astype(float) - second)
    found = paired_difference(
        only_first / effect, only_second / effect, len(first) / effect, chosen_among
    )
    return Estimate((only_first - only_second) / len(first), found.low, found.high)


def in_points(difference: Estimate) -> str:
    """As `+1.2 points (-0.3 to +2.7)`."""
    text = f"{100 * difference.value:+.1f} points"
    if difference.low is None or difference.high is None:
        return text
    return f"{text} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"
