"""How well a capsule's length serves as a probability."""

from dataclasses import dataclass

import numpy as np
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression

from capsx.core import CapsxError

BINS = 10


@dataclass(frozen=True)
class Calibration:
    """The one-against-rest curve, in ten equal bins with the empty ones left out."""

    predicted: np.ndarray  #: the mean length in each bin
    observed: np.ndarray  #: the share of those capsules that were the labelled class
    counts: np.ndarray
    #: Expected calibration error of each image's longest capsule: the usual figure.
    ece: float
    #: The error of this curve, over all capsules. Most are short and right, so it is smaller.
    ece_one_against_rest: float


def bin_of_each(values: np.ndarray) -> np.ndarray:
    """The bin in which `calibration_curve` counts each value."""
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], values)


def binned_curve(
    truth: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Each bin's mean value, share of truths and count; and the expected calibration error."""
    values = values.clip(0, 1)
    observed, predicted = calibration_curve(truth, values, pos_label=True, n_bins=BINS)
    counts = np.bincount(bin_of_each(values))
    counts = counts[counts > 0]
    return predicted, observed, counts, float(np.abs(observed - predicted) @ counts / len(values))


def _one_hot(labels: np.ndarray, classes: int) -> np.ndarray:
    return labels[:, None] == np.arange(classes)


def calibration_of(values: np.ndarray, labels: np.ndarray, predictions: np.ndarray) -> Calibration:
    """From (N, J) lengths or probabilities."""
    truth = _one_hot(labels, values.shape[1])
    predicted, observed, counts, ece_of_all = binned_curve(truth.ravel(), values.ravel())
    confidence = values[np.arange(len(values)), predictions]
    *_, ece = binned_curve(predictions == labels, confidence)
    return Calibration(predicted, observed, counts, ece, ece_of_all)


def isotonic(fit_lengths: np.ndarray, fit_labels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Probabilities for `lengths`, from one rising curve fitted to other images' capsules."""
    truth = _one_hot(fit_labels, fit_lengths.shape[1]).ravel()
    curve = IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip").fit(
        fit_lengths.ravel(), truth
    )
    return curve.predict(lengths.ravel()).reshape(lengths.shape)


def cross_fitted(
    lengths: np.ndarray, labels: np.ndarray, seed: int, group_ids: np.ndarray | None = None
) -> np.ndarray:
    """Each random half of the units is calibrated by a curve fitted to the other half."""
    ids = np.arange(len(labels)) if group_ids is None else group_ids
    units = np.random.default_rng(seed).permutation(np.unique(ids))
    if len(units) < 2:
        raise CapsxError(
            "Calibrating one half of the images by the other needs at least two that are neither "
            "copies nor of one group."
        )
    first, second = (np.isin(ids, half) for half in np.array_split(units, 2))
    probabilities = np.empty_like(lengths)
    for fitted, applied in ((first, second), (second, first)):
        probabilities[applied] = isotonic(lengths[fitted], labels[fitted], lengths[applied])
    return probabilities
