"""The share of maps that pass their check, on planted markers or on real scans out of fold.

python benchmarks/markers/checks.py runs/markers resnet18 --images 100
python benchmarks/markers/checks.py runs/markers dr --images 200
python benchmarks/markers/checks.py runs/busi/capsules.safetensors busi --methods auto centre
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from models import EXPERIMENTS, MARKERS, load, planted

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import Dataset
from capsx.study.opening import open_study


def print_shares(models: FoldModels, data: Dataset, chosen: np.ndarray, method: str) -> None:
    """The maps are for the predicted classes, so mistakes count too."""
    passed, correct = torch.zeros(2, len(chosen), dtype=torch.bool)
    labels = torch.as_tensor(data.labels)[chosen]
    for model, places in models.shares(chosen):
        images, _ = data.batch(chosen[places].tolist())
        result = capsx.explain(model, images, method, check=True)
        passed[places], correct[places] = result.passed, result.targets == labels[places]
    print(f"{method}: {passed.sum()} of {len(passed)} pass; {correct.sum()} are classified rightly")
    for label, name in enumerate(data.classes):
        print(f"  {name}: {passed[labels == label].sum()} of {(labels == label).sum()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="train.py's folder, or the path that names folds")
    parser.add_argument("data", choices=[*EXPERIMENTS, "busi"])
    parser.add_argument("--stage", choices=MARKERS, default="test")
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--methods", nargs="+", default=["auto", "random"])
    arguments = parser.parse_args()
    if arguments.data == "busi":
        models, data = open_study(arguments.path, "busi", image_size=224)
    else:
        data = planted(arguments.data, arguments.stage, arguments.stage, arguments.images)
        models = FoldModels.single(load(arguments.path, arguments.stage, arguments.data), len(data))
    chosen = np.random.default_rng(0).permutation(len(data))[: arguments.images]
    for method in arguments.methods:
        print_shares(models, data, chosen, method)


if __name__ == "__main__":
    main()
