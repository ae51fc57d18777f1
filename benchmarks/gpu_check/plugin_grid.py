"""Train `paper` models on a device, and score every explainer and metric there."""

import argparse
import sys
import tempfile
import time
import warnings
from collections import Counter
from typing import Any
from unittest import mock

import torch

import capsx
from capsx import registry
from capsx.core.options import Spec
from capsx.runner.environment import environment
from capsx.runner.results import Results
from capsx.runtime.devices import choose_device

#: Fewer samples for the methods that draw many.
SMALL_OPTIONS = {
    "lime": ":samples=16",
    "anchors": ":samples=4,precision=0.5",
    "occlusion": ":stride=7",
    "integrated-gradients": ":steps=4",
}


def _offline(architecture: str) -> str | None:
    """An architecture with the options of its `tiny` preset, which downloads nothing."""
    tiny = registry.load("architecture", architecture).presets.get("tiny")
    return str(Spec(architecture, tiny)) if tiny else None


def grids(small: bool) -> dict[str, dict[str, Any]]:
    """Two grids that reach every plugin; their full product would take too long."""
    size, options = (":channels=4,types=2", SMALL_OPTIONS) if small else ("", {})

    def common(images: int, epochs: int) -> dict[str, Any]:
        return {
            "datasets": [f"planted:count={24 if small else images}"],  # made here, and has masks
            "preset": "compact" if small else "paper",
            "limit": 1 if small else 8,
            "train": {"epochs": 1 if small else epochs, "lr": 1e-3},
        }

    return {
        "every explainer and metric": {
            **common(images=2048, epochs=3),
            "architectures": ["dr" + size],
            "explainers": [name + options.get(name, "") for name in capsx.available("explainer")],
        },
        "every architecture and router": {
            **common(images=256, epochs=1),
            "architectures": [
                _offline(name) or name + size
                for name in capsx.available("architecture")
                if 2 in registry.load("architecture", name).spatial_axes
            ],
            "routers": None if small else "all",
            "explainers": ["vote-map", "caps-cam"],
            "metrics": ["average-drop"],
        },
    }


def summarise(results: Results) -> None:
    counts = Counter(row["status"] for row in results.rows)
    print("  cells:", ", ".join(f"{count} {status}" for status, count in counts.items()))
    for model in results.models:
        if model["accuracy"] is not None:
            print(f"  {model['model']}: accuracy {model['accuracy']:.2f}")
    for reason, count in Counter(cell.reason for cell in results.failed).items():
        print(f"  {count} failed: {reason}")
    costs = {row["explainer"]: row["seconds_per_image"] for row in results.rows}
    if len(results.models) == 1:
        shown = (f"{name} {1000 * seconds:.1f}" for name, seconds in costs.items() if seconds)
        print("  ms an image:", ", ".join(shown))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    options.add_argument("--small", action="store_true", help="tiny models, to test this script")
    arguments = options.parse_args()
    device = choose_device(arguments.device)
    print(environment(device)["hardware"])
    warnings.filterwarnings("ignore", ".*near chance")  # the summary gives each accuracy
    passed = True
    for title, grid in grids(arguments.small).items():
        started = time.monotonic()
        # The report's figures use no device, and would take much of the time.
        no_figures = mock.patch("capsx.runner.report.files._figures", return_value=[])
        with tempfile.TemporaryDirectory() as out, no_figures:
            results = capsx.benchmark(None, out, device=str(device), **grid)
            print(f"{title}, {time.monotonic() - started:.0f} s")
            summarise(results)
            scored = any(row["status"] == "ok" for row in results.rows)
            passed = passed and scored and not results.failed
    if device.type == "cuda":
        print(f"Peak memory: {torch.cuda.max_memory_allocated(device) / 2**30:.1f} GB")
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
