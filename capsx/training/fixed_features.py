"""What a model's frozen part makes of each image, computed once for all epochs, folds and seeds."""

import hashlib
import logging
from collections import OrderedDict
from collections.abc import Iterable

import torch
from torch import Tensor

from capsx.api.passes import Rows, stream
from capsx.core import Architecture, Dataset, ImageBatch
from capsx.runtime.modes import evaluating

#: The most that one training keeps, and the most that the process remembers for the next one.
FEATURE_BYTES = 2**30
BATCH_SIZE = 32

_Key = tuple[bytes, bytes]  # of the frozen part, and of the image


class _RecentFeatures:
    """Forgets the features that were used longest ago, to stay within `FEATURE_BYTES`."""

    def __init__(self) -> None:
        self._features: OrderedDict[_Key, Tensor] = OrderedDict()
        self.bytes = 0

    def take(self, key: _Key) -> Tensor | None:
        features = self._features.pop(key, None)
        if features is not None:
            self.bytes -= features.nbytes
        return features

    def put(self, key: _Key, features: Tensor) -> None:
        self.take(key)
        self._features[key] = features
        self.bytes += features.nbytes
        while self.bytes > FEATURE_BYTES:
            self.take(next(iter(self._features)))


_recent = _RecentFeatures()


class FrozenPart:
    """Gives `model.fixed_features` of images, and computes only those not seen before."""

    def __init__(self, model: Architecture, of_noise: Tensor) -> None:
        self._model = model
        frozen = [parameter for parameter in model.parameters() if not parameter.requires_grad]
        # The features of a fixed image stand for all else that counts, such as normalisation.
        self._key = _digest([of_noise, *frozen])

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
        keys = [(self._key, _digest([image])) for image in batch.images.cpu()]
        found = {key: known for key in keys if (known := _recent.take(key)) is not None}
        if new := {key: row for row, key in enumerate(keys) if key not in found}:
            computed = model.fixed_features(batch.images[list(new.values())])
            assert computed is not None
            # A copy of each row, so that forgetting it frees its memory.
            rows = [row.clone() for row in computed.cpu().contiguous()]
            found.update(zip(new, rows, strict=True))
        for key, features in found.items():
            _recent.put(key, features)
        return [found[key] for key in keys]


def frozen_part(model: Architecture, count: int) -> FrozenPart | None:
    """None if the model has no frozen part, or the features of `count` images are too large."""
    if type(model).fixed_features is Architecture.fixed_features:
        return None
    noise = torch.rand(1, *model.input_shape, generator=torch.Generator().manual_seed(0))
    with evaluating(model) as ready, torch.no_grad():
        of_noise = ready.fixed_features(noise.to(ready.device))
    if of_noise is None:
        return None
    if count * of_noise.nbytes > FEATURE_BYTES:
        logging.getLogger("capsx").warning(
            f"The frozen features of {count:,} images need {count * of_noise.nbytes / 2**30:.1f} "
            f"GB, and the limit is {FEATURE_BYTES / 2**30:g} GB, so each epoch computes them again."
        )
        return None
    return FrozenPart(model, of_noise)


def _digest(tensors: Iterable[Tensor]) -> bytes:
    digest = hashlib.sha256()
    for tensor in tensors:
        digest.update(str(tensor.shape).encode())
        digest.update(tensor.detach().cpu().float().contiguous().numpy().data)
    return digest.digest()
