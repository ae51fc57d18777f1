"""How far predicted grades lie from the labelled ones. Grades are places in an order, from 0."""

import numpy as np
from scipy import special

from capsx.stats.intervals import Estimate, Measured
from capsx.stats.units import CONFIDENCE, Units, normal_quantile, student_quantile


def mean_absolute_error(
    labelled: np.ndarray, predicted: np.ndarray, group_ids: np.ndarray | None = None
) -> Measured:
    """In grades."""
    errors = np.abs(labelled - predicted).astype(float)
    value = float(errors.mean())
    influence = (errors - value) / len(errors)
    return Measured(_error_rate(errors, 1.0, influence, group_ids), influence)


def quadratic_kappa(
    labelled: np.ndarray, predicted: np.ndarray, group_ids: np.ndarray | None = None
) -> Measured | None:
    """One less the mean squared error over that of shuffled predictions (Cohen 1968).

    It is None if every label and every prediction is the same grade.
    """
    squares = (labelled - predicted).astype(float) ** 2
    # Each image's mean squared error against all the predictions, and against all the labels.
    of_label = (labelled - predicted.mean()) ** 2 + predicted.var()
    of_prediction = (predicted - labelled.mean()) ** 2 + labelled.var()
    shuffled = float(of_label.mean())
    if shuffled == 0:
        return None
    ratio = squares.mean() / shuffled
    influence = (squares - ratio * (of_label + of_prediction - shuffled)) / shuffled / len(squares)
    found = _error_rate(squares, shuffled, influence, group_ids)
    if found.low is None or found.high is None:
        return Measured(Estimate(1 - found.value), -influence)
    return Measured(Estimate(1 - found.value, max(-1.0, 1 - found.high), 1 - found.low), -influence)


def _error_rate(
    errors: np.ndarray, divisor: float, influence: np.ndarray, group_ids: np.ndarray | None
) -> Estimate:
    """The mean of the errors over `divisor`, with a gamma interval (after Fay and Feuer 1997).

    Its upper end allows for one more unit that errs, so it keeps a width where none does.
    """
    value = float(errors.mean() / divisor)
    units = Units(np.zeros(len(errors)), group_ids)
    if units.count < 2:
        return Estimate(value)
    widening = student_quantile(units.degrees_of_freedom) / normal_quantile()
    variance = units.variance(influence * len(errors)) * widening**2
    totals = units.totals(errors)
    typical = totals @ totals / totals.sum() if value else len(errors) / units.effective_count
    one_more = float(typical / len(errors) / divisor)
    tail = (1 - CONFIDENCE) / 2
    low = _gamma_quantile(value, variance, tail) if variance > 1e-18 else value - one_more
    high = _gamma_quantile(value + one_more, variance + one_more**2, 1 - tail)
    return Estimate(value, max(0.0, low), high)


def _gamma_quantile(mean: float, variance: float, share: float) -> float:
    return float(special.gammaincinv(mean**2 / variance, share) * variance / mean)
