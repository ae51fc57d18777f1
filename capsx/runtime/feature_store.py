"""What frozen networks made of images, so that a command computes each image's features once.

An entry is found by the values of the image and of the network, so none can go stale.
"""

import hashlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, cached_property

import torch
from torch import Tensor

from capsx.runtime.context_variables import setting
from capsx.runtime.shelf import Shelf
from capsx.runtime.torch_internals import unseen_by_modes

_Key = tuple[bytes, bytes]  # of the network, and of the image

#: Of images as they were read: 10,000 for a ResNet-18 at 224 pixels.
_unaltered: Shelf[Tensor] = Shelf(2**30)
#: Of altered images, which therefore push no others out.
_altered: Shelf[Tensor] = Shelf(2**29)


@dataclass
class _AsRead:
    images: Tensor
    total: int

    @cached_property
    def digests(self) -> set[bytes]:
        return set(_digests(self.images))


_as_read: ContextVar[_AsRead | None] = ContextVar("as_read", default=None)
_altered_recur: ContextVar[bool] = ContextVar("altered_recur", default=False)
_afresh: ContextVar[bool] = ContextVar("afresh", default=False)


def working_on(images: Tensor, total: int) -> AbstractContextManager[None]:
    """Within this, these images count as unaltered. They are a batch of a set of `total`."""
    return setting(_as_read, _AsRead(images, total))


def altered_images_recur(recur: bool = True) -> AbstractContextManager[None]:
    """Within this, altered images' features are kept too, as for a second head on one trunk."""
    return setting(_altered_recur, recur)


def computing_afresh(afresh: bool = True) -> AbstractContextManager[None]:
    """Within this, nothing that is kept is used, so that a timed method pays for all its passes."""
    return setting(_afresh, afresh)


def forget_features() -> None:
    """Free all that is kept."""
    _unaltered.clear()
    _altered.clear()


def remembered(
    compute: Callable[[Tensor], Tensor],
    images: Tensor,
    network_digest: Callable[[], bytes],
) -> Tensor:
    """`compute(images)`, run on only those images whose features are not kept.

    Nothing is kept or looked up outside `working_on`.

    Args:
        compute: treats each image on its own, and always in the same way.
        images: a batch.
        network_digest: stands for all else that the result depends on. It is called only if needed.
    """
    as_read = _as_read.get()
    if as_read is None or not len(images):
        return compute(images)
    digests, network = _digests(images), cache(network_digest)
    found: dict[bytes, Tensor] = {}

    def take(rows: dict[bytes, int], shelf: Shelf[Tensor] | None) -> None:
        if shelf and not _afresh.get():
            kept = ((digest, shelf.get((network(), digest))) for digest in rows)
            found.update((digest, features) for digest, features in kept if features is not None)
        if new := {digest: row for digest, row in rows.items() if digest not in found}:
            computed = compute(images if len(new) == len(images) else images[list(new.values())])
            for digest, features in zip(new, computed.cpu(), strict=True):
                found[digest] = features
                if shelf:
                    _keep(shelf, (network(), digest), features, as_read)

    unaltered = {digest: row for row, digest in enumerate(digests) if digest in as_read.digests}
    altered = {digest: row for row, digest in enumerate(digests) if digest not in unaltered}
    take(unaltered, _unaltered)
    take(altered, _altered if _altered_recur.get() else None)
    return _stacked([found[digest] for digest in digests]).to(images.device)


def remember(images: Tensor, features: Tensor, network_digest: Callable[[], bytes]) -> None:
    """Keep the unaltered images' features from a pass that had to run in full, as for gradients."""
    if (as_read := _as_read.get()) is None:
        return
    network = cache(network_digest)
    with unseen_by_modes():
        for digest, row in zip(_digests(images), features.detach(), strict=True):
            if digest in as_read.digests:
                _keep(_unaltered, (network(), digest), row, as_read)


def _keep(shelf: Shelf[Tensor], key: _Key, features: Tensor, as_read: _AsRead) -> None:
    # Of a set that does not fit, each image would be forgotten before its turn came again.
    if shelf is _altered or shelf.has_room_for(as_read.total, features.nbytes):
        shelf.put(key, features.clone(), features.nbytes)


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
