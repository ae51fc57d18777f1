"""The difference between two shares that were measured on the same images."""

import math

import numpy as np
from scipy import stats

from capsx.stats.intervals import CONFIDENCE, Estimate


def paired_difference(
    only_first: int, only_second: int, count: int, chosen_among: int = 1
) -> Estimate:
    """The first share less the second, from the images that only one of the two counts.

    The interval is Bonett and Price's: Wald's, with one image added to each kind of disagreement.
    It keeps a width where no image differs, which a bootstrap's does not. For the largest of
    `chosen_among` differences, it is widened by Bonferroni's rule.
    """
    first, second = (only_first + 1) / (count + 2), (only_second + 1) / (count + 2)
    error = math.sqrt((first + second - (first - second) ** 2) / (count + 2))
    reach = float(stats.norm.isf((1 - CONFIDENCE) / 2 / chosen_among)) * error
    low, high = max(-1.0, first - second - reach), min(1.0, first - second + reach)
    return Estimate((only_first - only_second) / count, low, high)


def difference_of_shares(first: np.ndarray, second: np.ndarray, chosen_among: int = 1) -> Estimate:
    """The first share less the second, from two (N,) bool arrays, with a paired interval."""
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    return paired_difference(only_first, only_second, len(first), chosen_among)


def in_points(difference: Estimate) -> str:
    """As `+1.2 points (-0.3 to +2.7)`."""
    text = f"{100 * difference.value:+.1f} points"
    if difference.low is None or difference.high is None:
        return text
    return f"{text} ({100 * difference.low:+.1f} to {100 * difference.high:+.1f})"
