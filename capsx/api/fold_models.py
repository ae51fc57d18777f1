"""Which model looks at which image: one at all of them, or each fold's at those it held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from capsx.core import Architecture


@dataclass(frozen=True)
class FoldModels:
    models: Sequence[Architecture]
    #: (N,), each image's index in `models`.
    of_image: np.ndarray

    @classmethod
    def single(cls, model: Architecture, images: int) -> "FoldModels":
        return cls([model], np.zeros(images, np.int64))

    @property
    def are_folds(self) -> bool:
        return len(self.models) > 1

    @property
    def scoring(self) -> str | None:
        """How a set of folds scores the images, as a phrase; None for one model."""
        if self.are_folds:
            return "out of fold"
        count = len(self.models[0].members)
        return f"mean of {count} folds" if count > 1 else None

    def model_of(self, index: int) -> Architecture:
        return self.models[self.of_image[index]]

    def shares(self, indices: np.ndarray) -> Iterator[tuple[Architecture, np.ndarray]]:
        """Each model that has some of these images, with their places in `indices`."""
        for number, model in enumerate(self.models):
            places = np.flatnonzero(self.of_image[indices] == number)
            if len(places):
                yield model, places
