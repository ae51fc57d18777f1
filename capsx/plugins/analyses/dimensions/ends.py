"""The arithmetic of one class: its capsules at equal confidence, and each dimension's two ends."""

from dataclasses import dataclass

import numpy as np

IMAGES_PER_END = 4
#: A deviation below this share of the values' size is rounding.
_ROUNDING = 1e-4


@dataclass(frozen=True)
class Poses:
    """A class's capsules, less what follows from how confident the model is of each image."""

    values: np.ndarray  #: (N, D), each capsule as it would be at the mean length and score
    units: np.ndarray  #: (N,), each image's independent unit
    mean: np.ndarray  #: (D,)
    covariance: np.ndarray  #: (D, D), of `values`
    raw_variances: np.ndarray  #: (D,), of the capsules as they were

    @property
    def deviations(self) -> np.ndarray:
        return np.sqrt(self.covariance.diagonal())

    def varying(self) -> list[int]:
        """The dimensions in which more than rounding is left, from the one that varies most."""
        size = np.sqrt(np.sum(self.mean**2 + self.raw_variances))
        order = np.argsort(-self.deviations, kind="stable")
        return order[self.deviations[order] > _ROUNDING * size].tolist()

    def confidence_share(self, dimensions: list[int] | slice) -> float:
        """The share of those dimensions' variance that the length and the score account for."""
        whole = self.raw_variances[dimensions].sum()
        left = self.covariance.diagonal()[dimensions].sum()
        return float(max(0, 1 - left / whole)) if whole else 0.0

    def main_share(self) -> float:
        """The share of the variance that is left which lies along the first principal axis."""
        return float(np.linalg.eigvalsh(self.covariance)[-1] / self.covariance.trace())

    def ends(self, dimension: int) -> tuple[list[int], list[int]]:
        """The rows at the low end and at the high end, each from the outermost.

        The ends take turns, and no unit is taken twice. Each has at most a third of the units.
        """
        count = min(IMAGES_PER_END, len(np.unique(self.units)) // 3)
        values, is_free = self.values[:, dimension], np.ones(len(self.units), dtype=bool)
        low: list[int] = []
        high: list[int] = []
        for end, sign in [(low, 1), (high, -1)] * count:
            end.append(int(np.where(is_free, sign * values, np.inf).argmin()))
            is_free &= self.units != self.units[end[-1]]
        return low, high


def at_equal_confidence(capsules: np.ndarray, scores: np.ndarray, units: np.ndarray) -> Poses:
    """Takes from (N, D) capsules their least-squares fit to their lengths and their (N,) scores.

    A longer capsule is further out in every dimension, so the raw ends would be the most and the
    least confident images. The score counts too, since a matrix capsule's is not its length.
    Each unit has the same weight.
    """
    _, unit_of, sizes = np.unique(units, return_inverse=True, return_counts=True)
    weights = 1 / (sizes[unit_of] * len(sizes))
    roots = np.sqrt(weights)[:, None]
    mean = weights @ capsules
    confidence = np.column_stack([np.linalg.norm(capsules, axis=1), scores])
    centred = confidence - weights @ confidence
    spread = np.sqrt(weights @ centred**2)
    varies = spread > _ROUNDING * np.abs(confidence).max(axis=0)
    standard = centred[:, varies] / spread[varies]
    # `rcond` makes one predictor of the two where the score is the length, up to rounding.
    slopes = np.linalg.lstsq(roots * standard, roots * (capsules - mean), rcond=1e-3)[0]
    values = capsules - standard @ slopes
    weighted = roots * (values - mean)
    return Poses(values, units, mean, weighted.T @ weighted, weights @ (capsules - mean) ** 2)
