"""How often a benchmark's rule recommends an explainer when it should not.

Made-up answers and per-image values go through the real rule. The exit status is 1 if a share of
false recommendations is significantly above 5%. The result is in docs/reports.md.

Usage: python benchmarks/false_recommendations.py [DRAWS]
"""

import sys
from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy import stats
from tabulate import tabulate

from capsx.runner.results.cells import REQUIRED_CHECKS, Cell
from capsx.runner.results.manifest import OK, Entry, Experiment
from capsx.runner.results.rule import RECOMMENDED, apply_rule
from capsx.stats.accuracy import AccuracySummary

ALLOWED = 0.05
CLASSES = ["common", "rare"]
GAIN = Entry("relevance-gain", "gain", decides=True, higher_is_better=True)
CHECKS = [Entry(name, name, higher_is_better=False, sanity_limit=0.8) for name in REQUIRED_CHECKS]
EXPLAINERS = [Entry(name, name) for name in ("first", "second", "third")]
#: A lone control is the lowest bar, since the best of several is lifted by luck.
CONTROL = Entry("random", "random", control=True)
BORROWED = Entry("borrowed", "borrowed", control=True, borrows_from="first", decides=True)


@dataclass(frozen=True)
class Scenario:
    name: str
    accuracy: float | None  #: None for a model that guesses
    lead: float  #: of every explainer over the control, in standard deviations of a value
    #: Likewise over borrowed maps. Far ahead of them, only the other bar guards against luck.
    lead_over_borrowed: float = 3
    is_blind: bool = False  #: the maps ignore the model, and have noise of their own
    is_false: bool = True


SCENARIOS = [
    Scenario("noise maps", accuracy=0.95, lead=0),
    Scenario("one map a class", accuracy=0.95, lead=3, lead_over_borrowed=0),
    Scenario("shuffled labels", accuracy=None, lead=3),
    Scenario("blind, noisy maps", accuracy=0.95, lead=3, is_blind=True),
    Scenario("a true lead", accuracy=0.95, lead=1.5, lead_over_borrowed=1.5, is_false=False),
]


class Sample:
    """Patients of one class each, whose images are alike."""

    def __init__(self, patients: int, images_each: int, rare_share: float) -> None:
        self.random = np.random.default_rng(0)
        self.group_ids = np.arange(patients).repeat(images_each)
        self.labels = (self.group_ids < rare_share * patients).astype(int)

    def noise(self) -> np.ndarray:
        """Standard normal, with a correlation of 0.8 between one patient's images."""
        of_patient, of_image = self.random.normal(size=(2, len(self.labels)))
        return 0.8**0.5 * of_patient[self.group_ids] + 0.2**0.5 * of_image

    def predictions(self, accuracy: float | None) -> np.ndarray:
        chances = stats.norm.cdf(self.noise())
        if accuracy is None:
            return (chances < self.labels.mean()).astype(int)
        return np.where(chances < accuracy, self.labels, 1 - self.labels)


def is_recommended(sample: Sample, scenario: Scenario) -> bool:
    predictions = sample.predictions(scenario.accuracy)
    summary = AccuracySummary.of(sample.labels, predictions, CLASSES, group_ids=sample.group_ids)
    experiment, right = (
        Experiment("made up", "model", classes=CLASSES),
        predictions == sample.labels,
    )

    def cell(explainer: Entry, metric: Entry, mean: float, spread: float) -> Cell:
        values = (mean + spread * sample.noise())[right]
        about_images = {"labels": sample.labels[right], "group_ids": sample.group_ids[right]}
        return Cell(experiment, explainer, metric, OK, values=values, **about_images)

    gains = [cell(explainer, GAIN, scenario.lead, 1) for explainer in EXPLAINERS]
    checks = [[cell(explainer, check, 0.4, 0.1) for explainer in EXPLAINERS] for check in CHECKS]
    if scenario.is_blind:  # a plain rerun changes the maps as much as a check does
        for of_explainer in zip(*checks, strict=True):
            repeats = (0.4 + 0.1 * sample.noise())[right]
            for check in of_explainer:
                check.repeats = repeats
    borrowed = cell(BORROWED, GAIN, scenario.lead - scenario.lead_over_borrowed, 1)
    columns = [[*gains, cell(CONTROL, GAIN, 0, 1), borrowed], *checks]
    return apply_rule(experiment, columns, summary.is_near_chance).outcome == RECOMMENDED


def main(draws: int = 1000) -> int:
    rows, too_often = [], False
    for patients, images_each, rare_share in product((20, 60), (1, 10), (0.5, 0.15)):
        sample = Sample(patients, images_each, rare_share)
        row = [patients, images_each, f"{rare_share:.0%}"]
        for scenario in SCENARIOS:
            count = sum(is_recommended(sample, scenario) for _ in range(draws))
            test = stats.binomtest(count, draws, ALLOWED, alternative="greater")
            too_often |= scenario.is_false and test.pvalue < 0.05
            row.append(f"{count / draws:.1%}")
        rows.append(row)
    headings = ["patients", "images each", "rare class", *(one.name for one in SCENARIOS)]
    print(tabulate(rows, headings, tablefmt="github"))
    return int(too_often)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
