"""The control that a benchmark makes from a data set's true masks."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from capsx.core import Architecture, Batch, Dataset, Explainer, NotApplicable
from capsx.data.masks.prepared import prepared_mask
from capsx.runner.keys import key_of
from capsx.runner.results.manifest import Entry, Experiment


@dataclass(eq=False)
class MeanMask(Explainer):
    """Control: the mean of the training images' true masks, the same for every image.

    It is in no registry, since it cannot be made without a data set.
    """

    label = "mean-mask"
    control = True
    mask: Tensor  #: (H, W), at the model's size

    @classmethod
    def of(cls, data: Dataset) -> "MeanMask":
        """From the masks of `data` that are not empty, read one at a time."""
        total, count = torch.zeros(data.preprocessing.shape[1:]), 0
        for index in range(len(data)):
            mask = prepared_mask(data, index)
            if mask is not None and mask.any():
                total += mask.cpu()
                count += 1
        if not count:
            raise NotApplicable("no image besides those that are scored has a mask to average")
        return cls(total / count)

    @cached_property
    def key(self) -> str:
        return key_of(self.mask)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        return self.mask.to(batch.images).repeat(len(batch.images), 1, 1)


def with_mean_masks(
    control: Entry, experiments: list[Experiment]
) -> tuple[Entry, list[Experiment]]:
    """The control's entry with each shard's mean mask, and the experiments as the manifest has them.

    A shard has one mean mask. So if two data sets differ only in images that are not scored, the
    control does not apply to the second.
    """
    made_from: dict[str, str] = {}
    listed = []
    for experiment in experiments:
        own = {
            shard: part.mean_mask
            for part in experiment.parts
            for shard in (*part.shards, part.mistakes)
            if shard and part.mean_mask
        }
        if all(made_from.get(shard, key) == key for shard, key in own.items()):
            made_from |= own
            listed.append(experiment)
        else:
            reason = (
                f"{control.label}: another data set has the same scored images and other "
                "training masks; give each a run of its own"
            )
            listed.append(replace(experiment, unmet={**experiment.unmet, control.key: reason}))
    return replace(control, made_from=made_from), listed
