"""Grad-CAM and Grad-CAM++ for capsules."""

from torch import Tensor

from capsx.core import Architecture, Batch
from capsx.toolkit import ClassActivationMap, fuse_dimensions


class GradCAM(ClassActivationMap):
    """Fused capsule maps weighted by their mean gradient (Selvaraju et al. 2017).

    `Σ_k mean_hw(G_k) · A_k`, G being summed over Z. Example: `capsx.explain(model, x, "grad-cam")`.
    """

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        capsules, gradient = self.capsules_and_gradient(batch)
        maps = fuse_dimensions(capsules)
        weighted = self.weights(maps, gradient.sum(dim=1)) * maps
        return self.upsample(model, weighted.sum(dim=1, keepdim=True))[:, 0]

    def weights(self, maps: Tensor, gradient: Tensor) -> Tensor:
        return gradient.mean(dim=(2, 3), keepdim=True)


class GradCAMPlusPlus(GradCAM):
    """Fused capsule maps weighted by their positive gradients (Chattopadhyay et al. 2018).

    `w_k = Σ_hw α · ReLU(G)`, with `α = G² / (2 G² + G³ Σ_hw A_k)`.
    """

    def weights(self, maps: Tensor, gradient: Tensor) -> Tensor:
        # G² cancels wherever it counts, so no ε is needed that could swamp tiny gradients.
        positive = gradient.relu()
        alpha = 1 / (2 + positive * maps.sum(dim=(2, 3), keepdim=True))
        return (alpha * positive).sum(dim=(2, 3), keepdim=True)
