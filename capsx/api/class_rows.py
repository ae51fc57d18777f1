"""A row for each image and explained class, where an image may have several."""

from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.inputs import Inputs
from capsx.core import Architecture
from capsx.core.dataset import item_labels
from capsx.core.source import Source
from capsx.core.tasks.task import NO_LABEL
from capsx.data.views import View
from capsx.toolkit.class_masks import original_class_mask


class RepeatedInputs(Inputs):
    """The images of (R,) `image_indices`, in which one may come several times."""

    def __init__(self, inputs: Inputs, image_indices: Tensor) -> None:
        self._inputs, self._images = inputs, image_indices.tolist()
        self.data = None if inputs.data is None else View(inputs.data, image_indices)
        self.device = inputs.device

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, indices: list[int]) -> Tensor:
        wanted, places = torch.tensor([self._images[row] for row in indices], device="cpu").unique(
            return_inverse=True
        )
        return self._inputs[wanted.tolist()][places.tolist()]

    def source(self, index: int) -> Source:
        return self._inputs.source(self._images[index])


def models_of_rows(models: FoldModels, image_indices: Tensor) -> FoldModels:
    return FoldModels(models.models, models.of_image[image_indices.numpy()])


def sources_by_class(inputs: Inputs, model: Architecture) -> list[Source]:
    """The images' sources, each of which knows the mask of a class."""
    data, task, sources = inputs.data, model.task, inputs.sources()
    labels = torch.full((len(sources),), NO_LABEL, device="cpu")
    if data is not None:
        labels = item_labels(data, range(len(sources)))
    masked = task.masked_classes(labels, model.num_classes)
    for index in (~masked.all(dim=1)).nonzero()[:, 0].tolist():
        read = None if data is None else partial(original_class_mask, data, index, task=task)
        own = frozenset(masked[index].nonzero()[:, 0].tolist())
        sources[index] = replace(sources[index], masked_classes=own, read_class_mask=read)
    return sources
