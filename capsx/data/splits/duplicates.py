"""Finding the images that are one picture: exact copies, and copies that were slightly changed.

1. Exact copies share a digest, and one of them stands for all from here on.
2. Each image's nearest neighbours are found by their coarse outlines.
3. A neighbour that stands out from the others is aligned with it, and their fine detail compared.
4. They are one picture if the detail agrees, and agrees far better than with the image's ordinary
   neighbours. So a crowd of similar images, such as handwritten ones, is not chained together.

Mirrored and quarter-turned copies take one more search in step 2, by outlines that are the same in
all eight orientations. Each neighbour is then turned to fit, and goes through steps 3 and 4.

A distance is one minus a correlation.

Signals and volumes have step 1, and then only a comparison of their sketches.
"""

import hashlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.splits.sketches import near_sketches, reading_size, sketches
from capsx.data.splits.thumbnails import (
    are_drawings,
    best_orientations,
    detail_distances,
    outlines,
    richness,
    thumbnails,
    unoriented,
)
from capsx.data.views import View
from capsx.runtime.progress import tracked, tracked_batches

MAX_IMAGES = 300_000
#: The nearest neighbours may be copies. The next few show what an ordinary neighbour is like.
_CANDIDATES, _ORDINARY = 12, 3
#: A neighbour is compared in detail if its outline's distance is under the first share of an
#: ordinary neighbour's. So are the few thousand nearest of those under the second.
_CLEAR_RATIO, _DOUBTFUL_RATIO, _MOST_DOUBTFUL = 0.4, 0.9, 5000
_SIMILARITIES_AT_ONCE = 2**24
#: The latest searches' results, by a digest of all that they depend on.
_remembered: dict[bytes, list[list[int]]] = {}
_MOST_REMEMBERED = 32


def find_duplicates(data: Dataset) -> list[list[int]]:
    """The indices of each picture that `data` holds more than once, in order."""
    return duplicates_among([data])


def _repeated(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each key that occurs more than once."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [indices for indices in members.values() if len(indices) > 1]


def duplicates_among(parts: Sequence[Dataset]) -> list[list[int]]:
    """The copies of the first part's images, with all parts' numbered one after another."""
    count = sum(map(len, parts))
    searched = len(parts[0])
    if searched * count > MAX_IMAGES**2:
        raise CapsxError(
            f"{parts[0].name} is too large to be searched for copies of a picture, without which "
            f"a split may leak: {searched:,} images would be compared with {count:,}, and the most "
            f"is {MAX_IMAGES:,} with as many. Use fewer with limit=."
        )
    if count < 2:
        return []
    small, digests = thumbnails(parts) if parts[0].preprocessing.num_axes == 2 else _sketched(parts)
    known = (part.label_name(index) for part in parts for index in range(len(part)))
    # An image with no label shares its class with no other, so a 6 is no turned copy of a 9.
    names = [place if name is None else str(name) for place, name in enumerate(known)]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    labels = np.array([numbers[name] for name in names])
    key = hashlib.sha256(b"".join([b"%d," % searched, *digests, labels.tobytes()])).digest()
    if key not in _remembered:
        if len(_remembered) >= _MOST_REMEMBERED:
            del _remembered[next(iter(_remembered))]
        _remembered[key] = _search(small, digests, torch.from_numpy(labels), searched)
    return [list(indices) for indices in _remembered[key]]


def _sketched(parts: Sequence[Dataset]) -> tuple[Tensor, list[bytes]]:
    """The sketch and the digest of each signal or volume, at the size of the first part's."""
    size, found, digests = parts[0].preprocessing.size, [], []
    for part in parts:
        alike = View(part, preprocessing=part.preprocessing.at_size(size))
        at_once = reading_size(alike.preprocessing.shape)
        for inputs, _ in tracked_batches(alike, at_once, "Looking for copies"):
            found.append(sketches(inputs))
            digests += [hashlib.sha256(each.numpy().tobytes()).digest() for each in inputs.detach()]
    return torch.cat(found), digests


def _search(small: Tensor, digests: list[bytes], labels: Tensor, searched: int) -> list[list[int]]:
    firsts: dict[bytes, int] = {}
    links = [(firsts.setdefault(digest, index), index) for index, digest in enumerate(digests)]
    distinct = torch.tensor(list(firsts.values()))
    if small.ndim == 2:
        pairs = near_sketches(small[distinct])
    else:
        pairs = _near_pairs(small[distinct], labels[distinct], int((distinct < searched).sum()))
    pictures = _repeated(connected(len(small), links + distinct[pairs].tolist()).tolist())
    return [indices for indices in pictures if indices[0] < searched]


def connected(count: int, links: Sequence[Sequence[int]]) -> np.ndarray:
    """For each of `count` items, a number that it shares with all that links lead to."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    starts, ends = np.array(links, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(small: Tensor, labels: Tensor, searched: int) -> Tensor:
    """(P, 2) indices of thumbnails that are one picture, and not both past the first `searched`."""
    if len(small) < 2:
        return torch.empty(0, 2, dtype=torch.long)
    vectors = outlines(small)
    # In a handful of images, the only neighbours may all be copies.
    has_ordinary = len(small) > 2 * _ORDINARY
    distances, neighbours = _nearest(vectors, torch.arange(searched))
    upright = _candidates(distances, neighbours, has_ordinary)
    reach = distances[:, -_ORDINARY] * _CLEAR_RATIO if has_ordinary else torch.ones(searched)
    turned, orientations = _turned_candidates(small, vectors, labels, reach)
    pairs = torch.cat([upright, turned])
    detail = torch.cat(
        [detail_distances(small, upright), detail_distances(small, turned, orientations)]
    )
    agrees = detail < _limit_by_richness(richness(small)[pairs].amin(1))
    pairs, detail = pairs[agrees], detail[agrees]
    if not len(pairs) or not has_ordinary:
        return pairs

    images, places = pairs.unique(return_inverse=True)
    others = _nearest(vectors, images)[1][:, -_ORDINARY:].flatten()
    compared = torch.stack([images.repeat_interleave(_ORDINARY), others], 1)
    ordinary = detail_distances(small, compared).view(-1, _ORDINARY).amin(1)
    return pairs[detail < _limit_by_neighbours(ordinary[places].amin(1))]


def _limit_by_richness(details: Tensor) -> Tensor:
    """Simple images agree by chance: a digit has about 70 details, an ultrasound scan 400."""
    return (details / 400).square().clamp(0.02, 0.5)


def _limit_by_neighbours(ordinary: Tensor) -> Tensor:
    """The closer that unrelated images come, the more a copy must stand out from them.

    Like the limit above, this was set by eye between the copies in BUSI and BreastMNIST and the
    closest unrelated pairs of MNIST, PneumoniaMNIST and scikit-learn's digits.
    """
    return torch.maximum(0.6 * ordinary**3, 0.08 * ordinary)


def _candidates(distances: Tensor, neighbours: Tensor, has_ordinary: bool) -> Tensor:
    """(P, 2), the distinct pairs whose outlines are near enough for a closer look."""
    ratios = torch.zeros_like(distances)
    if has_ordinary:
        ratios = distances[:, :-_ORDINARY] / distances[:, -_ORDINARY, None].clamp(min=1e-6)
    clear, possible = int((ratios < _CLEAR_RATIO).sum()), int((ratios < _DOUBTFUL_RATIO).sum())
    chosen = ratios.flatten().argsort(stable=True)[: min(possible, clear + _MOST_DOUBTFUL)]
    images, places = chosen // ratios.shape[1], chosen % ratios.shape[1]
    pairs = torch.stack([images, neighbours[images, places]], 1).sort(1).values
    return pairs.unique(dim=0) if len(pairs) else pairs


def _turned_candidates(
    small: Tensor, vectors: Tensor, labels: Tensor, reach: Tensor
) -> tuple[Tensor, Tensor]:
    """(P, 2) pairs whose outlines are within `reach` once the second is turned, and (P,) how."""
    images = torch.arange(len(reach))
    neighbours = _nearest(unoriented(vectors), images)[1]
    distances, orientations = best_orientations(vectors, neighbours)
    images, places = ((orientations > 0) & (distances < reach[:, None])).nonzero().T
    pairs = torch.stack([images, neighbours[images, places]], 1)
    # A drawing that has another label when it is turned is another sign, as 6 and 9 are.
    is_other_sign = (labels[pairs[:, 0]] != labels[pairs[:, 1]]) & are_drawings(small)[pairs].all(1)
    return pairs[~is_other_sign], orientations[images, places][~is_other_sign]


def _nearest(vectors: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices of these images' nearest others, nearest first."""
    count = min(_CANDIDATES + _ORDINARY, len(vectors) - 1)
    rows = max(1, _SIMILARITIES_AT_ONCE // len(vectors))
    found = []
    for chunk in tracked(images.split(rows), "Finding near images"):
        similarities = vectors[chunk] @ vectors.T
        similarities[torch.arange(len(chunk)), chunk] = -torch.inf
        found.append(similarities.topk(count))
    return 1 - torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])
