"""The images on which a model is measured after each epoch."""

from functools import cached_property, partial

import torch
from torch import Tensor

from capsx.core import Architecture, Dataset, margin_loss
from capsx.data.matching import for_model
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.stats.accuracy import balanced_accuracy, is_correct
from capsx.training.accuracy import assess
from capsx.training.fixed_features import BATCH_SIZE, FrozenPart
from capsx.training.images import TrainingImages


class Validation:
    """Gives the figures of `assess`, from fixed features where the model has them."""

    def __init__(self, model: Architecture, data: Dataset) -> None:
        self._model, self._data = model, for_model(data, model)
        self._features: list[Tensor] = []

    @cached_property
    def fingerprint(self) -> str:
        return TrainingImages(self._data).fingerprint

    def use_features_of(self, frozen: FrozenPart) -> None:
        batches = (images for images, _ in self._data.batches(BATCH_SIZE))
        self._features = frozen.features(batches, len(self._data))

    def measure(self) -> dict[str, float]:
        if not self._features:
            return assess(self._model, self._data)
        with evaluating(self._model) as ready, torch.no_grad():
            parts = BatchLimit(BATCH_SIZE).over(len(self._data), partial(self._scores, ready))
            scores = torch.cat(list(parts)).cpu()
        labels = self._data.labels.cpu()
        correct = is_correct(scores, labels, self._data.top_k)
        return {
            "accuracy": int(correct.sum()) / len(labels),
            "balanced_accuracy": balanced_accuracy(labels, correct),
            "margin_loss": float(margin_loss(scores, labels)),
        }

    def _scores(self, model: Architecture, rows: slice) -> Tensor:
        return model.trace_features(torch.stack(self._features[rows]).to(model.device)).scores
