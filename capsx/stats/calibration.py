"""How well a capsule's length serves as a probability."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.calibration import calibration_curve
from sklearn.isotonic import IsotonicRegression

from capsx.core import CapsxError
from capsx.core.tasks.naming import task_of_labels

BINS = 10


@dataclass(frozen=True)
class Calibration:
    """The one-against-rest curve, in ten equal bins with the empty ones left out."""

    predicted: np.ndarray  #: the mean length in each bin
    observed: np.ndarray  #: the share of those capsules that were the labelled class
    counts: np.ndarray
    #: Expected calibration error of the capsules that decide: the usual figure.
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


def _present_and_known(labels: np.ndarray, class_count: int) -> tuple[np.ndarray, np.ndarray]:
    given = torch.tensor(labels, device="cpu")
    task = task_of_labels(given)
    return task.present(given, class_count).numpy(), task.known(given, class_count).numpy()


def calibration_of(values: np.ndarray, labels: np.ndarray, claimed: np.ndarray) -> Calibration:
    """From (N, J) lengths or probabilities. Unknown labels are left out.

    `claimed` has the classes that `ece` counts, in the form of labels. With none, it counts all.
    """
    truth, known = _present_and_known(labels, values.shape[1])
    predicted, observed, counts, ece_of_all = binned_curve(truth[known], values[known])
    given = _present_and_known(claimed, values.shape[1])[0] & known
    ece = binned_curve(truth[given], values[given])[-1] if given.any() else ece_of_all
    return Calibration(predicted, observed, counts, ece, ece_of_all)


def isotonic(fit_lengths: np.ndarray, fit_labels: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Probabilities for `lengths`, from rising curves that are fitted to other images' capsules.

    Classes that compete share one curve. A class that is decided alone has its own, since its
    lengths need not mean what another's do. If none of its labels is known, it gets that of all.
    """
    count = fit_lengths.shape[1]
    truth, known = _present_and_known(fit_labels, count)
    task, columns = task_of_labels(torch.tensor(fit_labels, device="cpu")), []
    for classes in task.questions(count):
        cells = known & np.isin(np.arange(count), classes) if known[:, classes].any() else known
        curve = IsotonicRegression(y_min=0, y_max=1, out_of_bounds="clip")
        curve.fit(fit_lengths[cells], truth[cells])
        columns.append(curve.predict(lengths[:, classes].ravel()).reshape(len(lengths), -1))
    return np.hstack(columns)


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
