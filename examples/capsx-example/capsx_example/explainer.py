"""An explainer."""

from torch import Tensor

from capsx.core import Architecture, Batch, Explainer
from capsx.toolkit import upsample


class CapsuleLength(Explainer):
    """Where the primary capsules are long, whatever the class."""

    requires = {"capsule-layers"}

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        primary = next(iter(model.trace(batch.images).layers.values()))  # (B, Z, K, H, W)
        lengths = primary.norm(dim=1).mean(dim=1, keepdim=True)
        return upsample(lengths, batch.images.shape[2:])[:, 0]
