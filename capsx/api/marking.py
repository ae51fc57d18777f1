"""What a result says of its model's training: which images it saw, and whether it finished."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsx.core import Architecture, ArrayDataset, Dataset
from capsx.core.architecture import SeenImages
from capsx.data.splits.seen import seen_flags
from capsx.data.splits.splitter import grouped

CANNOT_TELL = "capsx cannot tell whether the model has seen these images."
UNFINISHED = "The model's training is unfinished, so these are a half-trained model's results."
_PREVIEW_SIDE = 64


@dataclass(frozen=True)
class SeenMarker:
    """A model's record of its training images, apart from the model, which may be trained further."""

    seen_images: SeenImages | None

    def __call__(self, images: Tensor, groups: Sequence[str] | None) -> Tensor | None:
        # For a tensor, `seen_flags` reads nothing of a model but this record.
        flags = seen_flags(cast(Architecture, self), images, groups)
        return None if flags is None else torch.from_numpy(flags)


def is_unfinished(model: Architecture) -> bool:
    return model.history.get("finished") is False


def seen_sentence(seen: Tensor | None) -> str:
    if seen is None:
        return CANNOT_TELL
    return f"Seen in training, themselves or their groups: {int(seen.sum()):,} of {len(seen):,} images."


def previews_of(images: Tensor) -> Tensor:
    """Small grey copies, among which pictures are compared without decoding their files again."""
    size = [min(side, _PREVIEW_SIDE) for side in images.shape[2:]]
    grey = images.cpu().mean(dim=1, keepdim=True)
    return F.interpolate(grey, size, mode="bilinear", antialias=True).clamp(0, 1).half()


class Units:
    """The independent units of a data set, which are searched for only if they are asked for."""

    def __init__(self, data: Dataset, previews: Tensor) -> None:
        self._data: Dataset = ArrayDataset(previews, data.labels, data.classes)
        self._data.groups, self._data.name = data.groups, data.name

    @property
    def group_ids(self) -> np.ndarray:
        self._data = part = grouped(self._data)
        return part.group_ids

    def tied_to(self, flags: Tensor) -> Tensor:
        """(N,) bool, the flagged images and all that a group or a picture ties to them."""
        if flags.all() or not flags.any():
            return flags
        return torch.from_numpy(np.isin(self.group_ids, self.group_ids[flags.numpy()]))
