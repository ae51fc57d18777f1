"""95% confidence intervals for a classifier's figures. `units.py` says what `group_ids` are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import optimize, special, stats

from capsx.stats.units import CONFIDENCE, Units, count_units, ids_among, normal_quantile

#: With no more hits or misses than this, Wilson's bound on that side is too near.
_FEW_EVENTS = 3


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


class Measured(NamedTuple):
    """A figure with each image's term in its error, which a paired test needs."""

    estimate: Estimate
    influence: np.ndarray


def share(hits: float, count: float) -> Estimate:
    """`hits / count`, of independent images or of an effective number of them.

    The interval is Wilson's, with Poisson's bound where hits or misses are very few ([Brown, Cai
    and DasGupta 2001](https://doi.org/10.1214/ss/1009213286)).
    """
    misses = max(0.0, count - hits)
    low, high = _fewest_events(hits, count) / count, 1 - _fewest_events(misses, count) / count
    return Estimate(float(hits / count), float(low), float(high))


def _fewest_events(events: float, count: float) -> float:
    """The lower bound of the expected number."""
    if events < 1e-9:
        return 0.0
    z = normal_quantile()
    reach = z * math.sqrt(max(0.0, events * (1 - events / count)) + z**2 / 4)
    wilson = (events + z**2 / 2 - reach) / (1 + z**2 / count)
    if round(events) > _FEW_EVENTS:
        return wilson
    return min(wilson, float(special.gammaincinv(events, 1 - CONFIDENCE)))


def share_of(hits: np.ndarray, group_ids: np.ndarray | None = None) -> Estimate:
    """The share of an (N,) bool array that is true. Images with one group id count as one unit."""
    effect = Units(np.zeros(len(hits)), group_ids).design_effect(hits)
    found = share(hits.sum() / effect, len(hits) / effect)
    return Estimate(float(hits.sum() / len(hits)), found.low, found.high)


def balanced_share(
    hits: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Estimate:
    """The mean of each class's `share_of`. Where `hits` marks the right images, balanced accuracy."""
    effect = Units(labels, group_ids).design_effect(hits)
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    hits_by_class, counts = np.bincount(classes, hits), (sizes / effect).tolist()
    found = mean_of_shares(list(map(share, (hits_by_class / effect).tolist(), counts)), counts)
    return Estimate(float(np.mean(hits_by_class / sizes)), found.low, found.high)


def mean_of_shares(shares: Sequence[Estimate], counts: Sequence[float]) -> Estimate:
    """The mean of independent shares, each of so many images. Its interval spans two others.

    1. The shares' distances to their own bounds add in quadrature ([Zou and Donner
       2008](https://doi.org/10.1002/sim.3095)). This is too narrow for many tiny classes.
    2. Wilson's interval for the mean, as one share of the effective number of images. This is too
       narrow if the smallest class is also the least certain.
    """
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in shares]).T
    mean = float(values.mean())
    below, above = (float(np.linalg.norm(ends - values)) / len(shares) for ends in (lows, highs))
    effective_count = len(counts) ** 2 / sum(1 / count for count in counts)
    pooled = share(mean * effective_count, effective_count)
    return spanning(Estimate(mean, mean - below, mean + above), pooled)


def mean_of_correlated(estimates: Sequence[Estimate], terms: np.ndarray) -> Estimate:
    """The mean of figures of the same units. `terms` has each unit's term in each one's error.

    The distances to the figures' own bounds add as correlated errors do (Zou and Donner 2008). A
    figure whose terms show no spread is taken to move with all the others.
    """
    if len(estimates) == 1:
        return estimates[0]
    mean = float(np.mean([each.value for each in estimates]))
    if any(each.low is None for each in estimates):
        return Estimate(mean)
    values, lows, highs = np.array([(each.value, each.low, each.high) for each in estimates]).T
    errors = np.linalg.norm(terms, axis=1)
    scales = np.outer(errors, errors)
    correlations = np.divide(
        terms @ terms.T, scales, out=np.ones_like(scales), where=scales > 1e-18
    )
    below, above = (
        math.sqrt(reach @ correlations.clip(0, 1) @ reach) / len(estimates)
        for reach in (values - lows, highs - values)
    )
    return Estimate(mean, mean - below, mean + above)


def spanning(first: Estimate, second: Estimate) -> Estimate:
    """The first's value, with an interval that holds both of theirs."""
    ends = [end for each in (first, second) for end in (each.low, each.high) if end is not None]
    return Estimate(first.value, min(ends), max(ends))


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


def auc_with_interval(
    auc: float, influence: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> Estimate:
    """A score interval, for the AUC of two classes or the mean AUC of more.

    It holds each true AUC under which the one found is near enough ([Newcombe
    2006](https://doi.org/10.1002/sim.2324)). The variance at each is that of normal scores, scaled
    up if DeLong's is larger. DeLong's alone is too small where few pairs are wrongly ordered. The
    units' design effect sums the terms of each, as [Obuchowski
    1997](https://doi.org/10.2307/2533958) does. There is no interval if a class has one unit.
    """
    members = [labels == label for label in np.unique(labels)]
    if min(count_units(int(each.sum()), ids_among(group_ids, each)) for each in members) < 2:
        return Estimate(auc)
    sizes = np.array([each.sum() for each in members], dtype=float)
    # Two classes have one AUC between them. The AUCs of more are taken as independent here.
    rivals = sizes[:1] if len(sizes) == 2 else sizes
    pairs = len(rivals) ** 2 / np.sum(1 / (rivals * (len(labels) - rivals)))

    def normal_variance(true_auc: float) -> float:
        of_a_pair = true_auc * (1 - true_auc)
        of_pairs_that_share_an_image = of_a_pair - 2 * special.owens_t(
            special.ndtri(true_auc), 3**-0.5
        )
        return (of_a_pair + (len(labels) - 2) * max(0.0, of_pairs_that_share_an_image)) / pairs

    units = Units(labels, group_ids)
    scale = units.design_effect(influence / units.weights)
    if 0 < auc < 1:
        delong = sum(each.sum() * influence[each].var(ddof=1) for each in members)
        scale *= max(1.0, delong / normal_variance(auc))

    def lower_bound(found: float) -> float:
        def beyond_reach(true_auc: float) -> float:
            error = math.sqrt(scale * normal_variance(true_auc))
            return found - true_auc - normal_quantile() * error

        # An AUC of 1 is itself a root, so the search stops short of it.
        return float(optimize.brentq(beyond_reach, 0, min(found, 1 - 1e-12)))

    return Estimate(auc, lower_bound(auc), 1 - lower_bound(1 - auc))
