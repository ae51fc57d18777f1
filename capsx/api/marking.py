"""What a result says of its model's training: which images it saw, and whether it finished."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, Dataset
from capsx.data.splits.seen import Recogniser, cannot_tell, with_ties

CANNOT_TELL = cannot_tell("the model")
UNFINISHED = "The model's training is unfinished, so these are a half-trained model's results."


class SeenMarker:
    """Marks the images that their own model has seen.

    It keeps the records apart from the models, which may be trained further.
    """

    def __init__(self, models: FoldModels) -> None:
        self._records = [model.seen_images for model in models.models]
        self._of_image = models.of_image
        self.can_tell = all(record is not None for record in self._records)

    @cached_property
    def _recognisers(self) -> list[Recogniser]:
        return [Recogniser(record) for record in self._records if record is not None]

    def __call__(self, images: Tensor, groups: Sequence[str] | None) -> Tensor | None:
        if not self.can_tell:
            return None
        known = np.zeros(len(images), bool)
        for fold, rows in self._shares(len(images)):
            known[rows] = self.knows(fold, images[rows.tolist()])
        return self.settled(known, groups)

    def knows(self, fold: int, images: Tensor) -> np.ndarray:
        return self._recognisers[fold].knows_images(images)

    def settled(
        self, known: np.ndarray, groups: Sequence[str] | None, data: Dataset | None = None
    ) -> Tensor | None:
        """As `Recogniser.settled`."""
        seen = np.zeros(len(known), bool)
        for fold, rows in self._shares(len(known)):
            own = np.isin(np.arange(len(known)), rows)
            flags = self._recognisers[fold].settled(known & own, groups)
            if data is not None and flags is not None:
                flags = with_ties(flags & own, data)
            if flags is None:
                return None
            seen[rows] = flags[rows]
        return torch.from_numpy(seen)

    def _shares(self, count: int) -> list[tuple[int, np.ndarray]]:
        if len(self._recognisers) == 1:
            return [(0, np.arange(count))]
        return [(fold, np.flatnonzero(self._of_image == fold)) for fold in set(self._of_image)]


def is_unfinished(model: Architecture) -> bool:
    return model.history.get("finished") is False


def seen_sentence(seen: Tensor | None) -> str:
    if seen is None:
        return CANNOT_TELL
    return f"Seen in training, themselves or their groups: {int(seen.sum()):,} of {len(seen):,} images."
