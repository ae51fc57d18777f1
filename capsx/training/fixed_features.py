"""What a model's frozen part makes of each image, computed once for all epochs, folds and seeds."""

import logging

import torch
from torch import Tensor

from capsx.api.passes import Rows, stream
from capsx.core import Architecture, Dataset, ImageBatch
from capsx.runtime import feature_store
from capsx.runtime.modes import evaluating
from capsx.runtime.module_digest import module_digest
from capsx.toolkit.trunks import Trunk

#: The most that one training keeps, beside what the store keeps for the next one.
FEATURE_BYTES = 2**30
BATCH_SIZE = 32


class FrozenPart:
    """Gives `model.fixed_features` of images, and computes only those not seen before."""

    def __init__(self, model: Architecture, of_noise: Tensor) -> None:
        self._model, self._digest = model, None
        has_trunk = any(isinstance(part, Trunk) for part in model.modules())
        if not has_trunk or model.device.type != "cpu":  # else the trunk asks the store itself
            frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
            # The features of a fixed image stand for all else that counts, such as normalisation.
            self._digest = module_digest({}, of_noise, *frozen)

    def features(self, images: Dataset | Rows) -> list[Tensor]:
        """A tensor on the CPU for each image."""
        found: list[Tensor] = []
        title = "Computing features"
        stream(
            self._model,
            images,
            self._of_batch,
            collect=found.extend,
            title=title,
            batch_size=BATCH_SIZE,
        )
        return found

    def _of_batch(self, model: Architecture, batch: ImageBatch) -> list[Tensor]:
        def compute(images: Tensor) -> Tensor:
            features = model.fixed_features(images)
            assert features is not None
            return features

        if digest := self._digest:
            features = feature_store.remembered(compute, batch.images, lambda: digest)
        else:
            features = compute(batch.images)
        return list(features.cpu().contiguous())


def frozen_part(model: Architecture, count: int) -> FrozenPart | None:
    """None if the model has no frozen part, or the features of `count` images are too large."""
    if type(model).fixed_features is Architecture.fixed_features:
        return None
    noise = torch.rand(1, *model.input_shape, generator=torch.Generator().manual_seed(0))
    with evaluating(model) as ready, torch.no_grad():
        of_noise = ready.fixed_features(noise.to(ready.device))
    if of_noise is None:
        return None
    needed, limit = count * of_noise.nbytes, FEATURE_BYTES
    if needed > limit:
        logging.getLogger("capsx").warning(
            f"The frozen features of {count:,} images need {needed / 2**30:.1f} GB, and the limit "
            f"is {limit / 2**30:g} GB, so each epoch computes them again."
        )
        return None
    return FrozenPart(model, of_noise)
