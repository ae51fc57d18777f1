"""The error of a mean over images that come in independent units, such as patients.

Images with the same number in `group_ids` are one unit, and None makes each image its own. Units
may differ in size, and may hold several classes. Every interval allows for them through `Units`.
"""

import numpy as np
from scipy import special

from capsx.core.errors import CapsxError

CONFIDENCE = 0.95


def normal_quantile(comparisons: int = 1) -> float:
    """The half-width in standard errors, for so many intervals that hold together (Bonferroni)."""
    return -float(special.ndtri((1 - CONFIDENCE) / 2 / comparisons))


def student_quantile(degrees_of_freedom: float, comparisons: int = 1) -> float:
    return -float(special.stdtrit(degrees_of_freedom, (1 - CONFIDENCE) / 2 / comparisons))


def count_units(images: int, group_ids: np.ndarray | None) -> int:
    return images if group_ids is None else len(np.unique(group_ids))


def unit_ids(images: int, group_ids: np.ndarray | None) -> np.ndarray:
    """Each image's unit, numbered from 0."""
    if group_ids is None:
        return np.arange(images)
    if len(group_ids) != images:
        raise CapsxError(f"There are {images:,} images but {len(group_ids):,} group_ids.")
    return np.unique(group_ids, return_inverse=True)[1]


def ids_among(group_ids: np.ndarray | None, chosen: np.ndarray) -> np.ndarray | None:
    return None if group_ids is None else np.asarray(group_ids)[chosen]


class Units:
    """The units behind a mean that weighs classes equally. For a plain mean, give one class."""

    def __init__(self, labels: np.ndarray, group_ids: np.ndarray | None = None) -> None:
        self._unit = unit_ids(len(labels), group_ids)
        _, self._class, self._class_sizes = np.unique(
            labels, return_inverse=True, return_counts=True
        )
        self.weights = 1 / (self._class_sizes[self._class] * len(self._class_sizes))
        self._unit_weights = np.bincount(self._unit, self.weights)
        self.count = len(self._unit_weights)
        #: How many units of equal weight would give as steady a mean (Kish's formula).
        self.effective_count = float(1 / np.sum(self._unit_weights**2))

        _, cell, cell_sizes = np.unique(
            self._class * self.count + self._unit, return_inverse=True, return_counts=True
        )
        #: For each image, the share of its class that its unit holds.
        self._leverage = cell_sizes[cell] / self._class_sizes[self._class]

    def totals(self, values: np.ndarray) -> np.ndarray:
        """The sum of each unit's values."""
        return np.bincount(self._unit, values)

    def terms(self, values: np.ndarray, within_classes: bool = True) -> np.ndarray:
        """Each unit's term in the error of the mean, for two units or more.

        Each unit's residuals are added up, and are enlarged by the unit's pull on the mean that
        they are taken from (after Bell and McCaffrey 2002).
        """
        residuals, leverage = self._residuals(values, within_classes)
        return self.totals(self.weights * residuals / np.sqrt(1 - leverage))

    def variance(self, values: np.ndarray, within_classes: bool = True) -> float:
        """The cluster-robust variance of the mean. For one class of lone images, it is s² / n."""
        return float(np.sum(self.terms(values, within_classes) ** 2))

    @property
    def degrees_of_freedom(self) -> float:
        """Satterthwaite's, for a variance within classes. A class of few units lowers them."""
        parts = np.bincount(self._class, self._leverage) / self._class_sizes
        by_class = parts.sum() ** 2 / np.sum(parts**2 / np.maximum(1 / parts - 1, 1))
        return max(1.0, min(float(by_class), self.effective_count - 1))

    def design_effect(self, values: np.ndarray) -> float:
        """How many of these images are worth one independent image (Korn and Graubard 1998).

        It is at least 1, and at most what it would be if each unit's images were copies. That is
        also the answer where the values cannot show how alike a unit's images are.
        """
        if self.count == len(values):
            return 1.0
        most = float(1 / np.sum(self.weights**2) / self.effective_count)
        if self.count == 1:
            return most
        residuals, _ = self._residuals(values, within_classes=True)
        if np.abs(residuals).max() < 1e-12:
            return most
        measured = self.variance(values) / np.sum((self.weights * residuals) ** 2)
        # A few rare events say little of how they cluster. Of hits and misses, this counts the rarer.
        events = np.sum(residuals**2) ** 2 / np.sum(residuals**4)
        quantile = student_quantile(min(self.degrees_of_freedom, events))
        return float(min(most, max(1.0, measured * (quantile / normal_quantile()) ** 2)))

    def _residuals(self, values: np.ndarray, within_classes: bool) -> tuple[np.ndarray, np.ndarray]:
        """Each value less a mean, and the share of that mean which the value's unit holds."""
        # A class of one unit shows no spread about its own mean, so the overall mean stands in.
        by_class = within_classes & (self._leverage < 1)
        class_means = np.bincount(self._class, values) / self._class_sizes
        centres = np.where(by_class, class_means[self._class], self.weights @ values)
        leverage = np.where(by_class, self._leverage, self._unit_weights[self._unit])
        return values - centres, leverage
