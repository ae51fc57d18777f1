"""Finding the images that are one picture: exact copies, and copies that were slightly changed.

1. Exact copies share a digest, and one of them stands for all from here on.
2. Each image's nearest neighbours are found by their coarse outlines.
3. A neighbour that stands out from the others is aligned with it, and their fine detail compared.
4. They are one picture if the detail agrees, and agrees far better than with the image's ordinary
   neighbours. So a crowd of similar images, such as handwritten ones, is not chained together.

A distance is one minus a correlation.
"""

import hashlib
import logging
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import torch
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.splits.thumbnails import detail_distances, outlines, richness, thumbnails

MAX_IMAGES = 300_000
#: The nearest neighbours may be copies. The next few show what an ordinary neighbour is like.
_CANDIDATES, _ORDINARY = 12, 3
#: A neighbour is compared in detail if its outline's distance is under the first share of an
#: ordinary neighbour's. So are the few thousand nearest of those under the second.
_CLEAR_RATIO, _DOUBTFUL_RATIO, _MOST_DOUBTFUL = 0.4, 0.9, 5000
_SIMILARITIES_AT_ONCE = 2**24


def find_duplicates(data: Dataset) -> list[list[int]]:
    """The indices of each picture that `data` holds more than once, in order."""
    return duplicates_among([data])


def find_copies(data: Dataset, most_compared: int = MAX_IMAGES) -> list[list[int]]:
    """As `find_duplicates`, at any size: past `most_compared` images it finds exact copies only."""
    if len(data) <= most_compared:
        return find_duplicates(data)
    logging.getLogger("capsx").warning(
        f"{data.name} has over {most_compared:,} images, so only its groups and exact copies are "
        "kept together. Give altered copies of a picture the same group."
    )
    return _repeated(image_digests(data))


def _repeated(keys: Iterable[Hashable]) -> list[list[int]]:
    """The indices of each key that occurs more than once."""
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [indices for indices in members.values() if len(indices) > 1]


def image_digests(data: Dataset) -> list[bytes]:
    """A digest of each image, which its exact copies share."""
    images = (image for batch, _ in data.batches(256) for image in batch)
    return [hashlib.sha256(image.detach().numpy().tobytes()).digest() for image in images]


def duplicates_among(parts: Sequence[Dataset]) -> list[list[int]]:
    """The copies of the first part's images, with all parts' numbered one after another."""
    count = sum(map(len, parts))
    if count > MAX_IMAGES:
        raise CapsxError(
            f"Duplicates are searched for among at most {MAX_IMAGES:,} images, and "
            f"{parts[0].name} has {count:,}. Use fewer with limit=."
        )
    if count < 2:
        return []
    small, digests = thumbnails(parts)
    firsts: dict[bytes, int] = {}
    links = [(firsts.setdefault(digest, index), index) for index, digest in enumerate(digests)]
    distinct = torch.tensor(list(firsts.values()))
    searched = int((distinct < len(parts[0])).sum())
    links += distinct[_near_pairs(small[distinct], searched)].tolist()
    pictures = _repeated(connected(count, links).tolist())
    return [indices for indices in pictures if indices[0] < len(parts[0])]


def connected(count: int, links: Sequence[Sequence[int]]) -> np.ndarray:
    """For each of `count` items, a number that it shares with all that links lead to."""
    from scipy.sparse import coo_array  # slow to import
    from scipy.sparse.csgraph import connected_components

    starts, ends = np.array(links, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(small: Tensor, searched: int) -> Tensor:
    """(P, 2) indices of thumbnails that are one picture, and not both past the first `searched`."""
    if len(small) < 2:
        return torch.empty(0, 2, dtype=torch.long)
    vectors = outlines(small)
    # In a handful of images, the only neighbours may all be copies.
    has_ordinary = len(small) > 2 * _ORDINARY
    pairs = _candidates(*_nearest(vectors, torch.arange(searched)), has_ordinary)
    detail = detail_distances(small, pairs)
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


def _nearest(vectors: Tensor, images: Tensor) -> tuple[Tensor, Tensor]:
    """The distances and indices of these images' nearest others, nearest first."""
    count = min(_CANDIDATES + _ORDINARY, len(vectors) - 1)
    rows = max(1, _SIMILARITIES_AT_ONCE // len(vectors))
    found = []
    for chunk in images.split(rows):
        similarities = vectors[chunk] @ vectors.T
        similarities[torch.arange(len(chunk)), chunk] = -torch.inf
        found.append(similarities.topk(count))
    return 1 - torch.cat([top.values for top in found]), torch.cat([top.indices for top in found])
