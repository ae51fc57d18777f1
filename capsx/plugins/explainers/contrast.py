"""The option `against`, which vote-map and vote-cam share."""

from torch import Tensor

from capsx.core import Architecture, Batch
from capsx.toolkit import class_index, pick_scores, strongest_rival


def explained_scores(
    model: Architecture, batch: Batch, scores: Tensor, against: int | str | None
) -> Tensor:
    """From (B, J) scores, each target's, less that of `against` if it is given."""
    explained = pick_scores(scores, batch.targets)
    if against is None:
        return explained
    if against == "rival" and "rival" not in model.classes:
        return explained - pick_scores(scores, strongest_rival(batch.scores, batch.targets))
    if against == "others" and "others" not in model.classes:
        return explained - (scores.sum(dim=1) - explained) / (scores.shape[1] - 1)
    return explained - scores[:, class_index(against, model.classes)]
