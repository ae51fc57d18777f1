"""Measure explainers and metrics against the markers, with the models that train.py left.

python benchmarks/markers/measure.py runs/markers test peaks dr em resnet18
python benchmarks/markers/measure.py runs/markers validation agreement dr em resnet18 --images 50
python benchmarks/markers/measure.py runs/markers test shift resnet18 --methods auto
"""

import argparse
from pathlib import Path

import torch
from models import EXPERIMENTS, MARKERS, load, planted
from scipy.stats import spearmanr
from torch import Tensor

import capsx
from capsx.core import Architecture

EXPLAINERS = ["vote-map", "vote-cam", "caps-cam", "grad-cam", "grad-cam++", "saliency"]
CONTROLS = ["centre", "random"]
#: The one that decides a conclusion has the highest worst agreement over the models, at the stage
#: `validation`. A tie at two decimals goes to the higher mean agreement, and then to fewer passes.
METRICS = ["relevance-gain", "shift-test", "deletion", "insertion", "aopc", "road", "average-drop"]


def marked_images(name: str, stage: str, count: int) -> tuple[Tensor, Tensor, Tensor]:
    data = planted(name, stage, stage, count)
    images, labels = data.batch(range(count))
    return images, labels, torch.stack([data.mask(index) for index in range(count)])


def predictions(model: Architecture, images: Tensor) -> Tensor:
    with torch.no_grad():
        return torch.cat([model(batch).argmax(1) for batch in images.split(8)])


def print_peaks(model: Architecture, name: str, stage: str, count: int, methods: list[str]) -> None:
    """How often the peak of the predicted class's map is on the marker. Mistakes count too."""
    images, labels, masks = marked_images(name, stage, count)
    accuracy = (predictions(model, images) == labels).float().mean()
    print(f"{name}: accuracy {accuracy:.1%} on {count} images", flush=True)
    for method in methods:
        result = capsx.explain(model, images, method, batch_size=8)
        hits = capsx.evaluate(model, images, result, "localisation:peak=true", masks=masks)
        print(f"  {method} ({result.method}): peak on the marker in {hits.mean():.1%}", flush=True)


def peak_offsets(maps: Tensor, masks: Tensor) -> Tensor:
    """(N, 2): how far each peak is below and right of its marker's middle; NaN if it misses."""
    pixels = torch.cartesian_prod(*map(torch.arange, maps.shape[1:])).float()
    inside, peaks = masks.flatten(1).float(), maps.flatten(1).argmax(dim=1)
    offsets = pixels[peaks] - inside @ pixels / inside.sum(dim=1, keepdim=True)
    return offsets.masked_fill(inside.gather(1, peaks[:, None]) == 0, torch.nan)


def print_shift(model: Architecture, name: str, stage: str, count: int, methods: list[str]) -> None:
    """The peaks' mean offset over images and their mirror images, where both are on the marker.

    Mirroring cancels a marker's own lopsidedness, and leaves the method's shift.
    """
    images, labels, masks = marked_images(name, stage, count)
    print(f"{name}: mean shift of the peak in pixels, ± its standard error", flush=True)
    for method in methods:

        def offsets(flipped: list[int], method: str = method) -> Tensor:
            result = capsx.explain(model, images.flip(flipped), method, labels, batch_size=8)
            return peak_offsets(result.maps, masks.flip(flipped))

        unmirrored = offsets([])
        for axis, direction in ((-2, "down"), (-1, "right")):
            pairs = (unmirrored + offsets([axis]))[:, axis] / 2
            pairs = pairs[pairs.isfinite()]
            shift = f"{pairs.mean():+.2f} ± {pairs.std() / len(pairs) ** 0.5:.2f}"
            print(f"  {method}: {shift} {direction}, on {len(pairs)} pairs", flush=True)


def print_agreement(
    model: Architecture, name: str, stage: str, count: int, metrics: list[str]
) -> None:
    """Spearman's correlation of each metric's order of the explainers with the markers' order.

    It takes the first `count` images that the model classifies correctly.
    """
    images, labels, masks = marked_images(name, stage, 2 * count)
    correct = predictions(model, images) == labels
    images, masks = images[correct][:count], masks[correct][:count]
    methods = EXPLAINERS + CONTROLS
    print(f"{name}: accuracy {correct.float().mean():.1%}; means over {len(images)} images for")
    print(f"  {', '.join(methods)}", flush=True)
    results = [capsx.explain(model, images, method, batch_size=8) for method in methods]

    def means_of(metric: str) -> list[float]:
        values = [capsx.evaluate(model, images, one, metric, masks=masks) for one in results]
        means = [float(each.mean()) for each in values]
        print(f"  {metric}: {', '.join(f'{mean:.3f}' for mean in means)}", flush=True)
        return means

    truth = means_of("localisation")
    for metric in metrics:
        sign = 1 if capsx.registry.load("metric", metric).higher_is_better else -1
        agreement = sign * spearmanr(truth, means_of(metric)).statistic
        print(f"    agrees by {agreement:.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("stage", choices=MARKERS)
    parser.add_argument("table", choices=["peaks", "shift", "agreement"])
    parser.add_argument("models", nargs="+", choices=EXPERIMENTS)
    parser.add_argument("--images", type=int, default=200)
    parser.add_argument("--methods", nargs="+", default=["auto", "caps-cam", "centre"])
    parser.add_argument("--metrics", nargs="+", default=METRICS)
    arguments = parser.parse_args()
    for name in arguments.models:
        model = load(arguments.folder, arguments.stage, name)
        if arguments.table == "peaks":
            print_peaks(model, name, arguments.stage, arguments.images, arguments.methods)
        elif arguments.table == "shift":
            print_shift(model, name, arguments.stage, arguments.images, arguments.methods)
        else:
            print_agreement(model, name, arguments.stage, arguments.images, arguments.metrics)


if __name__ == "__main__":
    main()
