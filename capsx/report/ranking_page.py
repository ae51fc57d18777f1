"""The data behind the browsable ranking page, kept within a fixed size."""

import io
import math
from typing import Any

import numpy as np
import torch
from einops import rearrange
from matplotlib import colormaps
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from capsx.report.drawing import data_uri
from capsx.report.heatmaps import COLOURS
from capsx.runtime.text_output import readable
from capsx.study.ranked_images import RankedImages
from capsx.study.selection import select
from capsx.study.values import Examples

#: For the images, if none compressed at all. The charts and the text have the rest of 20 MB.
IMAGE_BYTES = 14_000_000
LARGEST_TILE = 48
_LEVELS = 32
_PALETTE = colormaps[COLOURS](np.linspace(0, 1, _LEVELS), bytes=True)[:, :3].tobytes()


class PageData:
    """Chooses the images that fit on the page, and keeps a small card for each that is added."""

    def __init__(self, study: RankedImages, with_maps: bool, most_images: int) -> None:
        self._study = study
        channels, height, width = study.data.preprocessing.shape
        scale = min(1, LARGEST_TILE / max(height, width))
        self._tile = (max(1, round(height * scale)), max(1, round(width * scale)))
        self._panels = ["image", "own", "rival", "joint"] if study.decodes else ["image"]
        bytes_per_pixel = (3 if channels == 3 else 1) * len(self._panels) + (1 if with_maps else 0)
        png_bytes = bytes_per_pixel * math.prod(self._tile) + 400
        card_bytes = 4 / 3 * png_bytes + 1200  # as base64, and with its text
        self.selection = select(study, min(most_images, int(IMAGE_BYTES / card_bytes)))
        self._cards: dict[int, dict[str, Any]] = {}

    def add(self, examples: Examples, maps: Tensor | None) -> None:
        """Add some of the selected images, with their (B, H, W) heatmaps if there are any."""
        study, indices = self._study, examples.indices.tolist()
        tiles = [_shrunk(examples.pictures[panel], self._tile) for panel in self._panels]
        strips = torch.cat(tiles, dim=3)
        maps = None if maps is None else _shrunk(maps[:, None], self._tile)[:, 0]
        for place, row in enumerate(study.rows(indices)):
            index = indices[place]
            self._cards[index] = {
                "index": row["index"],
                "label": int(study.labels[index]),
                "rival": int(study.rival[index]),
                "length": f"{row['length']:.2f}",
                "rivalLength": f"{row['rival_length']:.2f}",
                "rank": row["rank"],
                "path": readable(row["path"] or "")[-80:],
                "strip": _strip_uri(strips[place]),
                "map": None if maps is None else _map_uri(maps[place]),
            }

    def for_script(self, first_class: int) -> dict[str, Any]:
        """What the page's script, ranking.js, reads."""
        study, selection = self._study, self.selection
        cells = [
            [*cell, int(study.runners_up[cell]), shown.tolist()]
            for cell, shown in selection.cells.items()
        ]
        return {
            "tile": self._tile,
            "panels": self._panels,
            "classes": [readable(name)[:60] for name in study.classes],
            "firstClass": first_class,
            "counts": study.counts.tolist(),
            "byClass": {label: indices.tolist() for label, indices in selection.classes.items()},
            "cells": cells,
            "suspects": [len(study.suspects), selection.suspects.tolist()],
            "ambiguous": [len(study.ambiguous), selection.ambiguous.tolist()],
            "images": self._cards,
        }


def _shrunk(images: Tensor, tile: tuple[int, int]) -> Tensor:
    return F.interpolate(images, tile, mode="area").clamp(0, 1)


def _strip_uri(strip: Tensor) -> str:
    pixels = rearrange(strip, "c h w -> h w c") if len(strip) == 3 else strip.mean(dim=0)
    return _png_uri(Image.fromarray((pixels * 255).round().byte().numpy()))


def _map_uri(values: Tensor) -> str:
    image = Image.fromarray((values * (_LEVELS - 1)).round().byte().numpy())
    image.putpalette(_PALETTE)
    return _png_uri(image)


def _png_uri(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return data_uri(buffer.getvalue())
