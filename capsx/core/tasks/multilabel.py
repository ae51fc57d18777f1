"""The task in which an image has any number of classes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core.errors import CapsxError, NotApplicable
from capsx.core.tasks.task import NO_LABEL, ScoreReading, Task, are_logits

#: Halfway between the lengths that the margin loss asks of an absent class and a present one.
DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True, eq=False)
class Multilabel(Task):
    """Any number of classes for each image. A class is predicted if its score reaches a threshold.

    Labels are (N, J): 1 where the image has the class, 0 where it does not, and -1 if unknown.
    """

    name: ClassVar[str] = "multilabel"
    chosen_on_validation: ClassVar[str] = "thresholds"
    how_chosen: ClassVar[str] = "for each class's highest sum of sensitivity and specificity"
    link: ClassVar[str] = "sigmoid"
    must_beat: ClassVar[str] = "its threshold"
    figure_names: ClassVar[tuple[str, ...]] = (
        "mean_auc",
        "mean_average_precision",
        "mean_sensitivity",
        "mean_specificity",
    )
    scoring_note: ClassVar[str] = (
        "Maps are scored class by class: an image counts as correctly classified for each class "
        "that it has and that is predicted, whatever is said of the others. All the maps of an "
        "image count as one unit in an interval."
    )
    accuracy_note: ClassVar[str] = (
        "An image counts as right if all its known labels are, and the balanced accuracy is the "
        "classes' mean of (sensitivity + specificity) / 2."
    )
    #: (J,) on the CPU, or (N, J) for images that are scored out of fold. A data set has none.
    thresholds: Tensor | None = None

    def checked_labels(self, labels: Tensor, class_count: int) -> Tensor:
        if labels.ndim != 2 or labels.shape[1] != class_count:
            raise CapsxError(
                f"The labels have the shape {tuple(labels.shape)}, and the task {self.name} needs a "
                f"column for each of the {class_count} classes."
            )
        labels = labels.cpu().double().nan_to_num(NO_LABEL)
        if len(others := labels[(labels != 0) & (labels != 1) & (labels != NO_LABEL)]):
            raise CapsxError(
                f"A label is {float(others[0]):g}. With a column for each class, each must be 1 or "
                "0, or else -1 or NaN if it is unknown."
            )
        return labels.long()

    def present(self, labels: Tensor, class_count: int) -> Tensor:
        return labels == 1

    def known(self, labels: Tensor, class_count: int) -> Tensor:
        return labels != NO_LABEL

    def renumbered(self, labels: Tensor, places: Tensor, class_count: int) -> Tensor:
        """Nothing is known of a class that the labels had no column for."""
        moved = labels.new_full((len(labels), class_count), NO_LABEL)
        moved[:, places] = labels
        return moved

    def strata(self, labels: Tensor) -> Tensor:
        """Each image's rarest class, or J if it has none. Sets of classes would be too many."""
        present = labels == 1
        sizes = torch.where(present, present.sum(dim=0), len(labels) + 1)
        return torch.where(present.any(dim=1), sizes.argmin(dim=1), labels.shape[1])

    def require_one_label(self, reason: str) -> None:
        raise NotApplicable(reason)

    def at_labels(self, values: Tensor, labels: Tensor) -> Tensor:
        return values

    def masked_classes(self, labels: Tensor, class_count: int) -> Tensor:
        """One mask of an image that may have several classes does not say where each of them is."""
        labels = labels.reshape(len(labels), -1).expand(-1, class_count)  # unlabelled ones are (N,)
        return (labels == 1) & ((labels != 0).sum(dim=1, keepdim=True) == 1)

    def rival_count(self, class_count: int) -> int:
        return 0

    def among_rivals(self, scores: Tensor) -> Tensor:
        return scores

    def decide(self, scores: Tensor) -> Tensor:
        return (self.class_margins(scores) >= 0).long()

    def class_margins(self, scores: Tensor) -> Tensor:
        thresholds = self._thresholds()
        if thresholds.shape not in (scores.shape, scores.shape[1:]):
            raise CapsxError(
                f"Scores of the shape {tuple(scores.shape)} do not fit thresholds of the shape "
                f"{tuple(thresholds.shape)}. For some of a run's images, use task.of_images(rows)."
            )
        return scores - _beside(scores, thresholds)

    def default_class(self, scores: Tensor) -> Tensor:
        return self.class_margins(scores).argmax(dim=1)

    def correct(self, scores: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
        return ((self.decide(scores) == labels) | (labels == NO_LABEL)).all(dim=1)

    def class_thresholds(self, scores: Tensor) -> Tensor:
        return _beside(scores, self._thresholds()).expand_as(scores)

    def disputed(self, scores: Tensor, labels: Tensor) -> Tensor:
        return (self.decide(scores) != labels) & (labels != NO_LABEL)

    def trials(
        self, predicted: Tensor, correct: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """A class's positives are one kind, and its negatives another. It needs both to count."""
        has_both = (labels == 1).any(dim=0) & (labels == 0).any(dim=0)
        counted = (labels != NO_LABEL) & (has_both | ~has_both.any())
        images, classes = counted.nonzero().T
        return images, 2 * classes + labels[counted], (predicted == labels)[counted]

    def questions(self, class_count: int) -> list[list[int]]:
        return [[index] for index in range(class_count)]

    def answer_count(self, class_count: int) -> int:
        return 2

    def read_scores(self, scores: np.ndarray) -> ScoreReading:
        from scipy.special import expit  # SciPy is slow to import

        scores, every = scores.astype(np.float64), np.ones(scores.shape, dtype=bool)
        if are_logits(scores):
            return ScoreReading("independent logits", expit(scores), every, scores)
        return ScoreReading("independent", scores.clip(0, 1), every, scores)

    def decides_by_order(self) -> bool:
        return False

    def with_thresholds(self, thresholds: Tensor) -> "Multilabel":
        return Multilabel(thresholds.detach().float().cpu().clone())

    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        losses = F.binary_cross_entropy_with_logits(
            logits, (labels == 1).to(logits), reduction="none"
        )
        return (losses * (labels != NO_LABEL)).sum(dim=1).mean()

    def probabilities(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def logits(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit(eps=1e-7)

    def spread_loss(self, scores: Tensor, labels: Tensor, margin: float) -> Tensor:
        """The gap lies around one level in all images, since a threshold is the same for all."""
        lead = torch.where(labels == 1, scores - DEFAULT_THRESHOLD, DEFAULT_THRESHOLD - scores)
        shortfall = F.relu(margin / 2 - lead) * (labels != NO_LABEL)
        return shortfall.square().sum(dim=1).mean()

    def fitted(self, scores: Tensor, labels: Tensor) -> "Multilabel":
        columns = zip(scores.cpu().float().T, labels.cpu().T, strict=True)
        chosen = [_best_threshold(*column) for column in columns]
        return Multilabel(torch.tensor(chosen, device="cpu"))

    def for_model(self, class_count: int) -> "Multilabel":
        if self.thresholds is not None:
            return self
        return Multilabel(torch.full((class_count,), DEFAULT_THRESHOLD, device="cpu"))

    def out_of_fold(self, tasks: Sequence[Task], folds: Tensor) -> "Multilabel":
        return Multilabel(_stacked_thresholds(tasks)[folds])

    def of_images(self, rows: Any) -> "Multilabel":
        if self.thresholds is None or self.thresholds.ndim == 1:
            return self
        return Multilabel(self.thresholds[rows])

    def of_classes(self, indices: Sequence[int]) -> "Multilabel":
        return Multilabel(self._thresholds()[..., list(indices)])

    def mean_of(self, tasks: Sequence[Task]) -> "Multilabel":
        return Multilabel(_stacked_thresholds(tasks).mean(dim=0))

    def stored(self) -> dict[str, Any]:
        if self.thresholds is None:
            return {"name": self.name}
        return {"name": self.name, "thresholds": self.thresholds.tolist()}

    def _thresholds(self) -> Tensor:
        if self.thresholds is None:
            raise CapsxError(
                "A data set's task has no thresholds. Ask the task of the model or of the run."
            )
        return self.thresholds


def _beside(scores: Tensor, thresholds: Tensor) -> Tensor:
    """A model's thresholds are uploaded once, since each upload waits for the device."""
    if thresholds.device == scores.device or thresholds.ndim > 1:
        return thresholds.to(scores)
    return _uploaded(tuple(thresholds.tolist()), scores.device, scores.dtype).clone()


@lru_cache(maxsize=64)
def _uploaded(values: tuple[float, ...], device: torch.device, dtype: torch.dtype) -> Tensor:
    return torch.tensor(values, dtype=dtype, device=device)


def _stacked_thresholds(tasks: Sequence[Task]) -> Tensor:
    own = [task._thresholds() for task in tasks if isinstance(task, Multilabel)]
    if len(own) < len(tasks):
        raise CapsxError("These models have different tasks, so they are not one set of folds.")
    return torch.stack(own)


def _best_threshold(scores: Tensor, labels: Tensor) -> float:
    """The one with the highest sum of sensitivity and specificity, halfway between two scores.

    It is the default if these images cannot show a better one, as when none has the class.
    """
    positive, negative = scores[labels == 1].sort().values, scores[labels == 0].sort().values
    values = torch.cat([positive, negative]).unique()
    if not len(positive) or not len(negative) or len(values) == 1:
        return DEFAULT_THRESHOLD
    lower, upper = values[:-1], values[1:]
    missed, rejected = torch.searchsorted(positive, upper), torch.searchsorted(negative, upper)
    merits = rejected * len(positive) - missed * len(negative)  # whole numbers, so ties are exact
    best = torch.where(
        merits == merits.max(), upper - lower, -1
    ).argmax()  # the widest gap of those
    halfway = (lower[best] + upper[best]) / 2
    return float(halfway if halfway > lower[best] else upper[best])
