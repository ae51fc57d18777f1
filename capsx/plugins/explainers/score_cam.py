"""Score-CAM for capsules."""

from typing import Any

from einops import rearrange
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, axes_from
from capsx.toolkit import ClassActivationMap, fuse_dimensions, min_max, weigh_by_score


class ScoreCAM(ClassActivationMap):
    """Masks weighted by the score of the image under them (Wang et al. 2020), on fused capsules.

    The map is `Σ_k y(image · M_k) · M_k`, where y is the target's score and the mask M_k is capsule
    type k, with its dimensions fused, at the image's size.
    It also takes `layer` and `align`, as every `ClassActivationMap` does.

    Paper: <https://arxiv.org/abs/1910.01279>

    Args:
        fuse: make one mask per capsule type. If false, make one of each of the Z · K channels, as
            for a CNN.

    Raises:
        NotApplicable: the model has no such capsule layer, or its grid is 1 × 1.
    """

    spatial_axes = ANY_AXES

    def __init__(self, fuse: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self.fuse = fuse
        self.costly = self.costly or not fuse

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        capsules = self.capsules(batch)
        if self.fuse:
            masks = self.upsample(model, fuse_dimensions(capsules), batch.images)
        else:
            channels = rearrange(capsules, "b z k ... -> b (z k) ...")
            masks = min_max(self.upsample(model, channels, batch.images), axes_from(2, channels))
        return weigh_by_score(model, batch, masks)
