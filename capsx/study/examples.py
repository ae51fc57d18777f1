"""A closer look at a few images: their decodings, maps and capsules."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from capsx import api
from capsx.core import Architecture, CapsxError
from capsx.runtime.modes import evaluating
from capsx.study.ranking import Study

#: Sabour's sweep.
OFFSETS = [step / 20 for step in range(-5, 6)]


def decodings(model: Architecture, images: Tensor, *class_sets: Sequence[Tensor]) -> list[Tensor]:
    """For each set of (B,) classes, the images decoded with just those capsules kept."""
    with evaluating(model) as ready, torch.no_grad():
        capsules = ready.trace(images.to(ready.device)).capsules
        assert capsules is not None
        on_device = ([classes.to(ready.device) for classes in kept] for kept in class_sets)
        return [ready.decode(capsules, *kept).cpu() for kept in on_device]


def pictures(study: Study, indices: np.ndarray) -> dict[str, Tensor]:
    """The images and, if the model has a decoder, their own, rival and joint decodings."""
    images, own = study.data.batch(indices.tolist())
    if not study.decodes:
        return {"image": images}
    rival = torch.from_numpy(study.rival[indices])
    decoded = decodings(study.model, images, [own], [rival], [own, rival])
    return dict(zip(("image", "own", "rival", "joint"), (images, *decoded), strict=True))


def caps_cams(study: Study, indices: np.ndarray) -> Tensor:
    """Each image's Caps-CAM for its labelled class."""
    images, labels = study.data.batch(indices.tolist())
    return api.explain(study.model, images, "caps-cam", labels).maps


def why_no_caps_cam(study: Study) -> str | None:
    try:
        caps_cams(study, np.array([0]))
    except CapsxError as error:
        return str(error)
    return None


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


def close_up(study: Study, index: int) -> CloseUp | None:
    image, label = study.data[index]
    with evaluating(study.model) as ready, torch.no_grad():
        capsules = ready.trace(image[None].to(ready.device)).capsules
        if capsules is None:
            return None
        sweep = None
        if study.decodes:
            dim = capsules.shape[-1]
            nudges = torch.tensor(OFFSETS)[None, :, None] * torch.eye(dim)[:, None]
            nudged = capsules + rearrange(nudges, "d o e -> (d o) 1 e").to(capsules)
            kept = torch.full((len(nudged),), label, device=ready.device)
            sweep = ready.decode(nudged, kept).unflatten(0, (dim, len(OFFSETS))).cpu()
        return CloseUp(index, label, capsules[0].cpu(), sweep)
