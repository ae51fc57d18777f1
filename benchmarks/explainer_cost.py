"""The time of other explainers over vote-map's, on 64 images, taken in turns in one run.

Usage: python benchmarks/explainer_cost.py MODEL DATASET [DEVICE]
"""

import statistics
import sys

import capsx
from capsx.core.devices import clock

METHODS = ("vote-map", "caps-cam", "integrated-gradients")


def main(path: str, name: str, device: str = "cpu") -> None:
    model = capsx.load(path, device)
    images, _ = capsx.dataset(name, split="test", limit=64).batch(range(64))
    seconds: dict[str, list[float]] = {method: [] for method in METHODS}
    for _ in range(6):
        for method in METHODS:
            started = clock(model.device)
            capsx.explain(model, images, method)
            seconds[method].append(clock(model.device) - started)
    medians = {method: statistics.median(times[1:]) for method, times in seconds.items()}
    for method, median in medians.items():
        print(
            f"{method}: {1000 * median / 64:.1f} ms an image, {median / medians['vote-map']:.1f} x"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
