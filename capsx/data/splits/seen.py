"""Which images a model has seen: the record that training makes, and its match with any images.

An image's signature is a few fixed random projections of its thumbnail, which hardly move when
the image is rounded, compressed or resized. Stored checkpoints depend on how they are made.
The signature of a signal or a volume is its sketch.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capsx.core.architecture import Architecture, SeenImages
from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.file_values import even_sample
from capsx.data.splits.groups import group_name
from capsx.data.splits.sampling import strata, stratified_order, subset
from capsx.data.splits.sketches import (
    CROWD,
    DIFFERENT,
    PROJECTIONS,
    REACH,
    SAME,
    are_near,
    reading_size,
    sketches,
)
from capsx.data.splits.splitter import grouped
from capsx.data.views import View, underlying
from capsx.drawing.words import counted
from capsx.runtime.progress import tracked_batches
from capsx.runtime.seeding import seeded_with_numpy

_SIDE = 12
#: Resizing rounds differently on other machines, so a fold's signatures have a tolerance too.
FOLD_TOLERANCE = 1e-3
#: The seed must not be the one under which a user's random crops were first drawn.
_READ_AGAIN, _UNUSUAL_SEED = 16, 918_273_645
NAMESAKES = (
    "If this is another study, whose groups merely have the same names, open it with "
    "group_prefix=NAME, or give its groups other names."
)


@dataclass(frozen=True)
class UnseenPart:
    """The images on which a model is scored."""

    data: Dataset
    kept: np.ndarray  #: their indices in the data that was given
    #: How many of the given images the model has seen; None if it cannot tell.
    seen: int | None
    note: str | None  #: the sentence for reports


def cannot_tell(name: str) -> str:
    return f"capsx cannot tell whether {name} has seen these images."


def unseen_part(model: Architecture, data: Dataset, include_seen: bool = False) -> UnseenPart:
    """Set apart what the model has seen, or refuse if that is all. `data` must suit the model."""
    recogniser = _recogniser_for(model, data)
    if recogniser is None:
        return without_seen(data, None, model.name, include_seen)
    known = recogniser.knows_images(data)
    flags = recogniser.settled(known, data.groups, data)
    by_name = 0
    if flags is not None and data.groups is not None:
        by_name = int((flags & ~with_ties(known, data)).sum())
    part = without_seen(data, flags, model.name, include_seen, by_name)
    if part.seen and (model.seen_images is None or not model.seen_images.is_complete):
        doubt = "Its record of its training is partial, so capsx cannot tell of the other images."
        return replace(part, note=f"{part.note} {doubt}")
    return part


def without_seen(
    data: Dataset, flags: np.ndarray | None, name: str, include_seen: bool, by_name: int = 0
) -> UnseenPart:
    """`unseen_part`, for images whose `flags` are known.

    `name` is the model's, and `by_name` counts the images that only their group's name marks.
    """
    every = np.arange(len(data))
    if flags is None:
        reason = "It has no full record of its training, and seen images would flatter it."
        return UnseenPart(data, every, None, f"{cannot_tell(name)} {reason}")
    seen = int(flags.sum())
    if not seen:
        return UnseenPart(data, every, 0, None)
    share = "these very images" if flags.all() else f"{seen:,} of these {len(data):,} images"
    found = f"{name} was trained on {share}, or on their copies or groups."
    if by_name:
        found += f" For {counted(by_name, 'image')}, only a group's name says so. {NAMESAKES}"
    if include_seen:
        note = f"{found} Seen images are included, as asked, so the figures flatter it."
        return UnseenPart(data, every, seen, note)
    if flags.all():
        raise CapsxError(
            f"{found} So {data.name} has no unseen image to score. Give images that were held "
            "out, or train with folds= and give all the folds. To score seen images, which "
            "flatters the model, give include_seen=True."
        )
    kept = every[~flags]
    note = (
        f"{found} The seen images are set apart, which leaves {counted(len(kept), 'unseen image')}."
    )
    return UnseenPart(View(data, torch.from_numpy(kept)), kept, seen, note)


def seen_flags(
    model: Architecture, images: Dataset | Tensor, groups: Sequence[str] | None = None
) -> np.ndarray | None:
    """(N,) bool, the images that the model has seen; None if it cannot tell.

    `images` is a data set that suits the model, or a (B, C, H, W) tensor of its inputs. In a data
    set, an image is seen too if a group or a picture ties it to a seen one.
    """
    recogniser = _recogniser_for(model, images)
    if recogniser is None:
        return None
    flags = recogniser.knows_images(images)
    if isinstance(images, Dataset):
        return recogniser.settled(flags, images.groups if groups is None else groups, images)
    return recogniser.settled(flags, groups)


def _recogniser_for(model: Architecture, images: Dataset | Tensor) -> "Recogniser | None":
    record = model.seen_images
    if record is None and isinstance(images, Dataset):
        record = _proved_record(model.history, images)
    return None if record is None else Recogniser(record)


def with_ties(flags: np.ndarray, data: Dataset) -> np.ndarray:
    """The flagged images, and those that a group or a picture ties to them."""
    if flags.all() or not flags.any():
        return flags
    group_ids = grouped(data).group_ids
    return np.isin(group_ids, group_ids[flags])


class Recogniser:
    """Matches images with a record, a batch at a time."""

    def __init__(self, record: SeenImages) -> None:
        self._record = record

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree  # slow to import

        return KDTree(self._record.signatures.double().numpy())

    def knows_images(self, images: Dataset | Tensor) -> np.ndarray:
        """(N,) bool, whether each image is in the record, if it is mirrored or turned at will."""
        return np.concatenate([self._knows_batch(batch) for batch in _batches(images)])

    def _knows_batch(self, images: Tensor) -> np.ndarray:
        if images.ndim != 4:
            return self._are_copies(_signatures(images))
        thumbnails, flags = _thumbnails(images), np.zeros(len(images), dtype=bool)
        for side in (thumbnails, thumbnails.flip(2)):
            for turns in range(4):
                rows = np.flatnonzero(~flags)
                flags[rows] = self._are_copies(_projected(side[rows].rot90(turns, (1, 2))))
        return flags

    def _are_copies(self, signatures: Tensor) -> np.ndarray:
        points, crowd = signatures.double().numpy(), max(2, min(CROWD, self._tree.n))
        nearest = self._tree.query(points, distance_upper_bound=DIFFERENT)[0]
        of_crowd, unsure = np.full(len(points), np.inf), (nearest > SAME) & np.isfinite(nearest)
        others = self._tree.query(points[unsure], [crowd], distance_upper_bound=REACH)
        of_crowd[unsure] = others[0][:, 0]
        return are_near(nearest, of_crowd)

    def settled(
        self, flags: np.ndarray, groups: Sequence[str] | None, data: Dataset | None = None
    ) -> np.ndarray | None:
        """The known images, those of known groups, and those that `data` ties to either.

        None if there are none and the record has gaps, so that it cannot tell.
        """
        record = self._record
        if groups is not None:
            is_named = np.array([bool(group_name(group)) for group in groups], dtype=bool)
            for salt in (record.salt, *record.other_salts):
                is_known = np.isin(_group_digests(groups, salt), record.groups.numpy())
                flags = flags | (is_named & is_known)
        if data is not None:
            flags = with_ties(flags, data)
        return flags if record.is_complete or flags.any() else None


def signatures_of(images: Dataset | Tensor) -> Tensor:
    """(N, PROJECTIONS) float16, from a data set or (N, C, *S) inputs."""
    return torch.cat([_signatures(batch) for batch in _batches(images)])


def with_images(
    record: SeenImages | None, data: Dataset, signatures: Tensor | None = None
) -> SeenImages:
    """The record with `data` added. Give the images' `signatures` if they are at hand."""
    if signatures is None:
        signatures = signatures_of(data)
    if record is None:
        # A salt that comes from the images differs between studies, and keeps training repeatable.
        salt = hashlib.sha256(signatures.numpy().tobytes()).hexdigest()[:32]
        record = SeenImages(signatures[:0], torch.empty(0, dtype=torch.int64), salt)
    digests = _group_digests(() if data.groups is None else data.groups, record.salt)
    groups = torch.from_numpy(np.union1d(record.groups.numpy(), digests))
    return with_signatures(replace(record, groups=groups), signatures)


def with_signatures(record: SeenImages, signatures: Tensor) -> SeenImages:
    """The record with more images, and no more groups."""
    # Sorting drops repeats, and the order of the images, which might reveal their classes.
    rows = np.unique(torch.cat([record.signatures, signatures]).float().numpy(), axis=0)
    return replace(record, signatures=torch.from_numpy(rows).half())


def united_records(records: Sequence[SeenImages | None]) -> SeenImages | None:
    """All that any of several models has seen."""
    known = [record for record in records if record is not None]
    if not known:
        return None
    united = replace(
        known[0],
        groups=torch.cat([record.groups for record in known]),
        is_complete=all(record is not None and record.is_complete for record in records),
        other_salts=tuple(record.salt for record in known[1:]),
    )
    return with_signatures(united, torch.cat([record.signatures for record in known]))


def rescaled_record(record: SeenImages, offset: float, factor: float) -> SeenImages:
    """The record of `offset + factor · image` for each image. Signatures are linear in pixels."""
    white = _projected(torch.ones(1, _SIDE, _SIDE)).float()
    return replace(record, signatures=(offset * white + factor * record.signatures.float()).half())


def is_known_again(record: SeenImages, data: Dataset) -> bool:
    """Whether recorded images are recognised when they are read anew, unlike random crops."""
    if data.thread_safe:  # so it draws no random numbers
        return True
    sample = View(data, torch.tensor(even_sample(range(len(data)), _READ_AGAIN)))
    with seeded_with_numpy(_UNUSUAL_SEED, torch.device("cpu")):
        return bool(Recogniser(record).knows_images(sample).all())


def fingerprint(data: Dataset) -> str:
    """A digest of exactly these pixels and labels, in this order."""
    digest = hashlib.sha256()
    for images, labels in tracked_batches(data, reading_size(data.preprocessing.shape), "Hashing"):
        digest.update(images.detach().cpu().numpy().tobytes() + labels.cpu().numpy().tobytes())
    return digest.hexdigest()[:16]


def fold_signatures(data: Dataset | Tensor) -> np.ndarray:
    """(N,), each image projected on one fixed direction, by which a fold knows what it held out."""
    shape = data.shape[1:] if isinstance(data, Tensor) else data.preprocessing.shape
    if len(shape) != 3:  # the tolerance must mean the same in any unit
        return np.concatenate([sketches(batch).sum(dim=1).numpy() for batch in _batches(data)])
    size = int(np.prod(shape))
    direction = np.random.RandomState(0).standard_normal(size) / np.sqrt(size)  # a frozen stream
    if isinstance(data, Tensor):
        return data.flatten(1).numpy() @ direction
    batches = tracked_batches(View(data), 64, "Recognising")
    return np.concatenate([images.flatten(1).numpy() @ direction for images, _ in batches])


def differs_from_fold(fold: Mapping[str, Any], data: Dataset) -> np.ndarray:
    """For each image that a fold held out, whether `data` has other pixels at its index."""
    found = fold_signatures(View(data, torch.tensor(fold["held_out"])))
    return np.abs(found - fold["signatures"]) > FOLD_TOLERANCE


def _batches(images: Dataset | Tensor) -> Iterable[Tensor]:
    if isinstance(images, Dataset):
        size = reading_size(images.preprocessing.shape)
        return (batch for batch, _ in tracked_batches(images, size, "Recognising"))
    return images.split(reading_size(images.shape[1:]))


def _signatures(images: Tensor) -> Tensor:
    return _projected(_thumbnails(images)) if images.ndim == 4 else sketches(images).half()


def _thumbnails(images: Tensor) -> Tensor:
    """(B, _SIDE, _SIDE), grey."""
    grey = images.detach().cpu().float().mean(1, keepdim=True)
    return F.interpolate(grey, (_SIDE, _SIDE), mode="bilinear", antialias=True)[:, 0]


def _projected(thumbnails: Tensor) -> Tensor:
    frozen_stream = np.random.RandomState(0)
    directions = frozen_stream.standard_normal((_SIDE**2, PROJECTIONS))
    directions /= _SIDE * np.sqrt(PROJECTIONS)
    return (thumbnails.flatten(1).double() @ torch.from_numpy(directions)).half()


def _group_digests(groups: Iterable[str], salt: str) -> np.ndarray:
    texts = (f"{salt}{group_name(group)}".encode(errors="surrogatepass") for group in groups)
    return np.frombuffer(b"".join(hashlib.sha256(text).digest()[:8] for text in texts), "<i8")


def _proved_record(history: Mapping[str, Any], data: Dataset) -> SeenImages | None:
    """What a checkpoint of format 1 or 2 proves that it has seen of `data` or of its whole split."""
    if not history:
        return None
    whole = View(underlying(data), None, data.preprocessing)
    pools = [data] if len(data) == len(whole) else [data, whole]
    if isinstance(fold := history.get("fold"), dict):
        pools.insert(0, subset(whole, fold.get("limit"), seed=0))
    for pool in pools:
        with suppress(CapsxError):  # an unreadable image that is not among those scored
            if proved := list(_proved_indices(history, pool)):
                return replace(with_images(None, View(pool, torch.cat(proved))), is_complete=False)
    return None


def _proved_indices(history: Mapping[str, Any], pool: Dataset) -> Iterator[Tensor]:
    fold, settings = history.get("fold"), history.get("settings", {})
    if isinstance(fold, dict) and (held_out := fold.get("held_out")):
        others = torch.from_numpy(np.setdiff1d(np.arange(len(pool)), held_out))
        if len(others) and max(held_out) < len(pool) and not differs_from_fold(fold, pool).any():
            yield others
        return
    count = settings.get("images")
    if not count or count > len(pool) or not pool.labelled:
        return
    # Both `limit=` and a held-out share keep the start of this order.
    order = stratified_order(strata(pool), seed=0)
    training, rest = order[:count].sort().values, order[count:].sort().values
    if fingerprint(View(pool, training)) == settings.get("data_fingerprint"):
        yield training
        chosen_on = history.get("validation_fingerprint")
        if chosen_on and fingerprint(View(pool, rest)) == chosen_on:
            yield rest
