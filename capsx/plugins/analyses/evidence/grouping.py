"""Grouping the peaks of one class, and sharing a number of images out among groups."""

import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning

MOST_GROUPS = 6
PEAKS_PER_GROUP = 10  # at least, on average


def grouped_rows(features: np.ndarray, seed: int) -> list[np.ndarray]:
    """The rows of each k-means group, nearest its centre first. The largest group is first."""
    if not len(features):
        return []
    # The last digits depend on the batch, and must not part places that are the same.
    features = features.astype(np.float64).round(4)
    count = min(MOST_GROUPS, max(1, len(features) // PEAKS_PER_GROUP))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # too few differ
        numbers = KMeans(count, n_init=10, random_state=seed % 2**32).fit_predict(features)
    groups = []
    for number in np.unique(numbers):
        rows = np.flatnonzero(numbers == number)
        distances = np.linalg.norm(features[rows] - features[rows].mean(axis=0), axis=1)
        groups.append(rows[distances.round(3).argsort(kind="stable")])
    return sorted(groups, key=lambda rows: (-len(rows), rows.min()))


def even_samples(
    groups: Sequence[np.ndarray], total: int, generator: np.random.Generator
) -> list[np.ndarray]:
    """Equally many of each group, and at least one. What a small group leaves goes to the others."""
    counts = [0] * len(groups)
    for done, number in enumerate(np.argsort([len(each) for each in groups], kind="stable")):
        counts[number] = min(len(groups[number]), max(1, total // (len(groups) - done)))
        total -= counts[number]
    return [
        np.sort(generator.permutation(np.sort(each))[:count])
        for each, count in zip(groups, counts, strict=True)
    ]
