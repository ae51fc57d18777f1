"""Does every 95% interval hold the truth, and is it no wider than it needs to be?

    python benchmarks/interval_coverage.py [--draws 1000] [--seed 0] [--csv every-setting.csv]

A made-up classifier, whose true figures are known, is scored on seeded draws of patients.

- Coverage is the share of the intervals that hold the truth.
- Excess is the factor by which the intervals could all be shrunk about their estimates, and still
  hold the truth in 95% of the draws. An exact interval has 1.
- Width is their mean width over 3.92 standard deviations of the figure across the draws, which is
  the width of an interval that was told the true standard error. No interval from few units can
  match that: Student's exact one is 1.9 times as wide for three units, and 1.3 times for five.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import ndtr, ndtri
from scipy.stats import rankdata
from tabulate import tabulate

from capsx.drawing.csv_files import write_csv
from capsx.stats import intervals, means
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.intervals import Estimate
from capsx.stats.paired_shares import difference_of_shares

LEAST_COVERAGE, MOST_WIDTH = 0.92, 1.3
#: The images of each patient (None for 1 to about 25), and the correlation of their scores.
PATIENTS = {
    "none": (1, 0.0),
    "alike": (10, 0.9),
    "independent": (10, 0.0),
    "uneven": (None, 0.7),
    "of both classes": (5, 0.5),
}
UNITS_AND_ACCURACY = ((20, 0.5), (20, 0.95), (50, 0.8), (200, 0.95))
#: The shares of four classes, in the settings where two classes are even and where they are not.
FOUR_CLASSES = {0.5: (0.25, 0.25, 0.25, 0.25), 0.2: (0.4, 0.3, 0.2, 0.1)}
SEEDS = 3
#: A second classifier's margins are lower by this, and correlate with the first's by 0.8.
HANDICAP = 0.3
#: The standard deviation of that handicap from one seed to another.
SEED_SPREAD = 0.15
#: The sizes of margin that make a confidence of 0.6 to 0.7.
BIN = (0.405, 0.847)


@dataclass(frozen=True)
class Setting:
    patients: str
    rare_share: float  #: of class 1
    units: int
    accuracy: float


@dataclass(frozen=True)
class Result:
    figure: str
    setting: Setting
    given: float  #: the share of the draws that define the figure in which it has an interval
    coverage: float
    excess: float
    width: float


SETTINGS = [
    Setting(patients, rare_share, *size)
    for patients, rare_share, size in itertools.product(PATIENTS, (0.5, 0.2), UNITS_AND_ACCURACY)
]


class Draw:
    """One test set. An image is right if its margin is above zero."""

    def __init__(self, setting: Setting, generator: np.random.Generator) -> None:
        self.setting, self.generator = setting, generator
        size, self.correlation = PATIENTS[setting.patients]
        sizes = size or generator.geometric(1 / 5, setting.units)
        self.ids = np.repeat(np.arange(setting.units), sizes)
        self.labels = self.new_labels((1 - setting.rare_share, setting.rare_share))
        self.centre, self.noise = ndtri(setting.accuracy), self.new_noise()
        self.margins = self.centre + self.noise
        self.hits = self.margins > 0
        self.predicted = np.where(self.hits, self.labels, 1 - self.labels)

    def new_labels(self, shares: tuple[float, ...]) -> np.ndarray:
        """With every class among them, in about these shares."""
        while True:
            by_image = np.digitize(1 - self.generator.random(len(self.ids)), np.cumsum(shares)[:-1])
            labels = by_image if self.setting.patients == "of both classes" else by_image[self.ids]
            if len(np.unique(labels)) == len(shares):
                return labels

    def new_noise(self) -> np.ndarray:
        shared = self.generator.normal(size=self.setting.units)[self.ids]
        own = self.generator.normal(size=len(self.ids))
        return self.correlation**0.5 * shared + (1 - self.correlation) ** 0.5 * own

    def figures(self) -> Iterator[tuple[str, Estimate, float]]:
        """Each figure's name, its estimate and its true value."""
        yield from self._shares()
        yield from self._comparisons()
        is_rare, ids = self.labels == 1, self.ids
        auc, influence = auc_of(is_rare, np.where(is_rare, self.margins, -self.margins))
        found = intervals.auc_with_interval(auc, influence, is_rare, ids)
        yield "AUC", found, ndtr(2**0.5 * self.centre)
        yield "a metric's mean", means.estimate(self.margins, self.labels, ids), self.centre
        exponential = -np.log(ndtr(-self.noise))
        yield "a skewed metric's mean", means.estimate(exponential, self.labels, ids), 1.0
        found = means.estimate(self.hits, self.labels, ids)
        yield "a metric's share of hits", found, self.setting.accuracy
        yield "an explainer's lead", means.simultaneous(self.noise, self.labels, 1, ids), 0.0

    def figures_of_four_classes(self) -> Iterator[tuple[str, Estimate, float]]:
        labels = self.new_labels(FOUR_CLASSES[self.setting.rare_share])
        found = intervals.balanced_share(self.hits, labels, self.ids)
        yield "balanced accuracy, 4 classes", found, self.setting.accuracy
        is_labelled = labels == np.arange(4)[:, None]
        scores = 2 * self.centre * is_labelled + [self.new_noise() for _ in is_labelled]
        scores -= scores.mean(axis=0)  # a class's rivals count against it, as in a softmax
        aucs, influences = zip(*map(auc_of, is_labelled, scores), strict=True)
        found = intervals.auc_with_interval(
            float(np.mean(aucs)), np.mean(influences, axis=0), labels, self.ids
        )
        yield "mean AUC, 4 classes", found, ndtr(2 * self.centre / 1.5**0.5)

    def _shares(self) -> Iterator[tuple[str, Estimate, float]]:
        hits, accuracy, rare = self.hits, self.setting.accuracy, self.setting.rare_share
        yield "accuracy", intervals.share_of(hits, self.ids), accuracy
        yield "balanced accuracy", intervals.balanced_share(hits, self.labels, self.ids), accuracy
        precision = rare * accuracy / (rare * accuracy + (1 - rare) * (1 - accuracy))
        right, wrong = (np.ptp(ndtr(np.array(BIN) + sign * self.centre)) for sign in (-1, 1))
        in_bin = np.digitize(np.abs(self.margins), BIN) == 1
        for name, chosen, truth in (
            ("recall", self.labels == 1, accuracy),
            ("specificity", self.labels == 0, accuracy),
            ("precision", self.predicted == 1, precision),
            ("a calibration bin", in_bin, right / (right + wrong)),
        ):
            if chosen.any():
                yield name, intervals.share_of(hits[chosen], self.ids[chosen]), truth

    def _comparisons(self) -> Iterator[tuple[str, Estimate, float]]:
        noises = 0.8 * self.noise + 0.6 * np.array([self.new_noise() for _ in range(SEEDS)])
        centre, accuracy = self.centre - HANDICAP, self.setting.accuracy
        found = difference_of_shares(self.hits, centre + noises[0] > 0, 1, self.ids)
        yield "paired difference", found, accuracy - ndtr(centre)
        found = difference_of_shares(self.hits, centre + noises[0] > 0, 1, self.ids, self.labels)
        yield "paired difference, balanced", found, accuracy - ndtr(centre)
        centres = self.generator.normal(centre, SEED_SPREAD, (SEEDS, 1))
        differences = self.hits.astype(float) - (centres + noises > 0)
        gain = accuracy - ndtr(centre / np.hypot(1, SEED_SPREAD))
        found = means.across_seeds_and_images(differences, self.labels, self.ids)
        yield "difference over 3 seeds", found, gain
        yield "mean of 3 seeds", means.across_seeds(self.generator.normal(size=SEEDS).tolist()), 0.0


def auc_of(is_positive: np.ndarray, scores: np.ndarray) -> tuple[float, np.ndarray]:
    """The AUC, and each image's influence on it."""
    positives = is_positive.sum()
    auc = (rankdata(scores)[is_positive].mean() - (positives + 1) / 2) / (~is_positive).sum()
    return auc, intervals.auc_influence(is_positive, scores)


def excess_of(value: np.ndarray, low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> float:
    reach = np.where(truth > value, high - value, value - low)
    needed = np.abs(truth - value) / np.maximum(reach, 1e-12)
    return float(1 / max(np.quantile(needed, 0.95, method="inverted_cdf"), 1e-9))


def generator_for(setting: Setting, seed: int) -> np.random.Generator:
    return np.random.default_rng(seed * len(SETTINGS) + SETTINGS.index(setting))


def simulate(setting: Setting, draws: int, seed: int = 0) -> list[Result]:
    generator = generator_for(setting, seed)
    [for_four_classes], found = generator.spawn(1), defaultdict(list)
    for _ in range(draws):
        of_two, of_four = Draw(setting, generator), Draw(setting, for_four_classes)
        for name, estimate, truth in (*of_two.figures(), *of_four.figures_of_four_classes()):
            found[name].append((estimate.value, estimate.low, estimate.high, truth))
    results = []
    for name, rows in found.items():
        value, low, high, truth = np.array(rows, dtype=float).T
        given = ~np.isnan(low)
        coverage = np.mean(((low <= truth) & (truth <= high))[given])
        width = np.mean((high - low)[given]) / max(3.92 * value.std(), 1e-9)
        excess = excess_of(value[given], low[given], high[given], truth[given])
        results.append(
            Result(name, setting, float(given.mean()), float(coverage), excess, float(width))
        )
    return results


def share_passing(setting: Setting, draws: int, seed: int) -> float:
    """How often the classifier is not called near chance."""
    generator = generator_for(setting, seed)
    samples = (Draw(setting, generator) for _ in range(draws))
    summaries = (
        AccuracySummary.of(each.labels, each.predicted, "ab", group_ids=each.ids)
        for each in samples
    )
    return float(np.mean([not summary.is_near_chance for summary in summaries]))


def summary_row(results: list[Result]) -> dict[str, str]:
    coverages = np.array([each.coverage for each in results])
    return {
        "Interval": results[0].figure,
        "Lowest coverage": f"{coverages.min():.1%}",
        "Settings under 92%": str(np.sum(coverages < LEAST_COVERAGE)),
        "Excess": describe([each.excess for each in results]),
        "Width": describe([each.width for each in results]),
    }


def describe(factors: list[float]) -> str:
    """The median, the greatest, and in brackets how many are over the aim."""
    too_wide = sum(factor > MOST_WIDTH for factor in factors)
    return f"{np.median(factors):.2f}, {max(factors):.2f} ({too_wide})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--csv", type=Path, help="a file for every figure in every setting")
    options = parser.parse_args()
    with ProcessPoolExecutor() as pool:
        by_setting = pool.map(partial(simulate, draws=options.draws, seed=options.seed), SETTINGS)
        results = list(itertools.chain.from_iterable(by_setting))
    by_figure = defaultdict(list)
    for each in results:
        by_figure[each.figure].append(each)
    rows = map(summary_row, by_figure.values())
    print(tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True))
    guessing = [each for each in SETTINGS if each.accuracy == 0.5]
    passing = [share_passing(each, options.draws, options.seed) for each in guessing]
    print(f"A model that guesses passes in {min(passing):.1%} to {max(passing):.1%} of draws.")
    if options.csv:
        table = [asdict(each) for each in results]
        write_csv(options.csv, [row.pop("setting") | row for row in table])


if __name__ == "__main__":
    main()
