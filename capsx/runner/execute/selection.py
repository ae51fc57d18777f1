"""Which of a subject's images are scored, and which are shown in its gallery."""

from dataclasses import dataclass

from torch import Tensor

from capsx.core import Dataset
from capsx.data.prepared_masks import masks_of
from capsx.data.sampling import stratified_order
from capsx.runner.keys import key_of
from capsx.runner.plan.grid import Grid
from capsx.runner.results.records import Record

SHARD_SIZE = 32
GALLERY_SIZE = 4


@dataclass(frozen=True)
class Shard:
    """A few images of a data set, with the class to explain in each. It holds no pixels."""

    key: str
    indices: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Selection:
    #: Correctly classified images, evenly from every class.
    shards: list[Shard]
    #: A few misclassified images, which are explained for the predicted class but not scored.
    mistakes: Shard | None
    #: The gallery's pixels and labels, so that a report needs no data set.
    examples: Record


def select_images(data: Dataset, classified: Record, model_key: str, grid: Grid) -> Selection:
    """`classified` is the result of a `Classify` task, with at least one image correct."""
    predictions, correct = classified.tensors["predictions"], classified.tensors["correct"]
    order = stratified_order(data.labels, grid.seed, balanced=True)
    right = order[correct[order]][: grid.images_per_cell]
    wrong = order[~correct[order]][:GALLERY_SIZE]

    def shard_of(indices: Tensor, targets: Tensor) -> Shard:
        images, masks = images_and_masks(data, indices)
        return Shard(
            key_of(model_key, indices, images, targets, masks, grid.seed), indices, targets
        )

    shards = [shard_of(indices, data.labels[indices]) for indices in right.split(SHARD_SIZE)]
    mistakes = shard_of(wrong, predictions[wrong]) if len(wrong) else None
    examples = Record()
    for name, shown in (("correct", right[:GALLERY_SIZE]), ("mistakes", wrong)):
        if len(shown):
            images, labels = data.batch(shown.tolist())
            examples.tensors |= {f"{name}/images": images, f"{name}/labels": labels}
    return Selection(shards, mistakes, examples)


def images_and_masks(data: Dataset, indices: Tensor) -> tuple[Tensor, Tensor | None]:
    images, _ = data.batch(indices.tolist())
    return images, masks_of(data, indices.tolist())
