"""95% confidence intervals for a classifier's figures. All take the images to be independent."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

CONFIDENCE = 0.95
RESAMPLES = 1000


@dataclass(frozen=True)
class Estimate:
    """A figure, and its interval where the images are enough to give one."""

    value: float
    low: float | None = None
    high: float | None = None

    @property
    def mean(self) -> float:
        """The value, where that is a mean, as in a benchmark."""
        return self.value

    def describe(self, form: str = ".1%") -> str:
        """As `75.0% (50.5% to 89.8%)`."""
        if self.low is None or self.high is None:
            return f"{self.value:{form}}"
        return f"{self.value:{form}} ({self.low:{form}} to {self.high:{form}})"


def share(hits: int, count: int) -> Estimate:
    """`hits / count`, with Wilson's interval."""
    interval = stats.binomtest(int(hits), int(count)).proportion_ci(CONFIDENCE, method="wilson")
    return Estimate(float(hits / count), float(interval.low), float(interval.high))


def share_of(hits: np.ndarray) -> Estimate:
    """The share of an (N,) bool array that is true, with Wilson's interval."""
    return share(hits.sum(), len(hits))


def balanced_share(hits: np.ndarray, labels: np.ndarray) -> Estimate:
    """The mean of each class's `share_of`. Where `hits` marks the right images, balanced accuracy."""
    by_class = [hits[labels == label] for label in np.unique(labels)]
    return mean_of_shares(list(map(share_of, by_class)), list(map(len, by_class)))


def mean_of_shares(shares: Sequence[Estimate], counts: Sequence[int]) -> Estimate:
    """The mean of independent shares, each of so many images. Its interval spans two others.

    1. The shares' distances to their own bounds add in quadrature ([Zou and Donner
       2008](https://doi.org/10.1002/sim.3095)). This is too narrow for many tiny classes.
    2. Wilson's interval for the mean, as one share of the effective number of images. This is too
       narrow if the smallest class is also the least certain.
    """
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in shares]).T
    mean = float(values.mean())
    below, above = (float(np.linalg.norm(ends - values)) / len(shares) for ends in (lows, highs))
    effective_count = max(1, round(len(counts) * float(stats.hmean(counts))))
    pooled = stats.binomtest(round(mean * effective_count), effective_count)
    low, high = pooled.proportion_ci(CONFIDENCE, method="wilson")
    return Estimate(mean, min(mean - below, float(low)), max(mean + above, float(high)))


def auc_influence(is_positive: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """(N,), each image's term in the error of an AUC.

    A term is the share of the other side that the image is rightly ordered against, less the AUC,
    over the size of its own side ([DeLong et al. 1988](https://doi.org/10.2307/2531595)).
    """
    ranks, influence = stats.rankdata(scores), np.empty(len(scores))
    for side, sign in ((is_positive, 1), (~is_positive, -1)):
        share_below = (ranks[side] - stats.rankdata(scores[side])) / (~side).sum()
        influence[side] = sign * (share_below - share_below.mean()) / side.sum()
    return influence


def auc_with_interval(auc: float, influence: np.ndarray, groups: np.ndarray) -> Estimate:
    """DeLong's interval, on the logit scale, for images that were sampled within `groups`.

    There is none if a group has one image, or if the images show no spread, as at an AUC of 1.
    """
    terms = [influence[groups == group] for group in np.unique(groups)]
    if min(map(len, terms)) < 2:
        return Estimate(auc)
    error = np.sqrt(sum(len(group) * group.var(ddof=1) for group in terms))
    if error < 1e-12:
        return Estimate(auc)
    reach = stats.norm.ppf((1 + CONFIDENCE) / 2) * error / (auc * (1 - auc))
    low, high = special.expit(special.logit(auc) + np.array([-reach, reach]))
    return Estimate(auc, float(low), float(high))


def bootstrapped(statistic: Callable[[np.ndarray], float], count: int, seed: int) -> Estimate:
    """A percentile interval for a statistic of row numbers, widened to hold its own value."""
    rows = np.arange(count)
    value = statistic(rows)
    if count < 2:
        return Estimate(value)
    interval = stats.bootstrap(
        (rows,),
        statistic,
        n_resamples=RESAMPLES,
        batch=10,
        vectorized=False,
        confidence_level=CONFIDENCE,
        method="percentile",
        rng=np.random.default_rng(seed),
    ).confidence_interval
    return Estimate(value, min(value, float(interval.low)), max(value, float(interval.high)))
