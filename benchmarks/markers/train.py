"""Train models on planted markers. A second run goes on where the first stopped.

python benchmarks/markers/train.py runs/markers test dr em resnet18
"""

import argparse
import time
from pathlib import Path

import dinov2_capsules
import torch
from models import EXPERIMENTS, MARKERS, load, planted, weights_file

import capsx


def train(folder: Path, stage: str, name: str) -> None:
    experiment, out = EXPERIMENTS[name], weights_file(folder, stage, name)
    out.parent.mkdir(parents=True, exist_ok=True)
    data = planted(name, stage, "train", experiment.training_images)
    if experiment.architecture:
        model = capsx.build(experiment.architecture, data.preprocessing.shape, 4, seed=0)
        capsx.train(model, data, out=out, resume=True, **experiment.settings)
    elif not out.exists():
        dinov2_capsules.train(data, out, **experiment.settings)


def validation_accuracy(folder: Path, stage: str, name: str) -> float:
    model = load(folder, stage, name)
    data = planted(name, stage, "validation", 400 if EXPERIMENTS[name].image_size < 100 else 48)
    with torch.no_grad():
        hits = [model(images).argmax(1) == labels for images, labels in data.batches(16)]
    return float(torch.cat(hits).float().mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stage", choices=MARKERS)
    parser.add_argument("models", nargs="+", choices=EXPERIMENTS)
    arguments = parser.parse_args()
    for name in arguments.models:
        start = time.process_time()
        train(arguments.folder, arguments.stage, name)
        accuracy = validation_accuracy(arguments.folder, arguments.stage, name)
        seconds = time.process_time() - start
        print(f"{name}: {accuracy:.1%} on validation images, {seconds:.0f} CPU seconds", flush=True)


if __name__ == "__main__":
    main()
