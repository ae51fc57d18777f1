"""Flips 5% of a test split's labels, and counts how many of as many top suspects were flipped.

Usage: python benchmarks/label_errors.py MODEL DATASET
"""

import sys

import numpy as np
import torch

import capsx
from capsx.core import ArrayDataset


def main(path: str, name: str) -> None:
    data, chance = capsx.dataset(name, split="test"), np.random.default_rng(0)
    images, labels = data.batch(range(len(data)))
    flipped = chance.choice(len(data), len(data) // 20, replace=False)
    labels[flipped] += torch.from_numpy(chance.integers(1, len(data.classes), len(flipped)))
    study = capsx.rank(
        capsx.load(path), ArrayDataset(images, labels % len(data.classes), data.classes)
    )
    found = np.isin(study.data.source_indices[study.suspects[: len(flipped)]], flipped).sum()
    print(f"{found} of the top {len(flipped)} suspects were flipped: {found / len(flipped):.1%}")


if __name__ == "__main__":
    main(*sys.argv[1:])
