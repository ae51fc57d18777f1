"""Which images the page shows, when there are more than it has room for."""

from dataclasses import dataclass

import numpy as np

from capsx.study.ranking import Study

LONGEST_LIST = 100


@dataclass
class Selection:
    """Image indices for each view of the page, in the order shown."""

    suspects: np.ndarray
    ambiguous: np.ndarray
    classes: dict[int, np.ndarray]
    cells: dict[tuple[int, int], np.ndarray]

    @property
    def all(self) -> np.ndarray:
        views = (self.suspects, self.ambiguous, *self.classes.values(), *self.cells.values())
        return np.unique(np.concatenate(views))


def select(study: Study, room: int) -> Selection:
    """At most `room` images: all if they fit, and else a fair share for each view."""
    everything = len(study.labels) <= room
    listed = None if everything else min(LONGEST_LIST, room // 10)
    suspects, ambiguous = study.suspects[:listed], study.ambiguous[:listed]
    left = room - len(suspects) - len(ambiguous)

    present = np.flatnonzero(study.counts)
    per_class = room if everything else max(2, 2 * left // (5 * len(present)))
    present = present if everything else present[: 2 * left // (5 * per_class)]
    classes = {int(label): _spread(study, int(label), per_class) for label in present}
    left -= sum(map(len, classes.values()))

    pairs = np.argwhere(study.runners_up)
    sizes = study.runners_up[tuple(pairs.T)].astype(np.int64)
    order = np.argsort(-sizes, kind="stable")[: None if everything else left]
    # One image for each cell, and the rest in proportion, so that the commonest confusions get most.
    shares = sizes if everything else 1 + (left - len(order)) * sizes // sizes.sum()
    cells = {(int(a), int(b)): shares[i] for i, (a, b) in zip(order, pairs[order], strict=True)}
    return Selection(
        suspects, ambiguous, classes, {c: study.with_rival(*c)[:n] for c, n in cells.items()}
    )


def _spread(study: Study, label: int, count: int) -> np.ndarray:
    """Half at even steps of rank, which shows the bulk, and half of length, which shows the tail."""
    ranked = study.ranking(label)
    if len(ranked) <= count:
        return ranked
    by_rank = ranked[np.linspace(0, len(ranked) - 1, count // 2).astype(int)]
    return ranked[np.isin(ranked, [*by_rank, *study.sampled(label, count - count // 2)])]
