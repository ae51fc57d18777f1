"""The training images, read once to check them and then served in batches."""

import hashlib
import math

import torch
from torch import Tensor

from capsx.core import Dataset
from capsx.runtime.progress import progress_bar

#: A set up to this size is kept in memory; a larger one is read again each epoch.
CACHE_BYTES = 2**29


class TrainingImages:
    """Reads every image up front, so that a corrupt one stops training before it starts."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        shape = (len(data), *data.preprocessing.shape)
        self._cache = torch.empty(shape) if 4 * math.prod(shape) <= CACHE_BYTES else None
        digest, total, done = hashlib.sha256(), torch.zeros(shape[1], dtype=torch.float64), 0
        with progress_bar("Reading", len(data)) as update:
            for images, labels in data.batches(256):
                digest.update(images.numpy().tobytes() + labels.numpy().tobytes())
                total += images.mean(dim=(2, 3)).sum(dim=0)
                if self._cache is not None:
                    self._cache[done : done + len(images)] = images
                done += len(images)
                update(done)
        self.mean_colour = (total / len(data)).float()
        self.fingerprint = digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.data)

    def batch(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        if self._cache is None:
            return self.data.batch(indices.tolist())
        return self._cache[indices], self.data.labels[indices]
