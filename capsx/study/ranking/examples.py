"""A closer look at a few images: their decodings, maps and capsules."""

from collections.abc import Sequence

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from capsx import api
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, Dataset
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.study.ranking.measuring import can_decode
from capsx.study.ranking.ranked_images import RankedImages
from capsx.study.ranking.values import OFFSETS, CloseUp, Examples


def decodings(model: Architecture, images: Tensor, *class_sets: Sequence[Tensor]) -> list[Tensor]:
    """For each set of (B,) classes, the images decoded with just those capsules kept."""
    with evaluating(model) as ready, torch.no_grad():

        def decode(rows: slice) -> list[Tensor]:
            capsules = ready.trace(images[rows].to(ready.device)).capsules
            assert capsules is not None
            kept = [[classes[rows].to(ready.device) for classes in each] for each in class_sets]
            return [ready.decode(capsules, *classes).cpu() for classes in kept]

        parts = BatchLimit(pass_size(ready, len(images))).over(len(images), decode)
        return [torch.cat(pieces) for pieces in zip(*parts, strict=True)]


def examples(model: Architecture, ranked: RankedImages, indices: np.ndarray) -> Examples:
    """The images and, if the model has a decoder, their own, rival and joint decodings."""
    images, labels = ranked.data.batch(indices.tolist())
    if not ranked.decodes:
        return Examples(indices, {"image": images})
    rivals = torch.from_numpy(ranked.rival[indices])
    own, rival, joint = decodings(model, images, [labels], [rivals], [labels, rivals])
    return Examples(indices, {"image": images, "own": own, "rival": rival, "joint": joint})


def own_examples(scorers: FoldModels, ranked: RankedImages, indices: np.ndarray) -> Examples:
    """`examples`, with each image decoded by the model that scored it."""
    pictures = scorers.gather(indices, lambda model, own: examples(model, ranked, own).pictures)
    return Examples(indices, pictures)


def chosen_method(model: Architecture, data: Dataset) -> str:
    """The explainer that `auto` picks for this model. Raises `CapsxError` if it can make no map."""
    images, labels = data.batch([0])
    return api.explain(model, images, "auto", labels).method


def own_maps(scorers: FoldModels, ranked: RankedImages, shown: Examples, method: str) -> Tensor:
    """Each image's heatmap for its labelled class, from the model that scored it."""
    row_of = {index: row for row, index in enumerate(shown.indices.tolist())}

    def explain(model: Architecture, own: np.ndarray) -> dict[str, Tensor]:
        images = shown.pictures["image"][[row_of[index] for index in own.tolist()]]
        return {"maps": api.explain(model, images, method, ranked.labels[own].tolist()).maps}

    return scorers.gather(shown.indices, explain)["maps"]


def close_up(model: Architecture, data: Dataset, index: int) -> CloseUp | None:
    """None if the model has no class capsules."""
    image, label = data[index]
    with evaluating(model) as ready, torch.no_grad():
        capsules = ready.trace(image[None].to(ready.device)).capsules
        if capsules is None or "class-capsules" not in model.capabilities:
            return None
        sweep = None
        if can_decode(model):
            dim = capsules.shape[-1]
            nudges = torch.tensor(OFFSETS)[None, :, None] * torch.eye(dim)[:, None]
            nudged = capsules + rearrange(nudges, "d o e -> (d o) 1 e").to(capsules)
            kept = torch.full((len(nudged),), label, device=ready.device)
            sweep = ready.decode(nudged, kept).unflatten(0, (dim, len(OFFSETS))).cpu()
        return CloseUp(index, label, capsules[0].cpu(), sweep)
