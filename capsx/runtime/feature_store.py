"""What frozen networks made of images, so that a command computes each image's features once.

An entry is found by the values of the image and of the network, so none can go stale.
"""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from capsx.runtime.torch_internals import unseen_by_modes

#: The most that is kept of images as they were read: 10,000 for a ResNet-18 at 224 pixels.
FEATURE_BYTES = 2**30
#: The most that is kept of altered images, which therefore push no others out.
ALTERED_BYTES = 2**29

_Key = tuple[bytes, bytes]  # of the network, and of the image


class _Shelf:
    """Forgets the features that were used longest ago, to stay within a limit."""

    def __init__(self) -> None:
        self._features: OrderedDict[_Key, Tensor] = OrderedDict()
        self._lock = threading.Lock()
        self.bytes = 0

    def get(self, key: _Key) -> Tensor | None:
        with self._lock:
            if key in self._features:
                self._features.move_to_end(key)
            return self._features.get(key)

    def put(self, key: _Key, features: Tensor, limit: int) -> None:
        with self._lock:
            if key not in self._features:
                self._features[key] = features
                self.bytes += features.nbytes
            while self.bytes > limit:
                self.bytes -= self._features.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with self._lock:
            self._features.clear()
            self.bytes = 0


@dataclass
class _AsRead:
    images: Tensor
    total: int

    @cached_property
    def digests(self) -> set[bytes]:
        return set(_digests(self.images))


_unaltered, _altered = _Shelf(), _Shelf()
_as_read: ContextVar[_AsRead | None] = ContextVar("as_read", default=None)
_altered_recur: ContextVar[bool] = ContextVar("altered_recur", default=False)


@contextmanager
def working_on(images: Tensor, total: int) -> Iterator[None]:
    """Within this, these images count as unaltered. They are a batch of a set of `total`."""
    token = _as_read.set(_AsRead(images, total))
    try:
        yield
    finally:
        _as_read.reset(token)


@contextmanager
def altered_images_recur(recur: bool = True) -> Iterator[None]:
    """Within this, altered images' features are kept too, as for a second head on one trunk."""
    token = _altered_recur.set(recur)
    try:
        yield
    finally:
        _altered_recur.reset(token)


def forget_features() -> None:
    """Free all that is kept. Whoever times a pass over the same images again must call this."""
    _unaltered.clear()
    _altered.clear()


def remembered(
    compute: Callable[[Tensor], Tensor],
    images: Tensor,
    network_digest: Callable[[], bytes],
    must_run: bool = False,
) -> Tensor:
    """`compute(images)`, run on only those images whose features are not kept.

    Nothing is kept or looked up outside `working_on`.

    Args:
        compute: treats each image on its own, and always in the same way.
        images: a batch.
        network_digest: stands for all else that the result depends on. It is called only if needed.
        must_run: whether autograd or a watcher needs the whole pass. Its result is still kept.
    """
    as_read = _as_read.get()
    if as_read is None:
        return compute(images)
    with unseen_by_modes():
        digests = _digests(images)
        wanted = set(digests) if _altered_recur.get() else as_read.digests.intersection(digests)
        network = network_digest() if wanted else b""
    if not wanted:
        return compute(images)

    def keep(digest: bytes, features: Tensor) -> None:
        if digest not in as_read.digests:
            shelf, limit = _altered, ALTERED_BYTES
        elif as_read.total * features.nbytes <= FEATURE_BYTES:
            shelf, limit = _unaltered, FEATURE_BYTES
        else:  # each would be forgotten before its turn came again
            return
        if digest in wanted:  # a copy, since the caller may write in its own
            shelf.put((network, digest), features.detach().to("cpu", copy=True), limit)

    if must_run:
        computed = compute(images)
        with unseen_by_modes():
            for digest, features in zip(digests, computed.detach(), strict=True):
                keep(digest, features)
        return computed

    found = {
        digest: features
        for shelf in (_altered, _unaltered)
        for digest in wanted
        if (features := shelf.get((network, digest))) is not None
    }
    if new := {digest: row for row, digest in enumerate(digests) if digest not in found}:
        are_all_new = len(new) == len(digests)
        computed = compute(images if are_all_new else images[list(new.values())])
        for digest, features in zip(new, computed.cpu(), strict=True):
            keep(digest, features)
            found[digest] = features
        if are_all_new:
            return computed
    return _stacked([found[digest] for digest in digests]).to(images.device)


def _stacked(rows: list[Tensor]) -> Tensor:
    """In the layout that the rows were made in, on which the next layer's rounding depends."""
    first = torch.empty_like(rows[0])
    stacked = first.new_empty_strided((len(rows), *first.shape), (first.numel(), *first.stride()))
    for place, row in zip(stacked, rows, strict=True):
        place.copy_(row)
    return stacked


def _digests(images: Tensor) -> list[bytes]:
    kind = f"{images.dtype} {tuple(images.shape[1:])}".encode()
    rows = images.detach().cpu().contiguous().flatten(1).view(torch.uint8).numpy()
    return [kind + hashlib.sha256(row).digest() for row in rows]
