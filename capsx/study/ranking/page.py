"""The data behind the browsable ranking page, kept within a fixed size."""

from typing import Any

from torch import Tensor

from capsx.core.heatmaps import is_constant
from capsx.runtime.text_output import readable
from capsx.study.ranking.ranked_images import RankedImages
from capsx.study.ranking.selection import select
from capsx.study.ranking.tiles import Tiles
from capsx.study.ranking.values import Examples

#: For the cards, if each took all that it may. The charts and the text have the rest of 20 MB.
CARD_BYTES = 15_000_000
_CARD_TEXT_BYTES = 800


class PageData:
    """Chooses the images that fit on the page, and keeps a small card for each that is added.

    `method` is the explainer that makes the maps, or None if there are none.
    """

    def __init__(self, study: RankedImages, method: str | None, most_images: int) -> None:
        self._study, self.method = study, method
        self._tiles = Tiles(study.data.preprocessing.shape)
        self._panels = ["image", "own", "rival", "joint"] if study.decodes else ["image"]
        tile_bytes = sum(map(self._tiles.picture_bytes, self._panels))
        tile_bytes += self._tiles.map_bytes if method else 0
        card_bytes = 4 / 3 * tile_bytes + _CARD_TEXT_BYTES  # base64 adds a third
        self.selection = select(study, min(most_images, int(CARD_BYTES / card_bytes)))
        self._cards: dict[int, dict[str, Any]] = {}

    def add(self, examples: Examples, maps: Tensor | None) -> None:
        """Add some of the selected images, with their (B, H, W) heatmaps if there are any."""
        study, tiles, indices = self._study, self._tiles, examples.indices.tolist()
        for place, row in enumerate(study.rows(indices)):
            index = indices[place]
            self._cards[index] = {
                "index": row["index"],
                "label": int(study.labels[index]),
                "rival": int(study.rival[index]),
                "length": f"{row['length']:.2f}",
                "rivalLength": f"{row['rival_length']:.2f}",
                "rank": row["rank"],
                "fold": row.get("fold"),
                "path": readable(row["path"] or "")[-80:],
                "pictures": [
                    tiles.picture(panel, examples.pictures[panel][place]) for panel in self._panels
                ],
                "map": None if maps is None else tiles.map(maps[place]),
                "mapIsConstant": maps is not None and bool(is_constant(maps[place, None])),
            }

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
            "panels": self._panels,
            "method": self.method,
            "classes": [readable(name) for name in study.classes],
            "firstClass": first_class,
            "counts": study.counts.tolist(),
            "byClass": {label: indices.tolist() for label, indices in selection.classes.items()},
            "cells": cells,
            "suspects": [len(study.suspects), selection.suspects.tolist()],
            "ambiguous": [len(study.ambiguous), selection.ambiguous.tolist()],
            "images": self._cards,
        }
