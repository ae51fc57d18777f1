"""Random numbers for methods that take their samples a few at a time."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from capsx.core import Batch


class Samples:
    """Each image's random samples, in order, and the same on every device and at any batch size.

    Noise from the CPU would make the host wait at every pass, or else fill memory if it were sent at
    once, and torch's generators differ between devices. So only a key for each sample is sent, and
    the device hashes it with each number's position.
    """

    def __init__(self, batch: Batch, count: int) -> None:
        keys = [torch.randint(2**32, (count,), generator=each) for each in batch.generators]
        self._keys = torch.stack(keys).to(batch.images.device)
        #: How many samples of each image keep a pass within the batch size.
        self.per_pass = max(1, batch.batch_size // len(batch.images))

    def uniform(self, count: int, shape: Sequence[int]) -> Tensor:
        """The next `count` samples, (B, count, *shape), strictly between 0 and 1."""
        keys, self._keys = self._keys[:, :count], self._keys[:, count:]
        positions = torch.arange(math.prod(shape), device=keys.device)
        bits = _hashed(keys[:, :, None] ^ _hashed(positions))
        return (((bits >> 9).float() + 0.5) / 2**23).unflatten(2, tuple(shape))

    def normal(self, count: int, shape: Sequence[int]) -> Tensor:
        """The next `count` samples, (B, count, *shape), of the standard normal distribution."""
        return math.sqrt(2) * torch.erfinv(2 * self.uniform(count, shape) - 1)


def _hashed(values: Tensor) -> Tensor:
    """A 32-bit mixer from <https://github.com/skeeto/hash-prospector>. It never overflows int64."""
    values = ((values ^ (values >> 16)) * 0x21F0AAAD) & 0xFFFFFFFF
    values = ((values ^ (values >> 15)) * 0x735A2D97) & 0xFFFFFFFF
    return values ^ (values >> 15)
