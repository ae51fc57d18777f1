"""Caps-CAM."""

from typing import Any, Literal

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, NotApplicable, axes_from
from capsx.toolkit import ClassActivationMap, in_range, min_max, weigh_by_score


class CapsCAM(ClassActivationMap):
    """Score-CAM on the most relevant capsule dimensions ("Visual Explanations for Capsule Networks").

    A is a capsule layer's output, (Z, K, H, W), and G the gradient of the target's score for it.

    1. The relevance of dimension z is `R_z = Σ_khw A · G`.
    2. Weight the capsules by it: `A_R = A · R`.
    3. Keep the `top_z` dimensions in which A_R has the largest norm.
    4. Sum them, which leaves K masks; upsample, and min-max each.
    5. The map is the sum of the masks, each weighted by the score of the image under it.

    It also takes `layer` and `align`, as every `ClassActivationMap` does.

    Args:
        top_z: how many dimensions to keep.
        relevance: `summed` is the paper's Eq. 4; `elementwise` its Algorithm 1, where R keeps A's
            shape; `magnitude` its text, which weights by |G|.
        normalise: min-max each mask (`per-type`), or all of them together (`global`).

    Raises:
        NotApplicable: the layer is missing, is 1 × 1, or has fewer than `top_z` dimensions.
    """

    spatial_axes = ANY_AXES

    def __init__(
        self,
        top_z: int = 2,
        relevance: Literal["summed", "elementwise", "magnitude"] = "summed",
        normalise: Literal["per-type", "global"] = "per-type",
        **options: Any,
    ) -> None:
        super().__init__(**options)
        self.top_z = in_range("top_z", top_z, 1)
        self.relevance, self.normalise = relevance, normalise

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        capsules, gradient = self.capsules_and_gradient(batch)
        if self.top_z > capsules.shape[1]:
            raise NotApplicable(
                f"top_z is {self.top_z}, but this layer's capsules have only {capsules.shape[1]} "
                f"dimensions. Choose a smaller top_z, as in caps-cam:top_z={capsules.shape[1]}."
            )

        # 1. The relevance R of each dimension.
        relevance = capsules * (gradient.abs() if self.relevance == "magnitude" else gradient)
        if self.relevance != "elementwise":
            relevance = relevance.sum(dim=axes_from(2, capsules), keepdim=True)

        # 2. Weight the capsules by it.
        weighted = capsules * relevance

        # 3. Keep the dimensions with the largest norm. They are scaled first, because the squares
        # of a saturated capsule's tiny values would underflow.
        peak = weighted.abs().amax(dim=axes_from(1, weighted), keepdim=True).clamp(min=1e-38)
        norms = torch.linalg.vector_norm(weighted / peak, dim=axes_from(2, weighted), keepdim=True)
        kept = weighted.take_along_dim(norms.topk(self.top_z, dim=1).indices, dim=1)

        # 4. Sum them into one mask for each capsule type.
        masks = self.upsample(model, kept.sum(dim=1), batch.images)
        masks = min_max(masks, dims=axes_from(2 if self.normalise == "per-type" else 1, masks))

        # 5. The Score-CAM step.
        return weigh_by_score(model, batch, masks)
