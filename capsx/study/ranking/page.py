"""The browsable ranking page: which images it has room for, and the data of their cards."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from capsx.core import input_noun
from capsx.core.heatmaps import is_constant
from capsx.runtime.text_output import readable
from capsx.study.ranking.examples import Examples
from capsx.study.ranking.ranked_images import RankedImages
from capsx.study.ranking.rows import disputed_words
from capsx.study.ranking.tiles import tiles_for

LONGEST_LIST = 100
#: For the cards, if each took all that it may. The charts and the text have the rest of 20 MB.
CARD_BYTES = 15_000_000
_CARD_TEXT_BYTES = 800


@dataclass
class ShownImages:
    """Indices of entries for each view of the page, in the order shown."""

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
    if len(study.entries) <= room:
        classes = {
            label: study.entries.ranking(label) for label in np.flatnonzero(study.counts).tolist()
        }
        cells = {cell: study.entries.with_rival(*cell) for cell in _cells_by_size(study)}
        return ShownImages(study.suspect_entries, study.entries.ambiguous, classes, cells)
    listed = min(LONGEST_LIST, room // 10)
    suspects, ambiguous = study.suspect_entries[:listed], study.entries.ambiguous[:listed]
    room -= len(suspects) + len(ambiguous)
    classes = _share_among_classes(study, 2 * room // 5)
    room -= sum(map(len, classes.values()))
    return ShownImages(suspects, ambiguous, classes, _share_among_cells(study, room))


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
        share = 1 + spare * int(study.runners_up[cell]) // len(study.entries)
        shown[cell] = study.entries.with_rival(*cell)[:share]
    return shown


def _spread(study: RankedImages, label: int, count: int) -> np.ndarray:
    """Half at even steps of rank, which shows the bulk, and half of length, which shows the tail."""
    ranked = study.entries.ranking(label)
    if len(ranked) <= count:
        return ranked
    by_rank = ranked[np.linspace(0, len(ranked) - 1, count // 2).astype(int)]
    return ranked[np.isin(ranked, [*by_rank, *study.entries.sampled(label, count - count // 2)])]


class PageData:
    """Chooses the images that fit on the page, and keeps a small card for each that is added.

    `method` is the explainer that makes the maps, or None if there are none.
    """

    def __init__(self, study: RankedImages, method: str | None, most_images: int) -> None:
        self._study, self.method = study, method
        self._tiles = tiles_for(study.data.preprocessing.shape)
        self._panels = ["image", "own", "rival", "joint"] if study.decodes else ["image"]
        tile_bytes = sum(map(self._tiles.picture_bytes, self._panels))
        tile_bytes += self._tiles.map_bytes if method else 0
        card_bytes = 4 / 3 * tile_bytes + _CARD_TEXT_BYTES  # base64 adds a third
        self.selection = select(study, min(most_images, int(CARD_BYTES / card_bytes)))
        self._cards: dict[int, dict[str, Any]] = {}

    def add(self, examples: Examples, maps: Tensor | None) -> None:
        """Add some of the selected images, with their (B, H, W) heatmaps if there are any."""
        study, tiles, indices = self._study, self._tiles, examples.indices.tolist()
        for place, row in enumerate(study.entry_rows(indices)):
            index, heatmap = indices[place], None if maps is None else maps[place]
            picture, drawn_map = tiles.pair("image", examples.pictures["image"][place], heatmap)
            decodings = [
                tiles.picture(panel, examples.pictures[panel][place]) for panel in self._panels[1:]
            ]
            self._cards[index] = {
                "index": row["index"],
                "label": int(study.entries.label[index]),
                "rival": int(study.entries.rival[index]),
                "length": f"{row['length']:.2f}",
                "rivalLength": f"{row['rival_length']:.2f}",
                "rank": row["rank"],
                "fold": row.get("fold"),
                "path": readable(row["path"] or "")[-80:],
                "pictures": [picture, *decodings],
                "map": drawn_map,
                "mapIsConstant": maps is not None and bool(is_constant(maps[place, None])),
            }
            if "threshold" in row:
                self._cards[index]["threshold"] = f"{row['threshold']:.2f}"

    def for_script(self, first_class: int) -> dict[str, Any]:
        """What the page's script, ranking.js, reads."""
        study, selection = self._study, self.selection
        cells = [
            [*cell, int(study.runners_up[cell]), shown.tolist()]
            for cell, shown in selection.cells.items()
        ]
        return {
            "tile": self._tiles.size,
            "smallTiles": self._tiles.is_exact,
            "noun": input_noun(study.data.preprocessing.num_axes),
            "disputed": disputed_words(study),
            "panels": self._panels,
            "method": self.method,
            "classes": [readable(name) for name in study.classes],
            "firstClass": first_class,
            "counts": study.counts.tolist(),
            "byClass": {label: indices.tolist() for label, indices in selection.classes.items()},
            "cells": cells,
            "suspects": [len(study.suspect_entries), selection.suspects.tolist()],
            "ambiguous": [len(study.entries.ambiguous), selection.ambiguous.tolist()],
            "images": dict(sorted(self._cards.items())),
        }
