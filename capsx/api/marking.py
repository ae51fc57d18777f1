"""What a result says of its model's training: which images it saw, and whether it finished."""

from collections.abc import Sequence

import torch
from torch import Tensor

from capsx.core import Architecture
from capsx.core.architecture import SeenImages
from capsx.data.splits.seen import Recogniser, cannot_tell

CANNOT_TELL = cannot_tell("the model")
UNFINISHED = "The model's training is unfinished, so these are a half-trained model's results."


def mark_seen(
    record: SeenImages | None, images: Tensor, groups: Sequence[str] | None
) -> Tensor | None:
    """An explanation keeps the record apart from its model, which may be trained further."""
    if record is None:
        return None
    recogniser = Recogniser(record)
    flags = recogniser.settled(recogniser.knows_images(images), groups)
    return None if flags is None else torch.from_numpy(flags)


def is_unfinished(model: Architecture) -> bool:
    return model.history.get("finished") is False


def seen_sentence(seen: Tensor | None) -> str:
    if seen is None:
        return CANNOT_TELL
    return f"Seen in training, themselves or their groups: {int(seen.sum()):,} of {len(seen):,} images."
