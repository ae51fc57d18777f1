"""Tasks in which each image has one class."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.errors import CapsxError
from capsx.core.tasks.task import NO_LABEL, ScoreReading, Task, are_logits, in_own_columns


@dataclass(frozen=True)
class Multiclass(Task):
    """One class for each image. The prediction is the class with the highest score."""

    name: ClassVar[str] = "multiclass"

    def checked_labels(self, labels: Tensor, class_count: int) -> Tensor:
        if labels.ndim != 1:
            raise CapsxError(
                f"The labels have the shape {tuple(labels.shape)}, and the task {self.name} needs "
                'one class index for each image. For a column for each class, give task="multilabel".'
            )
        if len(labels) and not 0 <= labels.min() <= labels.max() < class_count:
            raise CapsxError(
                f"Labels run from {int(labels.min())} to {int(labels.max())}; with "
                f"{class_count} classes they must be from 0 to {class_count - 1}."
            )
        return labels.long().cpu()

    def present(self, labels: Tensor, class_count: int) -> Tensor:
        return in_own_columns(labels, class_count)

    def known(self, labels: Tensor, class_count: int) -> Tensor:
        return (labels != NO_LABEL)[:, None].repeat(1, class_count)

    def renumbered(self, labels: Tensor, places: Tensor, class_count: int) -> Tensor:
        return places[labels]

    def strata(self, labels: Tensor) -> Tensor:
        return labels

    def decide(self, scores: Tensor) -> Tensor:
        return scores.argmax(dim=1)

    def class_margins(self, scores: Tensor) -> Tensor:
        is_top = self.predicted_classes(scores)
        highest = scores.amax(dim=1, keepdim=True)
        if scores.shape[1] == 1:
            return scores - highest
        second = scores.masked_fill(is_top, -torch.inf).amax(dim=1, keepdim=True)
        return scores - torch.where(is_top, second, highest)

    def default_class(self, scores: Tensor) -> Tensor:
        return self.decide(scores)

    def correct(self, scores: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
        if top_k == 1:  # among tied scores, `topk` need not pick the class that `argmax` does
            return self.decide(scores) == labels
        return (scores.topk(top_k, dim=1).indices == labels[:, None]).any(dim=1)

    def questions(self, class_count: int) -> list[list[int]]:
        return [list(range(class_count))]

    def answer_count(self, class_count: int) -> int:
        return class_count

    def confusions(self, predicted: Tensor, labels: Tensor, class_count: int) -> list[list[int]]:
        cells = torch.bincount(labels * class_count + predicted, minlength=class_count**2)
        return cells.view(class_count, class_count).tolist()

    def read_scores(self, scores: np.ndarray) -> ScoreReading:
        """Images are ranked by a score over their sum, so that a class's rivals count against it."""
        from scipy.special import softmax  # SciPy is slow to import

        scores = scores.astype(np.float64)
        if are_logits(scores):
            kind, chances = "logits", softmax(scores, axis=1)
        else:
            sum_to_one = np.allclose(scores.sum(axis=1), 1, rtol=0, atol=1e-4)
            kind, chances = "probabilities" if sum_to_one else "lengths", scores.clip(0, 1)
        totals, even = chances.sum(axis=1, keepdims=True), 1 / scores.shape[1]
        shares = np.divide(chances, totals, out=np.full_like(chances, even), where=totals > 0)
        is_top = scores.argmax(axis=1)[:, None] == np.arange(scores.shape[1])
        return ScoreReading(kind, chances, is_top, shares)

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels)

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.softmax(dim=1)

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.log()

    def spread_loss(self, scores: Tensor, labels: Tensor, margin: float) -> Tensor:
        lead = scores.gather(1, labels[:, None]) - scores
        shortfall = F.relu(margin - lead).scatter(1, labels[:, None], 0.0)
        return shortfall.square().sum(dim=1).mean()

    def on_data(self, data_task: Task) -> Task:
        # An order changes no prediction, so it may come from either side. The data's comes first.
        if isinstance(data_task, Ordinal):
            return data_task
        return self if isinstance(data_task, Multiclass) else super().on_data(data_task)


@dataclass(frozen=True)
class Ordinal(Multiclass):
    """One class for each image, from classes that have an order, such as grades of a disease."""

    name: ClassVar[str] = "ordinal"
    figure_names: ClassVar[tuple[str, ...]] = ("kappa", "mean_absolute_error")
    #: The classes' names from the lowest grade up. If it is empty, their own order is the one.
    order: tuple[str, ...] = ()

    def grades(self, classes: Sequence[str]) -> list[int]:
        if not self.order:
            return list(range(len(classes)))
        if strangers := [name for name in classes if name not in self.order]:
            raise CapsxError(
                f"The class {strangers[0]!r} has no place in the order {', '.join(self.order)}."
            )
        return [self.order.index(name) for name in classes]

    def renamed(self, names: Mapping[str, str]) -> "Ordinal":
        return Ordinal(tuple(names.get(name, name) for name in self.order or names))

    def on_data(self, data_task: Task) -> Task:
        # Data that lacks some grades must not bring the others closer together.
        if isinstance(data_task, Ordinal) and data_task.order:
            shared = tuple(name for name in self.order if name in data_task.order)
            if shared == data_task.order:
                return self
        return super().on_data(data_task)

    def stored(self) -> dict[str, Any]:
        return {"name": self.name, "order": list(self.order)}


MULTICLASS = Multiclass()
