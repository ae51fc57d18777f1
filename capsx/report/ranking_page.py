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

from capsx.api.plugin_calls import BATCH_SIZE
from capsx.report.drawing import data_uri
from capsx.report.heatmaps import COLOURS
from capsx.runtime.progress import progress_bar
from capsx.study.examples import caps_cams, pictures
from capsx.study.ranking import Study
from capsx.study.selection import select

#: For the images, if none compressed at all. The charts and the text have the rest of 20 MB.
IMAGE_BYTES = 14_000_000
LARGEST_TILE = 48
_LEVELS = 32
_PALETTE = colormaps[COLOURS](np.linspace(0, 1, _LEVELS), bytes=True)[:, :3].tobytes()


def page_data(study: Study, with_maps: bool, first_class: int, most_images: int) -> dict[str, Any]:
    channels, height, width = study.data.preprocessing.shape
    scale = min(1, LARGEST_TILE / max(height, width))
    tile = (max(1, round(height * scale)), max(1, round(width * scale)))
    tiles = (3 if channels == 3 else 1) * (4 if study.decodes else 1) + with_maps
    per_image = 4 / 3 * (tiles * math.prod(tile) + 400) + 1200  # base64, PNG's overhead, the text
    chosen = select(study, min(most_images, int(IMAGE_BYTES / per_image)))
    every, images = chosen.all, dict[int, Any]()
    with progress_bar("Drawing", len(every)) as update:
        for start in range(0, len(every), BATCH_SIZE):
            images |= _describe(study, every[start : start + BATCH_SIZE], tile, with_maps)
            update(len(images))
    return {
        "tile": tile,
        "panels": ["image", *["own", "rival", "joint"] * study.decodes],
        "classes": [name[:60] for name in study.classes],
        "firstClass": first_class,
        "counts": study.counts.tolist(),
        "byClass": {label: indices.tolist() for label, indices in chosen.classes.items()},
        "cells": [
            [*c, int(study.runners_up[c]), shown.tolist()] for c, shown in chosen.cells.items()
        ],
        "suspects": [len(study.suspects), chosen.suspects.tolist()],
        "ambiguous": [len(study.ambiguous), chosen.ambiguous.tolist()],
        "images": images,
    }


def _describe(
    study: Study, indices: np.ndarray, tile: tuple[int, int], with_maps: bool
) -> dict[int, Any]:
    strips = torch.cat(
        [_shrunk(images, tile) for images in pictures(study, indices).values()], dim=3
    )
    maps = _shrunk(caps_cams(study, indices)[:, None], tile)[:, 0] if with_maps else None
    return {
        int(index): {
            "index": row["index"],
            "label": int(study.labels[index]),
            "rival": int(study.rival[index]),
            "length": f"{row['length']:.2f}",
            "rivalLength": f"{row['rival_length']:.2f}",
            "rank": row["rank"],
            "path": (row["path"] or "")[-80:],
            "strip": _strip_uri(strips[place]),
            "map": None if maps is None else _map_uri(maps[place]),
        }
        for place, (index, row) in enumerate(zip(indices, study.rows(indices), strict=True))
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
