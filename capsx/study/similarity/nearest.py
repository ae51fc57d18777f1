"""The running search for the nearest class capsules."""

import hashlib

import torch
from torch import Tensor


def digests_of(images: Tensor) -> Tensor:
    """(B,) int64, which are equal for images with exactly the same pixels."""
    digests = (hashlib.sha256(image.numpy().tobytes()).digest() for image in images.detach().cpu())
    return torch.tensor([int.from_bytes(digest[:8], signed=True) for digest in digests])


class NearestCapsules:
    """Takes a data set's capsules a batch at a time, in order, and keeps each query's nearest.

    A model rounds differently in batches of other sizes. So images with the same pixels are
    measured once, which makes them tie, and puts them at exactly 0 from such a query.
    """

    def __init__(self, poses: Tensor, targets: Tensor, digests: Tensor, count: int) -> None:
        """The queries' (N, D) poses, their (N,) classes and their (N,) digests."""
        self._poses, self._targets, self._digests, self._count = poses, targets, digests, count
        self._distances = torch.empty(len(poses), 0)
        self._indices = torch.empty(len(poses), 0, dtype=torch.long)
        #: For each digest, the indices of the images that have it.
        self._copies: dict[int, list[int]] = {}

    def add(self, capsules: Tensor, indices: Tensor, digests: Tensor) -> None:
        """The (B, J, D) capsules of more images, with their (B,) indices and digests."""
        new = []
        for row, (index, digest) in enumerate(zip(indices.tolist(), digests.tolist(), strict=True)):
            if digest not in self._copies:
                new.append(row)
            self._copies.setdefault(digest, []).append(index)
        distances = (capsules[new][:, self._targets] - self._poses).norm(dim=2).T
        distances[self._digests[:, None] == digests[new]] = 0
        candidates = torch.cat([self._indices, indices[new].expand_as(distances)], dim=1)
        distances, order = torch.cat([self._distances, distances], dim=1).sort(dim=1, stable=True)
        self._distances = distances[:, : self._count]
        self._indices = candidates.gather(1, order[:, : self._count])

    def found(self) -> tuple[Tensor, Tensor]:
        """(N, count) indices and distances, nearest first. A tie goes to the lower index."""
        copies_of = {copies[0]: copies[: self._count] for copies in self._copies.values()}
        indices = torch.empty(len(self._poses), self._count, dtype=torch.long)
        distances = torch.empty(len(self._poses), self._count)
        for row in range(len(self._poses)):
            kept = zip(self._distances[row].tolist(), self._indices[row].tolist(), strict=True)
            pairs = [(distance, index) for distance, first in kept for index in copies_of[first]]
            nearest = zip(*sorted(pairs)[: self._count], strict=True)
            distances[row], indices[row] = map(torch.tensor, nearest)
        return indices, distances
