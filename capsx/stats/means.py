"""Means that weigh classes equally, and their bootstrap intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from capsx.stats.intervals import Estimate

RESAMPLES = 2000


def class_weights(labels: np.ndarray) -> np.ndarray:
    """Weights that average within each class, then over classes."""
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (counts[classes] * len(counts))


def estimate(values: np.ndarray, labels: np.ndarray) -> Estimate:
    """The percentile bootstrap over images. Give it differences for a paired comparison."""
    values = values.astype(np.float64)
    mean = float(class_weights(labels) @ values)
    if len(values) < 2:
        return Estimate(mean)
    classes = np.unique(labels, return_inverse=True)[1]
    count = classes.max() + 1

    def balanced_means(drawn: np.ndarray, axis: int = -1) -> np.ndarray:
        """The mean over classes of each resample's class means. A row of `drawn` is a resample."""
        rows = np.atleast_2d(drawn).astype(np.intp)
        # One bin for each resample and class lets a single bincount sum them all.
        bins = (np.arange(len(rows))[:, None] * count + classes[rows]).ravel()
        sums = np.bincount(bins, values[rows].ravel(), len(rows) * count).reshape(-1, count)
        sizes = np.bincount(bins, minlength=len(rows) * count).reshape(-1, count)
        means = (sums / np.maximum(sizes, 1)).sum(axis=1) / (sizes > 0).sum(axis=1)
        return means.reshape(drawn.shape[:-1])

    interval = stats.bootstrap(
        (np.arange(len(values)),),
        balanced_means,
        n_resamples=RESAMPLES,
        batch=max(1, 200_000 // len(values)),
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(mean, float(interval.low), float(interval.high))


def across_seeds(values: list[float]) -> Estimate:
    """Student's interval: there are too few seeds to resample."""
    mean = float(np.mean(values))
    if len(values) < 2:
        return Estimate(mean)
    margin = stats.t.ppf(0.975, len(values) - 1) * np.std(values, ddof=1) / len(values) ** 0.5
    return Estimate(mean, float(mean - margin), float(mean + margin))


def across_all_seeds(values: Sequence[float | None]) -> Estimate | None:
    """None unless every seed has a value, so that a part never passes for all."""
    known = [value for value in values if value is not None]
    return across_seeds(known) if len(known) == len(values) else None


def simultaneous(values: np.ndarray, labels: np.ndarray, comparisons: int) -> Estimate:
    """Student's interval, widened so that this many of them hold together at 95% (Bonferroni).

    A bootstrap is too narrow with few images, and this far into its tails.
    """
    values, weights = values.astype(np.float64), class_weights(labels)
    mean = float(weights @ values)
    if len(values) < 2:
        return Estimate(mean)
    # With equal weights, this is the usual s² / n. It also serves a class that has one image.
    variance = np.sum(weights**2 * (values - mean) ** 2 / (1 - weights))
    quantile = stats.t.isf(0.025 / comparisons, effective_size(labels) - 1)
    margin = float(quantile * np.sqrt(variance))
    return Estimate(mean, mean - margin, mean + margin)


def across_seeds_and_images(differences: np.ndarray, labels: np.ndarray) -> Estimate:
    """The mean of (seeds, images) differences between two classifiers, each −1, 0 or 1.

    Every seed meets the same images, so neither spread shows the other. Each gives Student's margin,
    and the two are added in quadrature, which errs on the wide side. One seed has no margin.
    """
    over_images = simultaneous(differences.mean(axis=0), labels, comparisons=1)
    over_seeds = across_seeds((differences @ class_weights(labels)).tolist())
    mean = over_images.value
    if over_images.high is None:
        return Estimate(mean)
    # One image more is the correction for continuity. Without it, four images could decide.
    image_margin = over_images.high - mean + 1 / effective_size(labels)
    seed_margin = 0.0 if over_seeds.high is None else over_seeds.high - over_seeds.value
    margin = float(np.hypot(image_margin, seed_margin))
    return Estimate(mean, max(-1.0, mean - margin), min(1.0, mean + margin))


def effective_size(labels: np.ndarray) -> float:
    """How many equally weighted images would give as steady a mean as these (Kish's formula)."""
    return round(float(1 / np.sum(class_weights(labels) ** 2)), 6)
