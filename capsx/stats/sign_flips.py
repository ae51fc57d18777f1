"""The exact test of whether two classifiers could swap places on each independent unit."""

import math

import numpy as np
from scipy import special, stats

#: With more units that differ, and by different amounts, the sum is taken as normal.
_MOST_UNITS = 2000
#: Terms are rounded to whole steps: this many for each on average, and at least so many in all.
_STEPS_PER_UNIT, _FEWEST_STEPS = 256, 2**14


def sign_flip_p_value(terms: np.ndarray) -> float:
    """The chance of a sum this far from zero, if each unit's term were as likely to be negated.

    A term is how many more of a unit's images the first classifier has right, where an image may
    weigh more than 1. If all terms are −1, 0 or 1, this is McNemar's exact test.
    """
    terms = terms[np.abs(terms) > 1e-9]
    if not len(terms):
        return 1.0
    if np.ptp(np.abs(terms)) < 1e-9:
        return float(stats.binomtest(int((terms > 0).sum()), len(terms)).pvalue)
    if len(terms) > _MOST_UNITS:
        return float(2 * special.ndtr(-abs(terms.sum()) / np.linalg.norm(terms)))
    scale = max(_FEWEST_STEPS, _STEPS_PER_UNIT * len(terms)) / np.abs(terms).sum()
    # A whole scale keeps whole terms exact.
    steps = np.rint(terms * (math.floor(scale) or scale)).astype(np.int64)
    steps = steps[steps != 0] // np.gcd.reduce(steps)
    lesser_side = min(steps[steps > 0].sum(), -steps[steps < 0].sum())
    # The chance of each total, up to that one, of the units that fall on one side.
    chances = np.zeros(lesser_side + 1)
    chances[0] = 1
    for size in np.abs(steps):
        chances[size:] += chances[:-size]
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))
