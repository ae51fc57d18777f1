"""Measuring a model after each epoch, and keeping the weights of the epoch that did best."""

import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from capsx.api.passes import class_scores, stream
from capsx.core import Architecture, CapsxWarning, Dataset, ImageBatch, margin_loss
from capsx.data.matching import for_model
from capsx.data.splits.seen import fingerprint
from capsx.drawing.words import listed
from capsx.stats.accuracy import AccuracySummary
from capsx.training.fixed_features import BATCH_SIZE, FrozenPart

_PREFIX = "best/"


class Validation:
    """A model's validation images, or their fixed features where the model has them."""

    def __init__(self, model: Architecture, data: Dataset) -> None:
        data.require_labels("Validation")
        self._model, self.data = model, for_model(data, model)
        model.task.on_data(data.task)  # refuses labels of another form
        self._features: Tensor | None = None

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.data)

    def use_features_of(self, frozen: FrozenPart) -> None:
        self._features = torch.stack(frozen.features(self.data))

    def validate(self) -> dict[str, float]:
        """The accuracy, balanced accuracy and margin loss of the model as it is now.

        Thresholds are still at their default, since those chosen on these images would flatter it.
        """
        data, task, scores = self.data, self._model.task, self._scores()
        correct = task.correct(scores, data.labels, data.top_k)
        summary = AccuracySummary.of(
            data.labels, task.decide(scores), data.classes, correct, data.top_k, task=task
        )
        return {
            "accuracy": summary.accuracy,
            "balanced_accuracy": summary.balanced_accuracy,
            "margin_loss": float(margin_loss(scores, data.labels)),
        }

    def fit_decision(self) -> None:
        """Choose the model's thresholds on these images, if its task has any."""
        task, labels, classes = self._model.task, self.data.labels, self.data.classes
        if not task.chosen_on_validation:
            return
        self._model.task = task.fitted(self._scores(), labels)
        present = task.present(labels, len(classes))
        absent = task.absent(labels, len(classes))
        if lacking := (~present.any(dim=0) | ~absent.any(dim=0)).nonzero()[:, 0].tolist():
            message = (
                f"The {task.chosen_on_validation} of {listed([classes[j] for j in lacking], 10)} "
                "stay at their default, since choosing one needs validation images with the class "
                "and without it. Give more as validation=."
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)

    def _scores(self) -> Tensor:
        if self._features is None:
            return class_scores(self._model, self.data)
        return stream(self._model, self._features, _scores_of_features, batch_size=BATCH_SIZE)


def _scores_of_features(model: Architecture, batch: ImageBatch) -> Tensor:
    return model.trace_features(batch.images).scores


class BestEpoch:
    """Keeps a copy of its weights while training goes on, and its number in `history["best_epoch"]`."""

    def __init__(self, model: Architecture) -> None:
        self._model = model
        self._weights: dict[str, Tensor] = {}

    def consider_last_epoch(self) -> None:
        rows = self._model.history["epochs"]
        if max(rows, key=_merit) is not rows[-1]:
            return
        self._model.history["best_epoch"] = rows[-1]["epoch"]
        self._weights = {
            name: value.to("cpu", copy=True) for name, value in changing_state(self._model).items()
        }

    def restore(self) -> None:
        """Give the model those weights, and drop the copy."""
        rewind(self._model, self._weights)
        self._weights = {}

    def named_state(self) -> dict[str, Tensor]:
        return {_PREFIX + name: value for name, value in self._weights.items()}

    def take_from(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Keep what `named_state` put among these tensors, and return the others."""
        own = [key for key in state if key.startswith(_PREFIX)]
        self._weights = {key.removeprefix(_PREFIX): state[key] for key in own}
        return {key: value for key, value in state.items() if not key.startswith(_PREFIX)}


def _merit(row: Mapping[str, Any]) -> tuple[float, float]:
    """On few images, epochs often tie in accuracy. The lower loss then wins."""
    return row["validation_balanced_accuracy"], -row["validation_margin_loss"]


def changing_state(model: Architecture) -> dict[str, Tensor]:
    """The model's `state_dict` without its frozen weights, which no training changes."""
    frozen = {name for name, each in model.named_parameters() if not each.requires_grad}
    return {name: value for name, value in model.state_dict().items() if name not in frozen}


def rewind(model: Architecture, weights: dict[str, Tensor]) -> None:
    """Go back to a `changing_state` of the same training, of which the model's record still holds."""
    record = model.seen_images
    model.load_state_dict({**model.state_dict(), **weights})
    model.seen_images = record
