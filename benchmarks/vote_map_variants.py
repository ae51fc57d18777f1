"""Tries variants of vote-map on validation images: test images that no benchmark scores.

Usage: python benchmarks/vote_map_variants.py MODEL=DATASET...
"""

import sys

import torch
from tabulate import tabulate

import capsx
from capsx.api.passes import class_scores
from capsx.core import Architecture, Batch, Explainer
from capsx.core.batch import pick
from capsx.data.splits.sampling import stratified_order
from capsx.data.splits.seen import unseen_part
from capsx.toolkit.maps import blur

IMAGES = 96
METRICS = ("deletion", "insertion", "aopc", "average-drop")


class Variant(Explainer):
    """vote-map with its gradient taken part of the way to the image, or with nothing held."""

    def __init__(self, share: float = 1.0, frozen: bool = True, positive: bool = False) -> None:
        self.share, self.frozen, self.positive = share, frozen, positive

    def attribute(self, model: Architecture, batch: Batch) -> torch.Tensor:
        change = batch.images - batch.baseline
        point = (batch.baseline + self.share * change).requires_grad_()
        scores = model.trace(point, frozen=self.frozen).scores
        (gradient,) = torch.autograd.grad(pick(scores, batch.targets).sum(), point)
        terms = (gradient * change).sum(dim=1)
        return blur(terms.relu() if self.positive else terms, 1.0)


VARIANTS: dict[str, str | Explainer] = {
    "sigma=1": "vote-map:sigma=1",
    "sigma=0.5": "vote-map:sigma=0.5",
    "sigma=1.5": "vote-map:sigma=1.5",
    "baseline=0": "vote-map:baseline=0",
    "nothing held": Variant(frozen=False),
    "gradient at half the image": Variant(share=0.5),
    "positive terms only": Variant(positive=True),
}


def main(pairs: list[str]) -> None:
    for pair in pairs:
        path, _, name = pair.partition("=")
        model = capsx.load(path)
        data = unseen_part(model, capsx.dataset(name, split="test")).data
        # A benchmark with seed 0 takes its images from the front of this order.
        last = stratified_order(data.labels, seed=0, balanced=True)[-3 * IMAGES :]
        images, labels = data.batch(last.tolist())
        images = images[class_scores(model, images).argmax(dim=1) == labels][:IMAGES]
        rows = []
        for title, method in VARIANTS.items():
            result = capsx.explain(model, images, method)
            rows.append(
                [title, *(capsx.evaluate(model, images, result, m).mean() for m in METRICS)]
            )
        print(tabulate(rows, [f"{name}, {len(images)} images", *METRICS], "github", floatfmt=".3f"))


if __name__ == "__main__":
    main(sys.argv[1:])
