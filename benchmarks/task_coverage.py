"""How often do the intervals for several labels and for grades hold the true figure?

    python benchmarks/task_coverage.py [--draws 300] [--seed 0]

The first table gives the share of seeded draws whose 95% interval holds the figure of 200,000
images. The second gives the share in which `compare` finds a difference between two equal models.
There are four classes, which 40%, 25%, 15% and 8% of images have, with a tenth of the labels
unknown; or five grades, of which the lowest holds half of the images.
"""

import argparse
from collections import defaultdict

import numpy as np
import torch
from scipy.special import expit, ndtri
from tabulate import tabulate

from capsx.core.tasks.multilabel import Multilabel
from capsx.core.tasks.single_label import Ordinal
from capsx.stats.differences import compare_classes, compare_scored
from capsx.stats.scored_images import ScoredImages
from capsx.stats.task_figures import measured_figures

#: Patients, and the images of each.
SETTINGS = [(100, 1), (500, 1), (80, 5)]
SHARES, GRADE_EDGES = np.array([0.4, 0.25, 0.15, 0.08]), ndtri([0.5, 0.65, 0.85, 0.95])


def draw(patients: int, each: int, generator: np.random.Generator) -> list[list[ScoredImages]]:
    """For each task, two equal models. Half of any noise is the patient's, and half the image's."""
    ids = np.arange(patients).repeat(each)

    def normal(columns: int) -> np.ndarray:
        shared = generator.normal(size=(patients, columns))[ids]
        return (shared + generator.normal(size=shared.shape)) / 2**0.5

    def noises(columns: int) -> list[np.ndarray]:
        # Both models find the same images hard, and an image is hard in all its classes.
        common = (normal(1) + normal(columns)) / 2**0.5
        return [(common + normal(columns)) / 2**0.5 for _ in range(2)]

    present, severity = normal(4) < ndtri(SHARES), normal(1)[:, 0]
    labels = torch.tensor(np.where(generator.random(present.shape) < 0.1, -1, present))
    task, signs = Multilabel().for_model(4), 2 * present - 1
    scores = [torch.tensor(expit(signs * (1 + noise))) for noise in noises(4)]
    grades = torch.tensor(np.digitize(severity, GRADE_EDGES))
    guesses = [np.digitize(severity + 0.5 * noise[:, 0], GRADE_EDGES) for noise in noises(1)]
    return [
        [ScoredImages(own, labels, "abcd", task, ids) for own in scores],
        [ScoredImages(torch.eye(5)[own], grades, "01234", Ordinal(), ids) for own in guesses],
    ]


def figures(pairs: list[list[ScoredImages]]) -> dict:
    several, graded = (pair[0] for pair in pairs)
    found = measured_figures(several) | measured_figures(graded)
    for index in {0, 3} & set(several.rankable):
        found[f"average precision at {SHARES[index]:.0%}"] = several.average_precisions[index]
    balanced = {"balanced accuracy": several.answers.balanced_accuracy()}
    return {name: each.estimate for name, each in found.items()} | balanced


def shown_differences(pairs: list[list[ScoredImages]]) -> dict[str, bool]:
    several, graded = (compare_scored(*pair) for pair in pairs)
    found = {"balanced accuracy": several.balanced_accuracy, "mean_auc": several.auc}
    shown = {
        name: each.is_shown for name, each in (found | several.figures | graded.figures).items()
    }
    classes = compare_classes(*pairs[0])
    for name in ("auc", "average_precision", "sensitivity"):
        shown[f"any class's {name}"] = any(getattr(each, name).is_shown for each in classes)
    return shown


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    generator = np.random.default_rng(given.seed)
    truth = figures(draw(200_000, 1, generator))
    held, shown = defaultdict(lambda: defaultdict(list)), defaultdict(lambda: defaultdict(list))
    for setting in SETTINGS:
        for _ in range(given.draws):
            pairs = draw(*setting, generator)
            for name, found in figures(pairs).items():
                if found.low is not None:
                    held[name][setting].append(found.low <= truth[name].value <= found.high)
            for name, is_shown in shown_differences(pairs).items():
                shown[name][setting].append(is_shown)
    headings = [f"{patients} × {each}" for patients, each in SETTINGS]
    for title, table in (("Interval holds", held), ("False difference", shown)):
        rows = [
            [name, *(f"{np.mean(row[s]):.1%}" for s in SETTINGS)] for name, row in table.items()
        ]
        print(tabulate(rows, [title, *headings], tablefmt="github"), end="\n\n")


if __name__ == "__main__":
    main()
