"""`dr` with default settings on the test splits of two small, unbalanced medical data sets."""

import argparse
from pathlib import Path

import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

import capsx

#: AUC and accuracy of ResNet-18 at 28 pixels (Yang et al. 2023, MedMNIST v2).
PUBLISHED = {"breastmnist": (0.901, 0.863), "pneumoniamnist": (0.944, 0.854)}
SEEDS = (0, 1, 2)


def measure(file: Path, seed: int) -> list[float]:
    """Balanced accuracy, AUC and accuracy."""
    data, test = capsx.dataset(file), capsx.dataset(file, split="test")
    model = capsx.build("dr", data.preprocessing.shape, len(data.classes), seed=seed)
    capsx.train(model, data, seed=seed)
    images, labels = test.batch(range(len(test)))
    with torch.no_grad():
        scores = model(images)
    predicted = scores.argmax(dim=1)
    return [
        balanced_accuracy_score(labels, predicted),
        roc_auc_score(labels, scores[:, 1] - scores[:, 0]),
        accuracy_score(labels, predicted),
    ]


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path, help="holds breastmnist.npz and pneumoniamnist.npz")
    folder = options.parse_args().folder
    print("| Data set | Model | Balanced accuracy | AUC | Accuracy |")
    print("| --- | --- | --- | --- | --- |")
    for name, (auc, accuracy) in PUBLISHED.items():
        for seed in SEEDS:
            figures = " | ".join(f"{value:.3f}" for value in measure(folder / f"{name}.npz", seed))
            print(f"| {name} | `dr`, seed {seed} | {figures} |", flush=True)
        print(f"| {name} | ResNet-18, as published | | {auc} | {accuracy} |")


if __name__ == "__main__":
    main()
