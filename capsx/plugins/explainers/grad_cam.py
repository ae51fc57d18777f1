"""Grad-CAM and Grad-CAM++ for capsules."""

from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, axes_from
from capsx.toolkit import ClassActivationMap, fuse_dimensions


class GradCAM(ClassActivationMap):
    """Fused capsule maps weighted by their mean gradient (Selvaraju et al. 2017).

    The map is `Σ_k w_k · A_k`, upsampled, with `w_k = mean_hw(G_k)`. A_k is capsule type k with its
    dimensions fused, and G_k the gradient of the target's score for that type, summed over them.
    It takes `layer` and `align`, as every `ClassActivationMap` does.

    Paper: <https://arxiv.org/abs/1610.02391>

    Raises:
        NotApplicable: the model has no such capsule layer, or its grid is 1 × 1.
    """

    spatial_axes = ANY_AXES

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        capsules, gradient = self.capsules_and_gradient(batch)
        maps = fuse_dimensions(capsules)
        weighted = self.weights(maps, gradient.sum(dim=1)) * maps
        return self.upsample(model, weighted.sum(dim=1, keepdim=True), batch.images)[:, 0]

    def weights(self, maps: Tensor, gradient: Tensor) -> Tensor:
        return gradient.mean(dim=axes_from(2, maps), keepdim=True)


class GradCAMPlusPlus(GradCAM):
    """Fused capsule maps weighted by their positive gradients (Chattopadhyay et al. 2018).

    As `grad-cam`, with `w_k = Σ_hw α · ReLU(G_k)` and `α = G_k² / (2 G_k² + G_k³ Σ_hw A_k)`.

    Paper: <https://arxiv.org/abs/1710.11063>
    """

    def weights(self, maps: Tensor, gradient: Tensor) -> Tensor:
        # G² cancels wherever it counts, so no ε is needed that could swamp tiny gradients.
        positive = gradient.relu()
        alpha = 1 / (2 + positive * maps.sum(dim=axes_from(2, maps), keepdim=True))
        return (alpha * positive).sum(dim=axes_from(2, maps), keepdim=True)
