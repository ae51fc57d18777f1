"""Small grey copies of images, and how alike two of them are once they are aligned."""

import hashlib
import os
from collections.abc import Hashable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capsx.core.dataset import Dataset, redefines
from capsx.data.file_values import even_sample
from capsx.data.image_dataset import ImageFiles
from capsx.data.views import View, underlying
from capsx.runtime.progress import progress_bar, tracked

_SMALLEST_SIDE, _LARGEST_SIDE = 8, 64
_BATCH = 256
#: The side at which each step of the alignment works, from coarse to fine.
_ALIGNMENT_SIDES = (12, 12, 12, 24, 24, 32)
#: The most that a copy is shifted or stretched, as a share of half its side.
_MOST_MOVEMENT = 0.3
_OUTLINE_SIDE, _ORIENTATIONS = 12, 8
#: The thumbnail and digest of files that were read, since decoding is most of a small search.
_of_files: dict[Hashable, tuple[Tensor, bytes]] = {}
_MOST_FILES = 50_000


def thumbnails(parts: Sequence[Dataset]) -> tuple[Tensor, list[bytes]]:
    """(N, 1, S, S) uint8, each stretched to its own range; and a digest of each before that."""
    first = parts[0]
    sample = even_sample(range(len(first)), 8)
    longest = max(max(first.original(index).shape[1:]) for index in sample)
    side = min(max(longest, _SMALLEST_SIDE), _LARGEST_SIDE)
    small = torch.empty(sum(map(len, parts)), 1, side, side, dtype=torch.uint8)
    digests: list[bytes] = []
    for part in parts:
        resized = part.preprocessing.at_size((side, side))
        with progress_bar("Looking for copies", len(small), len(digests)) as update:
            for thumbnail, digest in _each_thumbnail(View(part, preprocessing=resized)):
                small[len(digests)] = thumbnail
                digests.append(digest)
                update(len(digests))
    return small, digests


def _each_thumbnail(resized: View) -> Iterator[tuple[Tensor, bytes]]:
    for start in range(0, len(resized), _BATCH):
        indices = range(start, min(start + _BATCH, len(resized)))
        keys = _file_keys(resized, indices)
        if keys and all(key in _of_files for key in keys):
            yield from [_of_files[key] for key in keys]
            continue
        images = resized.batch(indices)[0].detach()
        grey = images.mean(1, keepdim=True)
        grey = grey - grey.amin((2, 3), keepdim=True)
        grey = grey / grey.amax((2, 3), keepdim=True).clamp(min=1e-4)
        digests = [hashlib.sha256(image.numpy().tobytes()).digest() for image in images]
        made = list(zip((grey * 255).round().byte(), digests, strict=True))
        if len(_of_files) > _MOST_FILES:
            _of_files.clear()
        _of_files.update(zip(keys, made, strict=False))
        yield from made


def _file_keys(resized: View, indices: range) -> list[Hashable]:
    """What decides each thumbnail, if they come straight from files; otherwise nothing."""
    files = underlying(resized)
    if not isinstance(files, ImageFiles) or redefines(files, ImageFiles, "original", "prepared"):
        return []
    paths = [str(resized.path(index)) for index in indices]
    if not all(map(os.path.exists, paths)):  # reading will name the one that is gone
        return []
    reading = (resized.preprocessing, resized.preprocessing.window, files.preprocessing.pixel_range)
    return [
        (path, status.st_ctime_ns, status.st_size, reading)
        for path, status in zip(paths, map(os.stat, paths), strict=True)
    ]


def outlines(small: Tensor) -> Tensor:
    """(N, 144) unit vectors of each image's coarse shapes, which a slight crop hardly changes."""
    coarse = torch.cat([_resized(chunk.float(), _OUTLINE_SIDE) for chunk in small.split(_BATCH)])
    return F.normalize((coarse - _local_mean(coarse, 7)).flatten(1), dim=1)


def unoriented(vectors: Tensor) -> Tensor:
    """Outlines as unit vectors that are the same in all eight orientations.

    Mirroring changes only the signs of a cosine transform, and a quarter turn also transposes it.
    """
    from scipy.fft import dctn  # slow to import

    squares = vectors.view(-1, _OUTLINE_SIDE, _OUTLINE_SIDE).numpy()
    sizes = torch.from_numpy(dctn(squares, axes=(1, 2), norm="ortho")).abs()
    folded = torch.maximum(sizes, sizes.mT).triu() + torch.minimum(sizes, sizes.mT).tril(-1)
    return folded.flatten(1)


def best_orientations(vectors: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
    """For the first images' (M, K) neighbours, the least distance of outlines and its orientation."""
    similarities = []
    for images in tracked(torch.arange(len(neighbours)).split(_BATCH), "Turning near images"):
        others = vectors[neighbours[images]].unflatten(2, (_OUTLINE_SIDE, _OUTLINE_SIDE))
        turned = torch.stack([_turned(others, way) for way in range(_ORIENTATIONS)], 2)
        similarities.append(torch.einsum("mkwd,md->mkw", turned.flatten(3), vectors[images]))
    best = torch.cat(similarities).max(2)
    return 1 - best.values, best.indices


def _turned(images: Tensor, orientation: int) -> Tensor:
    """Orientation 0 is upright, 1 to 3 are quarter turns, and 4 to 7 are those of the mirror image."""
    return (images.flip(-1) if orientation >= 4 else images).rot90(orientation % 4, (-2, -1))


def are_drawings(small: Tensor) -> Tensor:
    """(N,), whether most of each image is black or white, as a character and its ground are."""
    chunks = (((chunk < 32) | (chunk > 223)).float() for chunk in small.split(_BATCH))
    return torch.cat([chunk.mean((1, 2, 3)) > 0.5 for chunk in chunks])


def richness(small: Tensor) -> Tensor:
    """(N,), about how many independent details each image has: the breadth of its spectrum."""
    counts = []
    for chunk in small.split(_BATCH):
        power = torch.fft.fft2(_detail(chunk.float())).abs().square().flatten(1)
        counts.append(power.sum(1).square() / power.square().sum(1).clamp(min=1e-12))
    return torch.cat(counts)


def detail_distances(small: Tensor, pairs: Tensor, orientations: Tensor | None = None) -> Tensor:
    """For (P, 2) indices, one minus the correlation of the two images' fine detail.

    `orientations` says how the second of each pair is turned first.
    """
    distances = [torch.empty(0)]
    batches = torch.arange(len(pairs)).split(_BATCH) if len(pairs) else ()
    for rows in tracked(batches, "Comparing near images"):
        fixed, moving = small[pairs[rows, 0]].float(), small[pairs[rows, 1]].float()
        if orientations is not None:
            ways = orientations[rows].tolist()
            moving = torch.stack(list(map(_turned, moving, ways)))
        aligned, overlap = _warped(moving, _alignment(fixed, moving))
        target = _detail(fixed)
        moved = F.cosine_similarity(
            (target * overlap).flatten(1), (_detail(aligned) * overlap).flatten(1)
        )
        unmoved = F.cosine_similarity(target.flatten(1), _detail(moving).flatten(1))
        distances.append(1 - torch.maximum(moved, unmoved))
    return torch.cat(distances)


def _alignment(fixed: Tensor, moving: Tensor) -> Tensor:
    """(B, 4), a stretch and a shift along each axis, by the method of Lucas and Kanade (1981)."""
    movement = torch.zeros(len(fixed), 4)
    for side in _ALIGNMENT_SIDES:
        side = min(side, fixed.shape[-1])
        target, source = (_contrast(_resized(images, side), 7) for images in (fixed, moving))
        warped, overlap = _warped(source, movement)
        down, across = torch.gradient((warped + target) / 2, spacing=2 / side, dim=(2, 3))
        place = (2 * torch.arange(side) + 1) / side - 1
        slopes = torch.cat([across * place, down * place[:, None], across, down], 1)
        slopes = (slopes * overlap).flatten(2)
        normal = slopes @ slopes.mT + 1e-2 * torch.eye(4)
        step = torch.linalg.solve(normal, slopes @ (target - warped).flatten(2).mT)
        movement = (movement + step[..., 0]).clamp(-_MOST_MOVEMENT, _MOST_MOVEMENT)
    return movement


def _warped(images: Tensor, movement: Tensor) -> tuple[Tensor, Tensor]:
    """The moved images, and where they still have pixels."""
    side = images.shape[-1]
    place = (2 * torch.arange(side) + 1) / side - 1
    x = (place * (1 + movement[:, 0:1]) + movement[:, 2:3])[:, None, :]
    y = (place * (1 + movement[:, 1:2]) + movement[:, 3:4])[:, :, None]
    grid = torch.stack(torch.broadcast_tensors(x, y), -1)
    warped = F.grid_sample(images, grid, padding_mode="border", align_corners=False)
    return warped, ((x.abs() < 1) & (y.abs() < 1))[:, None]


def _detail(images: Tensor) -> Tensor:
    return _contrast(images, 5)


def _contrast(images: Tensor, width: int) -> Tensor:
    """It is limited, so that bright text or a caliper does not outweigh the picture."""
    contrast = images - _local_mean(images, width)
    usual = contrast.abs().mean((2, 3), keepdim=True)
    return torch.tanh(contrast / (2 * usual + 1e-2))


def _local_mean(images: Tensor, width: int) -> Tensor:
    place = torch.arange(images.shape[-1])
    window = F.normalize(((place[:, None] - place).abs() <= width // 2).float(), p=1)
    return window @ images @ window.T


def _resized(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, (side, side), mode="bilinear", antialias=True)
