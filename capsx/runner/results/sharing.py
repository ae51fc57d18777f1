"""The images on which the models of one data set can be compared.

Each model is scored on the images that it classifies correctly. A mean over its own images cannot
be set beside another model's, since one of the two may have had the easier ones. Where an
image has several maps, each is shared or not by itself, so they go by their `Cell.keys`.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from capsx.runner.results.cells import Cell
from capsx.runner.results.manifest import OK, Experiment


def shared_indices(experiments: list[Experiment], cells: list[Cell]) -> dict[int, set[int]]:
    """By its position, for each experiment that scored more than the shared images: their keys."""
    scored: dict[int, set[int]] = defaultdict(set)
    for cell in cells:
        if cell.status == OK:
            scored[id(cell.subject)].update(cell.keys.tolist())
    own = {position: scored[id(s)] for position, s in enumerate(experiments) if id(s) in scored}

    narrowed: dict[int, set[int]] = {}
    for group in _comparable({position: experiments[position] for position in own}):
        shared = set.intersection(*(own[position] for position in group))
        narrowed |= {position: shared for position in group if own[position] != shared}
    return narrowed


def _comparable(experiments: dict[int, Experiment]) -> list[list[int]]:
    """The positions of experiments that number the same images in the same way.

    The first release numbered a held-out part's images within that part. Such an experiment has no
    `indices`, and classified fewer images than a given model did.
    """
    sizes: dict[str, set[int | None]] = defaultdict(set)
    for experiment in experiments.values():
        if not experiment.indices:
            sizes[experiment.dataset].add(experiment.images)
    groups: dict[tuple[str, int | None], list[int]] = defaultdict(list)
    for position, experiment in experiments.items():
        size = experiment.images if len(sizes[experiment.dataset]) > 1 else None
        groups[experiment.dataset, size].append(position)
    return list(groups.values())


def common_images(cells: Sequence[Cell]) -> np.ndarray:
    """The keys of the maps that every scored cell has. One that borrows narrows nothing."""
    if len({cell.subject.images for cell in cells if not cell.subject.indices}) > 1:
        return np.empty(0)  # the first release numbered a held-out part's images within that part
    scored = [cell for cell in cells if cell.status == OK and not cell.explainer.borrows_from]
    keys = [cell.keys for cell in scored]
    return reduce(np.intersect1d, keys, np.unique(keys[0])) if keys else np.empty(0)


def mean_cell(cells: Sequence[Cell], images: np.ndarray) -> Cell | None:
    """Each image's mean over `cells`, which are one model's seeds. None unless all are scored."""
    images = reduce(np.intersect1d, [cell.keys for cell in cells], images)
    if not len(images) or any(cell.status != OK for cell in cells):
        return None
    first = cells[0]
    kept = np.isin(first.keys, images)
    values = []
    for cell in cells:
        by_image = dict(zip(cell.keys.tolist(), cell.values.tolist(), strict=True))
        values.append([by_image[key] for key in first.keys[kept].tolist()])
    return replace(
        first,
        indices=first.indices[kept],
        labels=first.labels[kept],
        values=np.mean(values, axis=0),
        group_ids=None if first.group_ids is None else first.group_ids[kept],
        repeats=None,
    )
