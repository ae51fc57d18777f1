"""Does routing help? Every router with three seeds, in `dr` on MNIST and in `backbone` on BUSI.

python benchmarks/routers.py mnist --out runs/routers-mnist
python benchmarks/routers.py path/to/busi --out runs/routers-busi

It prints a table of docs/routing.md, and resumes if it is stopped.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

from tabulate import tabulate

import capsx
from capsx.core import Dataset
from capsx.data.splits.folds import assign_folds, split_fold
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.splitter import grouped
from capsx.runner.plan.sources import HELD_OUT
from capsx.runner.results.routing import RouterResult
from capsx.runtime.feature_store import altered_images_recur

MNIST_IMAGES, FOLDS = 10_000, 2


def study(source: str) -> tuple[dict[str, Any], Dataset, int]:
    """The grid, the images that each seed's first model did not see, and how many to turn."""
    if source == "mnist":
        data = capsx.dataset("mnist", split="train", limit=MNIST_IMAGES)
        grid = {"datasets": [data], "architectures": ["dr:decoder=false"], "train": {"epochs": 2}}
        return grid, hold_out(data, HELD_OUT, seed=0)[1], 300
    data = capsx.dataset(source, image_size=224)
    data = grouped(data)
    folds = assign_folds(data, FOLDS, seed=0)
    grid = {"datasets": [source], "image_size": 224, "architectures": ["backbone"], "folds": FOLDS}
    return grid, split_fold(data, folds, 0)[1], 120


def row_of(found: RouterResult, out: Path, unseen: Dataset, images: int) -> dict[str, str]:
    models = [capsx.load(out / seed.parts[0].checkpoint) for seed in found.subjects]
    analyses = [f"viewpoint:images={images}"]
    with altered_images_recur():  # the models share one frozen trunk, and get the same views
        views = [capsx.inspect(model, unseen, analyses=analyses).viewpoint for model in models]
    row = {
        "Router": f"`{found.router}`",
        "Balanced accuracy": f"{statistics.fmean(s.balanced_accuracy for s in found.subjects):.1%}",
        "Minus `uniform`": "",
        "Its 95% interval": "",
        "Accuracy in other views": f"{statistics.fmean(v.mean_accuracy for v in views):.1%}",
        "Capsule correlation": f"{statistics.fmean(v.mean_correlation for v in views):.2f}",
        "Tree score": f"{found.tree_score.mean:.3f}",
        "Training seconds": f"{statistics.fmean(s.training_seconds for s in found.subjects):.0f}",
    }
    if found.against_uniform:
        gain = found.against_uniform.balanced_accuracy
        row["Minus `uniform`"] = f"{100 * gain.mean:+.1f}"
        row["Its 95% interval"] = f"{100 * gain.low:+.1f} to {100 * gain.high:+.1f}"
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="mnist, or BUSI's folder")
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    grid, unseen, images = study(arguments.source)
    results = capsx.benchmark(
        out=arguments.out, routers="all", seeds=[0, 1, 2], explainers="none", **grid
    )
    rows = [row_of(found, arguments.out, unseen, images) for found in results.routers]
    print(tabulate(rows, "keys", "github", disable_numparse=True))


if __name__ == "__main__":
    main()
