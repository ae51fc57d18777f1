"""The browsable ranking page: which images it has room for, and the data of their cards."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from capsx.core import input_noun
from capsx.runtime.text_output import readable
from capsx.study.ranking.card_pictures import CardPictures
from capsx.study.ranking.examples import Examples, pictures_of, stream_images
from capsx.study.ranking.ranked_images import RankedImages
from capsx.study.ranking.rows import disputed_words
from capsx.study.ranking.study import Study

LONGEST_LIST = 100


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
    """Chooses the images that fit on the page, and makes a small card for each."""

    def __init__(self, study: Study, pictures: CardPictures) -> None:
        self._study, self.method = study, pictures.method
        self._tiles, self._panels = pictures.tiles, pictures.panels
        self.selection = select(study, pictures.room)
        self._cards: dict[int, dict[str, Any]] = {}
        shown, entries = self.selection.all, study.entries
        drawn = pictures.of(entries.image[shown], entries.label[shown])
        for index, row, tiles in zip(shown.tolist(), study.entry_rows(shown), drawn, strict=True):
            self._cards[index] = {
                "index": row["index"],
                "label": int(entries.label[index]),
                "rival": int(entries.rival[index]),
                "length": f"{row['length']:.2f}",
                "rivalLength": f"{row['rival_length']:.2f}",
                "rank": row["rank"],
                "fold": row.get("fold"),
                "path": readable(row["path"] or "")[-80:],
                "pictures": [tiles.picture],
                "map": tiles.map,
                "mapIsConstant": tiles.map_is_constant,
            }
            if "threshold" in row:
                self._cards[index]["threshold"] = f"{row['threshold']:.2f}"
        if study.decodes:
            stream_images(
                study.scorers,
                study.data,
                entries.image,
                lambda model, batch: Examples(
                    batch.indices.numpy(), pictures_of(study, model, batch)
                ),
                shown,
                collect=self._add_decodings,
                title="Decoding",
            )

    def _add_decodings(self, examples: Examples) -> None:
        for place, index in enumerate(examples.indices.tolist()):
            for panel in self._panels[1:]:
                tile = self._tiles.picture(panel, examples.pictures[panel][place])
                self._cards[index]["pictures"].append(tile)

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
