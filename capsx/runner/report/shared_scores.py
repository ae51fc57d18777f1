"""Models' scores on the images that they share.

Each model is scored on the images that it classifies correctly. A mean over its own images cannot
be set beside another model's, since one of the two may have had the easier ones.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from capsx.runner.results import Results
from capsx.runner.results.cells import Cell
from capsx.runner.results.manifest import OK, Entry, Experiment


@dataclass(frozen=True)
class Sample:
    """Per-image values, with the images' classes."""

    values: np.ndarray
    labels: np.ndarray


def common_images(results: Results, subjects: Sequence[Experiment], metric: Entry) -> np.ndarray:
    """The indices of the images that every scored cell of these models has for this metric."""
    if len({subject.images for subject in subjects if not subject.indices}) > 1:
        return np.empty(0)  # the first release numbered a held-out part's images within that part
    cells = (cell for subject in subjects for cell in results.column(subject, metric))
    indices = [cell.indices for cell in cells if cell.status == OK]
    return reduce(np.intersect1d, indices, np.unique(indices[0])) if indices else np.empty(0)


def sample(cells: Sequence[Cell], images: np.ndarray) -> Sample | None:
    """Each image's mean over `cells`, which are one model's seeds. None unless all are scored."""
    if not len(images) or any(cell.status != OK for cell in cells):
        return None
    first = cells[0]
    kept = np.isin(first.indices, images)
    values = []
    for cell in cells:
        by_image = dict(zip(cell.indices.tolist(), cell.values.tolist(), strict=True))
        values.append([by_image[index] for index in first.indices[kept].tolist()])
    return Sample(np.mean(values, axis=0), first.labels[kept])
