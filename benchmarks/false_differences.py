"""How often does `compare` find a difference between two equal models?

    python benchmarks/false_differences.py [--draws 1000] [--seed 0]

Two made-up classifiers are right on 80% of images. They find the same patients hard, and each also
has patients that suit it. The table gives the share of seeded draws with p < 0.05, which should be
about 5%. Its last column is for accuracy, if the images are wrongly taken as independent.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, ndtri
from tabulate import tabulate

from capsx.stats.differences import compare_hits, compare_scores

ACCURACY = 0.8
#: The share of a margin's variance that comes from the patient, and the share common to both models.
OF_PATIENT, OF_BOTH = 0.5, 0.5


@dataclass(frozen=True)
class Setting:
    patients: int
    images_each: int | None  #: None for 1 to about 25
    rare_share: float = 0.5  #: of the patients, who have class 1
    #: The models' thresholds lie this far to either side, so each is better on one class.
    lean: float = 0.0


SETTINGS = [
    Setting(200, 1),
    Setting(10, 5),
    Setting(30, 5),
    Setting(200, 5),
    Setting(30, None),
    Setting(200, None),
    Setting(30, None, 0.1),
    Setting(200, None, 0.1),
    Setting(200, None, 0.1, lean=0.3),
]


def draw(setting: Setting, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Both models' scores, the labels and each image's patient."""
    sizes = setting.images_each or generator.geometric(1 / 5, setting.patients)
    ids = np.repeat(np.arange(setting.patients), sizes)
    labels = (ids < round(setting.rare_share * setting.patients)).astype(np.int64)

    def noise() -> np.ndarray:
        of_patient = generator.normal(size=setting.patients)[ids]
        return OF_PATIENT**0.5 * of_patient + (1 - OF_PATIENT) ** 0.5 * generator.normal(
            size=len(ids)
        )

    common, scores = noise(), []
    for lean in (setting.lean, -setting.lean):
        margins = ndtri(ACCURACY) + OF_BOTH**0.5 * common + (1 - OF_BOTH) ** 0.5 * noise()
        chance = expit(np.where(labels == 1, margins, -margins) + lean)
        scores.append(np.stack([1 - chance, chance], axis=1))
    return *scores, labels, ids


def shares_found(setting: Setting, draws: int, seed: int = 0) -> np.ndarray:
    """For accuracy, balanced accuracy, AUC, and accuracy with the patients ignored."""
    generator, shown = np.random.default_rng([seed, SETTINGS.index(setting)]), []
    for _ in range(draws):
        first, second, labels, ids = draw(setting, generator)
        found = compare_scores(first, second, labels, ids)
        hits = (scores.argmax(axis=1) == labels for scores in (first, second))
        ignoring = compare_hits(*hits, np.zeros_like(labels))
        tests = (found.accuracy, found.balanced_accuracy, found.auc, ignoring)
        shown.append([each.is_shown for each in tests])
    return np.mean(shown, axis=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    rows = []
    for setting in SETTINGS:
        shares = [f"{share:.1%}" for share in shares_found(setting, options.draws, options.seed)]
        if setting.lean:  # the models' plain accuracies then do differ
            shares[0] = shares[3] = "–"
        sizes = setting.images_each or "uneven"
        rows.append([setting.patients, sizes, f"{setting.rare_share:.0%}", setting.lean, *shares])
    headings = ["Patients", "Images each", "Smaller class", "Lean"]
    headings += ["Accuracy", "Balanced accuracy", "AUC", "Patients ignored"]
    print(tabulate(rows, headings, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
