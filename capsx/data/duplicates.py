"""Finding the images that are one picture: exact copies, and copies that were slightly changed.

1. Exact copies share a digest, and one of them stands for all from here on.
2. Each image's nearest neighbours are found by their coarse outlines.
3. A neighbour that stands out from the others is aligned with it, and their fine detail compared.
4. They are one picture if the detail agrees, and agrees far better than with the image's ordinary
   neighbours. So a crowd of similar images, such as handwritten ones, is not chained together.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from capsx.core.dataset import Dataset
from capsx.core.errors import CapsxError
from capsx.data.thumbnails import detail_distances, outlines, thumbnails

MAX_IMAGES = 300_000
#: The nearest neighbours may be copies. The next few show what an ordinary neighbour is like.
_CANDIDATES, _ORDINARY = 12, 3
#: Distances are one minus a correlation. The first is the most for a copy's detail.
_MOST_DISTANCE = 0.4
#: The most that a copy's distance may be, as a share of an ordinary neighbour's.
_OUTLINE_RATIO, _DETAIL_RATIO = 0.7, 0.5
_SIMILARITIES_AT_ONCE = 2**24


def find_duplicates(data: Dataset) -> list[list[int]]:
    """The indices of each picture that `data` holds more than once, in order."""
    return duplicates_among([data])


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
    members = defaultdict(list)
    for index, picture in enumerate(connected(count, links).tolist()):
        members[picture].append(index)
    return [
        indices for indices in members.values() if len(indices) > 1 and indices[0] < len(parts[0])
    ]


def connected(count: int, links: Sequence[Sequence[int]]) -> np.ndarray:
    """For each of `count` items, a number that it shares with all that links lead to."""
    starts, ends = np.array(links, dtype=np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _near_pairs(small: Tensor, searched: int) -> Tensor:
    """(P, 2) indices of thumbnails that are one picture, and not both past the first `searched`."""
    if len(small) < 2:
        return torch.empty(0, 2, dtype=torch.long)
    vectors = outlines(small)
    distances, neighbours = _nearest(vectors, torch.arange(searched))
    # In a handful of images, the only neighbours may all be copies.
    is_handful = len(small) <= 2 * _ORDINARY
    candidates = distances if is_handful else distances[:, :-_ORDINARY]
    limit = 1.0 if is_handful else _OUTLINE_RATIO * distances[:, -_ORDINARY, None]
    images, places = (candidates < limit).nonzero(as_tuple=True)
    pairs = torch.stack([images, neighbours[images, places]], 1).sort(1).values
    pairs = pairs.unique(dim=0) if len(pairs) else pairs
    detail = detail_distances(small, pairs)
    pairs, detail = pairs[detail < _MOST_DISTANCE], detail[detail < _MOST_DISTANCE]
    if is_handful:
        return pairs[detail < _MOST_DISTANCE * _DETAIL_RATIO]

    if not len(pairs):
        return pairs

    images, places = pairs.unique(return_inverse=True)
    others = _nearest(vectors, images)[1][:, -_ORDINARY:].flatten()
    ordinary = detail_distances(
        small, torch.stack([images.repeat_interleave(_ORDINARY), others], 1)
    )
    ordinary = ordinary.view(-1, _ORDINARY).amin(1)[places].amin(1)
    return pairs[detail < _DETAIL_RATIO * ordinary]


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
