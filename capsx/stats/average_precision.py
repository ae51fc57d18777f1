"""The average precision of one class, with its interval."""

import numpy as np
from sklearn.metrics import average_precision_score

from capsx.stats.intervals import Estimate, Measured, share
from capsx.stats.units import Units, count_units, ids_among


def average_precision(
    is_positive: np.ndarray, scores: np.ndarray, group_ids: np.ndarray | None = None
) -> Measured:
    """The interval is a share's, of the images that have the class (Boyd, Eng and Page 2013).

    They count as fewer if they come in units, or if the images' terms show a larger error. There is
    no interval if all the images with the class, or all without it, are of one unit.
    """
    value = min(1.0, float(average_precision_score(is_positive, scores)))
    influence = _influence(is_positive, scores)
    sides = (is_positive, ~is_positive)
    if min(count_units(int(side.sum()), ids_among(group_ids, side)) for side in sides) < 2:
        return Measured(Estimate(value), influence)
    units = Units(is_positive, group_ids)
    count = is_positive.sum() / units.design_effect(influence / units.weights)
    # The number of images with the class is itself a matter of luck, and precision depends on it.
    variance = Units(np.zeros(len(scores)), group_ids).variance(influence * len(scores))
    if variance > 1e-18:
        count = min(count, value * (1 - value) / variance)
    found = share(value * count, count)
    return Measured(Estimate(value, found.low, found.high), influence)


def _influence(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(N,), how fast the average precision changes with each image's weight."""
    level = np.unique(-scores, return_inverse=True)[1]  # 0 for the highest score
    positives = np.bincount(level, is_positive)
    passed = np.bincount(level).cumsum()
    precision = positives.cumsum() / passed
    value = positives @ precision / positives.sum()

    def from_here_down(values: np.ndarray) -> np.ndarray:
        return values[::-1].cumsum()[::-1][level]

    # An image is counted in the precision at its own score, and at every lower one.
    as_passed = from_here_down(positives * precision / passed)
    as_positive = precision[level] - value + from_here_down(positives / passed)
    return (is_positive * as_positive - as_passed) / positives.sum()
