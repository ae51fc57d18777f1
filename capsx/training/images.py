"""The training images, read once to check them and then served in batches, in a seeded order."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from capsx.core import Dataset
from capsx.data.splits.seen import signatures_of
from capsx.data.splits.sketches import reading_size
from capsx.runtime.progress import progress_bar

#: A set up to this size is kept in memory; a larger one is read again each epoch.
CACHE_BYTES = 2**29
_LEAST_DEVIATION, _LEAST_SHARE_OF_LEVEL = 1e-3, 1e-6
#: Classes are uneven when the largest has more than this many times the images of the smallest.
UNEVEN_RATIO = 1.5


class TrainingBatch(NamedTuple):
    """Some training images, on the CPU."""

    indices: Tensor
    images: Tensor
    labels: Tensor


class TrainingImages:
    """Reads every image up front, so that a corrupt one stops training before it starts."""

    def __init__(self, data: Dataset) -> None:
        self.data = data
        shape = (len(data), *data.preprocessing.shape)
        self._cache = torch.empty(shape) if 4 * math.prod(shape) <= CACHE_BYTES else None
        digest, total, done = hashlib.sha256(), torch.zeros(shape[1], dtype=torch.float64), 0
        all_labels, signatures, squares = [], [], torch.zeros_like(total)
        # Signals and volumes come in any unit, and may vary little around a large level.
        axes, are_images = tuple(range(2, len(shape))), data.preprocessing.num_axes == 2
        with progress_bar("Reading", len(data)) as update:
            for images, labels in data.batches(reading_size(shape[1:])):
                images, labels = images.detach().cpu(), labels.cpu()
                all_labels.append(labels)
                signatures.append(signatures_of(images))
                digest.update(images.contiguous().numpy().data)
                digest.update(labels.numpy().tobytes())
                values = images if are_images else images.double()
                total += values.mean(dim=axes).sum(dim=0)
                squares += values.square().mean(dim=axes).double().sum(dim=0)
                if self._cache is not None:
                    self._cache[done : done + len(images)] = images
                done += len(images)
                update(done)
        self.labels, self.signatures = torch.cat(all_labels), torch.cat(signatures)
        self.mean_colour = (total / len(data)).float()
        variance = squares / len(data) - (total / len(data)).square()
        least = _LEAST_DEVIATION if are_images else _LEAST_SHARE_OF_LEVEL * self.mean_colour.abs()
        #: (C,). A channel that hardly varies is left at its scale, and not magnified into noise.
        self.std = torch.where(variance > least**2, variance, 1.0).sqrt().float()
        self.fingerprint = digest.hexdigest()[:16]

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, indices: list[int]) -> Tensor:
        return self._batch(torch.tensor(indices)).images

    @contextmanager
    def batches(self, order: Sequence[Tensor]) -> Iterator[Iterator[TrainingBatch]]:
        """A batch for each tensor of indices. Where it is safe, the next is read meanwhile."""
        if self._cache is not None or not self.data.thread_safe:
            yield map(self._batch, order)
            return
        with ThreadPoolExecutor(1, "capsx-prefetch") as reader:
            yield self._one_ahead(order, reader)

    def _one_ahead(
        self, order: Sequence[Tensor], reader: ThreadPoolExecutor
    ) -> Iterator[TrainingBatch]:
        current = reader.submit(self._batch, order[0])
        for indices in order[1:]:
            following = reader.submit(self._batch, indices)
            yield current.result()
            current = following
        yield current.result()

    def _batch(self, indices: Tensor) -> TrainingBatch:
        if self._cache is not None:
            images = torch.from_numpy(self._cache.numpy()[indices.numpy()])  # quicker than torch
            return TrainingBatch(indices, images, self.labels[indices])
        images, labels = self.data.batch(indices.tolist())
        return TrainingBatch(indices, images.detach().cpu(), labels.cpu())


def is_uneven(present: Tensor) -> bool:
    """From (N, J) flags. Classes with no images do not count, and nor does a difference of one."""
    counts = [count for count in present.sum(dim=0).tolist() if count] or [0]
    return max(counts) > max(UNEVEN_RATIO * min(counts), min(counts) + 1)


def balanced_order(present: Tensor, seed: int) -> Tensor:
    """N indices, with the classes of (N, J) flags taking turns, so every batch is balanced too.

    No image comes again in a class's turn until all the others of that class have come. An image
    with no class comes once, at a random place.
    """
    generator = torch.Generator().manual_seed(seed)
    classes, has_class = present.any(dim=0).nonzero()[:, 0], present.any(dim=1)
    count = int(has_class.sum())
    turns = math.ceil(count / len(classes))
    columns = []
    for label in classes[torch.randperm(len(classes), generator=generator)]:
        members = present[:, label].nonzero()[:, 0]
        rounds = math.ceil(turns / len(members))
        shuffles = [torch.randperm(len(members), generator=generator) for _ in range(rounds)]
        columns.append(members[torch.cat(shuffles)[:turns]])
    order = torch.randperm(len(present), generator=generator)
    order[has_class[order]] = torch.stack(columns, dim=1).flatten()[:count]
    return order
