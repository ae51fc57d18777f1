"""What the class activation maps share: a capsule layer, its gradient, and two common steps."""

from typing import Literal

import torch
from torch import Tensor

from capsx.core import Architecture, Batch, Explainer, NotApplicable, Trace
from capsx.core.batch import pick
from capsx.core.errors import unknown_name
from capsx.toolkit.maps import min_max, upsample


class ClassActivationMap(Explainer):
    """A method that reads one capsule layer, A, of shape (B, Z, K, H, W).

    Args:
        layer: its name; by default the primary capsules.
        align: `stretch` spreads the grid over the image, as published; `receptive-field` puts
            each cell where it looks.
    """

    def __init__(
        self, layer: str | None = None, align: Literal["stretch", "receptive-field"] = "stretch"
    ) -> None:
        self.layer, self.align = layer, align
        self.requires = {"capsule-layers"}
        if align != "stretch":
            self.requires = {"capsule-layers", "receptive-fields"}

    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return model.trace(images)

    def capsules(self, batch: Batch) -> Tensor:
        assert batch.trace
        return self._layer_of(batch.trace).detach()

    def capsules_and_gradient(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """A, and G: the gradient of the target's score with respect to it."""
        trace = batch.trace
        assert trace
        capsules = self._layer_of(trace)
        (gradient,) = torch.autograd.grad(pick(trace.scores, batch.targets).sum(), capsules)
        return capsules.detach(), gradient

    def upsample(self, model: Architecture, grids: Tensor) -> Tensor:
        """(B, K, H, W) on the layer's grid, at the image's size."""
        centres = None
        if self.align == "receptive-field":
            centres = model.centres[self.layer or next(iter(model.centres))]
        return upsample(grids, model.input_shape[1:], centres)

    def _layer_of(self, trace: Trace) -> Tensor:
        name = self.layer or next(iter(trace.layers))
        if name not in trace.layers:
            raise NotApplicable(str(unknown_name("capsule layer", name, trace.layers)))
        if trace.layers[name].shape[-2:] == (1, 1):
            raise NotApplicable(
                f"The grid of {name!r} is 1 x 1, so it has no class activation map."
            )
        return trace.layers[name]


def fuse_dimensions(capsules: Tensor) -> Tensor:
    """Min-max each capsule type over its (Z, H, W) values, then average over Z: (B, K, H, W)."""
    return min_max(capsules, dims=(1, 3, 4)).mean(dim=1)


def weigh_by_score(model: Architecture, batch: Batch, masks: Tensor) -> Tensor:
    """The Score-CAM step: sum the masks, each weighted by the score of the image under it."""

    def masked_images(part: slice) -> Tensor:
        return batch.images[:, None] * masks[:, part, None]

    weights = batch.sweep(model, masks.shape[1], masked_images)
    return (weights[..., None, None] * masks).sum(dim=1)
