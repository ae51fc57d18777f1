"""How often a map's peak is on a marker planted in bearing vibration and in MRI, with controls.

The model is trained with the default recipe, and explained for its predicted class. In frequency, a
hit is a peak on the marker's bin or next to it. `--markers validation` uses the other markers and
the validation split, and is for choosing settings.
"""

import argparse
import time
from pathlib import Path

import torch
from torch import Tensor

import capsx
from capsx.core import Architecture, Dataset

SAMPLES = 200
BEARINGS = {"source": "cwru/0HP:variable=DE", "window": 1024, "sample_rate": 12_000}
TASKS = {
    "tone": {**BEARINGS, "kind": "tone"},
    "burst": {**BEARINGS, "kind": "burst"},
    "volume": {"source": "hippocampus"},
}


def untrained(data: Dataset) -> Architecture:
    name = "signal" if data.preprocessing.num_axes == 1 else "volume"
    return capsx.build(name, data.preprocessing.shape, len(data.classes), seed=0).eval()


def maps_of(model: Architecture, data: Dataset, inputs: Tensor, task: str) -> dict[str, Tensor]:
    method = "vote-map:domain=frequency" if task == "tone" else "vote-map"
    ours = capsx.explain(model, inputs, method).raw
    maps = {
        "`vote-map`": ours,
        "another sample's map": ours.roll(1, 0),  # whose marker is of another class
        "an untrained model's map": capsx.explain(untrained(data), inputs, method).raw,
        "random": torch.rand(ours.shape, generator=torch.Generator().manual_seed(0)),
    }
    if task == "tone":
        return maps | {"the input itself": torch.fft.rfft(inputs[:, 0]).abs()}
    others = {"the input itself": "ink", "`centre`": "centre", "`saliency`": "saliency"}
    return maps | {row: capsx.explain(model, inputs, name).raw for row, name in others.items()}


def evidence(data: Dataset, task: str) -> Tensor:
    if task != "tone":
        return torch.stack([data.mask(index) for index in range(len(data))])
    [length] = data.preprocessing.size
    planted = (torch.tensor(data.frequencies) * length).round()[data.labels]
    return (torch.arange(length // 2 + 1) - planted[:, None]).abs() <= 1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("model", type=Path, help="a checkpoint, which is trained if it is missing")
    parser.add_argument("--markers", choices=["default", "validation"], default="default")
    parser.add_argument("--count", type=int, help="of training samples")
    parser.add_argument("--epochs", type=int)
    given = parser.parse_args()
    options = {**TASKS[given.task], "markers": given.markers}
    if not given.model.exists():
        training, started = (
            capsx.dataset("planted", count=given.count, **options),
            time.process_time(),
        )
        capsx.train(untrained(training), training, given.epochs, out=given.model)
        print(f"Trained in {time.process_time() - started:.0f} CPU seconds.")
    model, split = capsx.load(given.model), "test" if given.markers == "default" else "validation"
    data = capsx.dataset("planted", split=split, count=SAMPLES, **options)
    inputs, labels = data.batch(range(SAMPLES))
    with torch.no_grad():
        scores = torch.cat([model(batch) for batch in inputs.split(16)])
    print(f"Accuracy on {SAMPLES} samples: {(scores.argmax(dim=1) == labels).float().mean():.1%}")
    truth = evidence(data, given.task).flatten(1)
    print("| Map | Peak on the evidence |\n| --- | --- |")
    for name, maps in maps_of(model, data, inputs, given.task).items():
        hits = truth.gather(1, maps.flatten(1).argmax(dim=1, keepdim=True))
        print(f"| {name} | {hits.float().mean():.1%} |")


if __name__ == "__main__":
    main()
