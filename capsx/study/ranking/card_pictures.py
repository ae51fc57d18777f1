"""The picture and the heatmap on each card of the ranking page."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsx import api
from capsx.api.fold_models import FoldModels
from capsx.core import Architecture, CapsxError, Dataset, ImageBatch
from capsx.core.heatmaps import is_constant
from capsx.study.ranking.examples import stream_images
from capsx.study.ranking.measuring import can_decode
from capsx.study.ranking.tiles import tiles_for

#: For the cards, if each took all that it may. The charts and the text have the rest of 20 MB.
CARD_BYTES = 15_000_000
_CARD_TEXT_BYTES = 800


class CardPicture(NamedTuple):
    """As data addresses."""

    picture: str
    map: str | None
    map_is_constant: bool


class CardPictures:
    """Draws each image with `auto`'s map for a class, once.

    If the page has room for every labelled class of every image, all are drawn at once. Make this
    before the images are scored: a frozen trunk then has their features from the maps' passes.
    """

    def __init__(self, scorers: FoldModels, data: Dataset, most_images: int) -> None:
        self._scorers, self._data, model = scorers, data, scorers.models[0]
        self._drawn: dict[tuple[int, int], CardPicture] = {}
        images, labels = np.nonzero(data.task.present(data.labels, len(data.classes)).numpy())
        #: The explainer that makes the maps; or None, and then there is a note on why.
        self.method: str | None = None
        self.notes: list[str] = []
        first, _ = data.batch([int(images[0])])
        try:
            self.method = api.explain(model, first, "auto", int(labels[0])).method
        except CapsxError as error:
            self.notes.append(f"The cards have no maps. {error}")

        self.tiles = tiles_for(data.preprocessing.shape)
        self.panels = ["image", "own", "rival", "joint"] if can_decode(model) else ["image"]
        tile_bytes = sum(map(self.tiles.picture_bytes, self.panels))
        tile_bytes += self.tiles.map_bytes if self.method else 0
        card_bytes = 4 / 3 * tile_bytes + _CARD_TEXT_BYTES  # base64 adds a third
        #: How many cards the page can hold.
        self.room = min(most_images, int(CARD_BYTES / card_bytes))
        if len(images) <= self.room:
            self.of(images, labels)

    def of(self, images: np.ndarray, labels: np.ndarray) -> list[CardPicture]:
        """For each image's index, with the map of the class beside it."""
        pairs = list(zip(images.tolist(), labels.tolist(), strict=True))

        def explain(model: Architecture, batch: ImageBatch) -> tuple[Tensor, Tensor, Tensor | None]:
            maps = None
            if self.method:
                targets = torch.from_numpy(labels[batch.indices.numpy()])
                maps = api.explain(model, batch.images.cpu(), self.method, targets).maps
            return batch.indices, batch.images.cpu(), maps

        def keep(explained: tuple[Tensor, Tensor, Tensor | None]) -> None:
            places, pixels, maps = explained
            for row, place in enumerate(places.tolist()):
                heatmap = None if maps is None else maps[row]
                is_blank = heatmap is not None and bool(is_constant(heatmap[None]))
                tiles = self.tiles.pair("image", pixels[row], heatmap)
                self._drawn[pairs[place]] = CardPicture(*tiles, is_blank)

        missing = np.flatnonzero([pair not in self._drawn for pair in pairs])
        if len(missing):
            stream_images(
                self._scorers, self._data, images, explain, missing, collect=keep, title="Drawing"
            )
        return [self._drawn[pair] for pair in pairs]
