"""Which model looks at which image: one at all of them, or each fold's at those it held out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from capsx.core import Architecture, Dataset, Task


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

    def task_on(self, data: Dataset | None = None) -> Task:
        """The task that decides on all N images, each as the model of its fold does."""
        task = self.models[0].task
        if self.are_folds:
            tasks = [model.task for model in self.models]
            task = task.out_of_fold(tasks, torch.from_numpy(self.of_image))
        return task.on_data(data.task) if data is not None and data.labelled else task

    @property
    def scoring(self) -> str | None:
        """How a set of folds scores the images, as a phrase; None for one model."""
        if self.are_folds:
            return "out of fold"
        count = len(self.models[0].members)
        return f"mean of {count} folds" if count > 1 else None

    @property
    def scored_by(self) -> list[str] | None:
        """`scoring` for each image, with its fold's number."""
        if self.are_folds:
            return [f"out of fold (fold {place + 1})" for place in self.of_image.tolist()]
        return [self.scoring] * len(self.of_image) if self.scoring else None

    @property
    def numbers(self) -> torch.Tensor | None:
        """(N,), each image's fold, counted from 1; None unless they are scored out of fold."""
        return torch.from_numpy(self.of_image + 1) if self.are_folds else None

    @property
    def sentence(self) -> str | None:
        """`scoring`, spelt out."""
        if self.are_folds:
            return f"Out of fold: each image went to the one of {len(self.models)} folds that held it out."
        return f"The scores are the {self.scoring}." if self.scoring else None

    def model_of(self, index: int) -> Architecture:
        return self.models[self.of_image[index]]

    def shares(self, indices: np.ndarray) -> Iterator[tuple[Architecture, np.ndarray]]:
        """Each model that has some of these images, with their places in `indices`."""
        for number, model in enumerate(self.models):
            places = np.flatnonzero(self.of_image[indices] == number)
            if len(places):
                yield model, places
