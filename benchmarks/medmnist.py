"""`dr` with default settings on the test splits of two small, unbalanced medical data sets."""

import argparse
from pathlib import Path

import capsx

#: AUC and accuracy of ResNet-18 at 28 pixels (Yang et al. 2023, MedMNIST v2).
PUBLISHED = {"breastmnist": (0.901, 0.863), "pneumoniamnist": (0.944, 0.854)}
SEEDS = (0, 1, 2)


def measure(file: Path, seed: int) -> list[str]:
    """The test images that are no copy of a training image, their units, and the results on them."""
    data, test = capsx.dataset(file), capsx.dataset(file, split="test")
    model = capsx.build("dr", data.preprocessing.shape, len(data.classes), seed=seed)
    capsx.train(model, data, seed=seed)
    found = capsx.inspect(model, test, analyses=["classification"]).classification
    estimates = (found.balanced_accuracy, found.auc, found.accuracy)
    results = [f"{one.value:.3f} ({one.low:.3f} to {one.high:.3f})" for one in estimates]
    return [f"{found.images} of {len(test)}", str(found.units), *results]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path, help="holds breastmnist.npz and pneumoniamnist.npz")
    folder = options.parse_args().folder
    print("| Data set | Model | Unseen images | Units | Balanced accuracy | AUC | Accuracy |")
    print("| --- | --- | --- | --- | --- | --- | --- |")
    for name, (auc, accuracy) in PUBLISHED.items():
        for seed in SEEDS:
            figures = " | ".join(measure(folder / f"{name}.npz", seed))
            print(f"| {name} | `dr`, seed {seed} | {figures} |", flush=True)
        print(f"| {name} | ResNet-18, as published | all | | | {auc} | {accuracy} |")


if __name__ == "__main__":
    main()
