"""A closer look at a few images: their decodings and capsules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import stream
from capsx.core import Architecture, Dataset, ImageBatch
from capsx.data.views import View
from capsx.runtime.modes import evaluating
from capsx.study.ranking.measuring import can_decode
from capsx.study.ranking.ranked_images import RankedImages

#: What the sweep of Sabour et al. (2017) adds to one dimension of a capsule.
OFFSETS = [step / 20 for step in range(-5, 6)]


@dataclass
class Examples:
    """Some entries of a ranking: their images, with their decodings."""

    indices: np.ndarray  #: of the entries
    #: (B, C, H, W) each: "image" and, if the model has a decoder, "own", "rival" and "joint".
    pictures: dict[str, Tensor]


@dataclass
class CloseUp:
    """One image's class capsules, and what each dimension of its own one does."""

    index: int
    label: int
    capsules: Tensor  #: (J, D)
    sweep: Tensor | None  #: (D, offsets, C, H, W)

    def changes(self) -> Tensor:
        """(D, offsets): the mean change of a pixel from the decoding that is not nudged."""
        assert self.sweep is not None
        return (self.sweep - self.sweep[:, OFFSETS.index(0), None]).abs().mean(dim=(2, 3, 4))


def _decoded(model: Architecture, images: Tensor, kept: Iterable[Sequence[Tensor]]) -> list[Tensor]:
    capsules = model.trace(images).capsules
    assert capsules is not None
    return [
        model.decode(capsules, *(each.to(model.device) for each in classes)) for classes in kept
    ]


def decodings(model: Architecture, images: Tensor, *class_sets: Sequence[Tensor]) -> list[Tensor]:
    """For each set of (B,) classes, the images decoded with just those capsules kept."""

    def decode(ready: Architecture, batch: ImageBatch) -> Tensor:
        kept = ([classes[batch.indices] for classes in each] for each in class_sets)
        return torch.stack(_decoded(ready, batch.images, kept), dim=1)

    return list(stream(model, images, decode).unbind(dim=1))


def stream_images(
    models: Architecture | FoldModels,
    data: Dataset,
    images: np.ndarray,
    work: Callable[[Architecture, ImageBatch], Any],
    places: np.ndarray,
    **options: Any,
) -> Any:
    """As `stream`, over `images[places]`. An image may recur, so a batch's indices are places."""
    if isinstance(models, FoldModels):
        models = FoldModels(models.models, models.of_image[images])
    return stream(models, View(data, torch.from_numpy(images)), work, places, **options)


def pictures_of(ranked: RankedImages, model: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
    """One batch's `Examples.pictures`, on the CPU."""
    pictures = {"image": batch.images}
    if ranked.decodes:
        rows = batch.indices.numpy()
        labels, rivals = (
            torch.from_numpy(ranked.entries.label[rows]),
            torch.from_numpy(ranked.entries.rival[rows]),
        )
        own, rival, joint = _decoded(model, batch.images, [[labels], [rivals], [labels, rivals]])
        pictures |= {"own": own, "rival": rival, "joint": joint}
    return {name: images.cpu() for name, images in pictures.items()}


def examples(
    models: Architecture | FoldModels, ranked: RankedImages, indices: np.ndarray
) -> Examples:
    """The images, each with the decodings of the model that scored it."""
    work = partial(pictures_of, ranked)
    return Examples(
        indices, stream_images(models, ranked.data, ranked.entries.image, work, indices)
    )


def close_up(model: Architecture, data: Dataset, index: int, label: int) -> CloseUp | None:
    """None if the model has no class capsules."""
    image, _ = data[index]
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
