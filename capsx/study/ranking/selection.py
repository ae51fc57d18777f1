"""Which images the page shows, when there are more than it has room for."""

from dataclasses import dataclass

import numpy as np

from capsx.study.ranking.ranked_images import RankedImages

LONGEST_LIST = 100


@dataclass
class ShownImages:
    """Image indices for each view of the page, in the order shown."""

    suspects: np.ndarray
    ambiguous: np.ndarray
    classes: dict[int, np.ndarray]
    cells: dict[tuple[int, int], np.ndarray]

    @property
    def all(self) -> np.ndarray:
        views = (self.suspects, self.ambiguous, *self.classes.values(), *self.cells.values())
        return np.unique(np.concatenate(views))


def select(study: RankedImages, room: int) -> ShownImages:
    """At most `room` images: all if they fit, and else a fair share for each view."""
    if len(study.labels) <= room:
        return _everything(study)
    listed = min(LONGEST_LIST, room // 10)
    suspects, ambiguous = study.suspects[:listed], study.ambiguous[:listed]
    room -= len(suspects) + len(ambiguous)
    classes = _share_among_classes(study, 2 * room // 5)
    room -= sum(map(len, classes.values()))
    return ShownImages(suspects, ambiguous, classes, _share_among_cells(study, room))


def _everything(study: RankedImages) -> ShownImages:
    classes = {label: study.ranking(label) for label in np.flatnonzero(study.counts).tolist()}
    cells = {cell: study.with_rival(*cell) for cell in _cells_by_size(study)}
    return ShownImages(study.suspects, study.ambiguous, classes, cells)


def _cells_by_size(study: RankedImages) -> list[tuple[int, int]]:
    """The (label, rival) cells of `runners_up` that have images, the fullest first."""
    cells = [(label, rival) for label, rival in np.argwhere(study.runners_up).tolist()]
    return sorted(cells, key=lambda cell: -study.runners_up[cell])


def _share_among_classes(study: RankedImages, room: int) -> dict[int, np.ndarray]:
    """Equally many images for each class, and at least two, for as many classes as fit."""
    present = np.flatnonzero(study.counts).tolist()
    per_class = max(2, room // len(present))
    return {label: _spread(study, label, per_class) for label in present[: room // per_class]}


def _share_among_cells(study: RankedImages, room: int) -> dict[tuple[int, int], np.ndarray]:
    """One image for each cell, and the rest in proportion, so that common confusions get most."""
    cells = _cells_by_size(study)[:room]
    spare = room - len(cells)
    shown = {}
    for cell in cells:
        share = 1 + spare * int(study.runners_up[cell]) // len(study.labels)
        shown[cell] = study.with_rival(*cell)[:share]
    return shown


def _spread(study: RankedImages, label: int, count: int) -> np.ndarray:
    """Half at even steps of rank, which shows the bulk, and half of length, which shows the tail."""
    ranked = study.ranking(label)
    if len(ranked) <= count:
        return ranked
    by_rank = ranked[np.linspace(0, len(ranked) - 1, count // 2).astype(int)]
    return ranked[np.isin(ranked, [*by_rank, *study.sampled(label, count - count // 2)])]
