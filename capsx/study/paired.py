"""The difference between two shares that were counted on the same images."""

import math

import numpy as np
from scipy import stats

from capsx.study.intervals import CONFIDENCE, Estimate


def paired_difference(first: np.ndarray, second: np.ndarray, chosen_among: int = 1) -> Estimate:
    """The share of `first` less that of `second`, each (N,) bool, with a 95% interval.

    It is Bonett and Price's: Wald's interval, after one image is added to each kind of
    disagreement. For the largest of `chosen_among` differences it is widened by Bonferroni's rule.
    """
    count = len(first)
    only_first, only_second = int((first & ~second).sum()), int((second & ~first).sum())
    gain, loss = (only_first + 1) / (count + 2), (only_second + 1) / (count + 2)
    error = math.sqrt((gain + loss - (gain - loss) ** 2) / (count + 2))
    reach = float(stats.norm.isf((1 - CONFIDENCE) / 2 / chosen_among)) * error
    value = (only_first - only_second) / count
    return Estimate(value, max(-1.0, gain - loss - reach), min(1.0, gain - loss + reach))
