"""The Task interface."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError

#: In place of a label that is not known: a whole image's, or one class's among several.
NO_LABEL = -1


class ScoreReading(NamedTuple):
    """(N, J) scores as the summary figures read them."""

    kind: str  #: what the scores are, as `Classification.score_kind` lists
    chances: np.ndarray  #: in [0, 1], each read as the chance that the image has the class
    claimed: np.ndarray  #: bool, the chances whose calibration is measured
    ranked: np.ndarray  #: what orders the images for each class's AUC


class Task(ABC):
    """What labels mean, and how scores become predictions. A data set and a model each have one.

    Labels are (N,) class indices, or (N, J) where an image may have several classes. Code that
    reads them only through these methods works for every task.
    """

    name: ClassVar[str]
    #: What `fitted` chooses, as "thresholds". Training then keeps validation images for it.
    chosen_on_validation: ClassVar[str] = ""
    #: By which rule, as the end of a sentence of a methods section.
    how_chosen: ClassVar[str] = ""
    #: The name of the function that `probabilities` applies.
    link: ClassVar[str] = "softmax"
    #: What a class's score must beat, in words: the one that its margin is measured from.
    must_beat: ClassVar[str] = "its strongest rival"
    #: The figures that are reported besides accuracy, as `capsx.stats.task_figures` names them.
    figure_names: ClassVar[tuple[str, ...]] = ()
    #: What the two accuracies mean, in a sentence, where a reader would not take it for granted.
    accuracy_note: ClassVar[str] = ""
    #: Which maps a benchmark scores, where that is not one of each correctly classified image.
    scoring_note: ClassVar[str] = ""

    # Labels.

    @abstractmethod
    def checked_labels(self, labels: Tensor, class_count: int) -> Tensor:
        """The labels as integers on the CPU. Raises `CapsxError` if they do not suit the task."""

    @abstractmethod
    def present(self, labels: Tensor, class_count: int) -> Tensor:
        """(N, J) bool, the classes that each image has. Predictions may be given as labels."""

    @abstractmethod
    def known(self, labels: Tensor, class_count: int) -> Tensor:
        """(N, J) bool, False where it is not known whether the image has the class."""

    @abstractmethod
    def renumbered(self, labels: Tensor, places: Tensor, class_count: int) -> Tensor:
        """The labels among `class_count` classes, of which `places[j]` is the old class j."""

    @abstractmethod
    def strata(self, labels: Tensor) -> Tensor:
        """(N,), a number for each kind of image that a sample keeps in proportion."""

    def absent(self, labels: Tensor, class_count: int) -> Tensor:
        """(N, J) bool, the classes that each image is known to lack."""
        return self.known(labels, class_count) & ~self.present(labels, class_count)

    def masked_classes(self, labels: Tensor, class_count: int) -> Tensor:
        """(N, J) bool, the classes whose maps may be scored against an image's one true mask."""
        return torch.ones(len(labels), class_count, dtype=torch.bool, device=labels.device)

    def grades(self, classes: Sequence[str]) -> list[int] | None:
        """Each class's place in their order, from 0; None if they have no order."""
        return None

    def require_one_label(self, reason: str) -> None:  # noqa: B027 (optional)
        """Raise `NotApplicable` with this reason if an image may have several classes."""

    def at_labels(self, values: Tensor, labels: Tensor) -> Tensor:
        """(N, J) values in the form of labels: with one label, only the labelled class's."""
        return values.gather(1, labels[:, None])[:, 0]

    def renamed(self, names: Mapping[str, str]) -> "Task":
        """The task once each class, in their order, has been given the name that it maps to."""
        return self

    def label_name(self, label: Tensor, classes: Sequence[str]) -> str:
        """One image's label or prediction in words, such as "sea" or "sea + sunset"."""
        if (label == NO_LABEL).all():
            return "unknown"
        present = self.present(label[None], len(classes))[0].tolist()
        names = [name for name, is_present in zip(classes, present, strict=True) if is_present]
        return " + ".join(names) if names else "none"

    # The decision.

    @abstractmethod
    def decide(self, scores: Tensor) -> Tensor:
        """The predictions from (N, J) scores, in the form of labels."""

    @abstractmethod
    def class_margins(self, scores: Tensor) -> Tensor:
        """(N, J), each score less the one that it must beat for its class to be predicted."""

    @abstractmethod
    def default_class(self, scores: Tensor) -> Tensor:
        """(N,), the class to explain if none is named: the one with the largest margin."""

    @abstractmethod
    def correct(self, scores: Tensor, labels: Tensor, top_k: int = 1) -> Tensor:
        """(N,) bool: whether the model is right about all that is known of each image."""

    def decides_by_order(self) -> bool:
        """Whether scores may be rescaled in any way that keeps their order, as `wrap` must know."""
        return True

    def with_thresholds(self, thresholds: Tensor) -> "Task":
        """The task that predicts each class whose score reaches its one of these (J,) values."""
        raise CapsxError(
            f"The task {self.name} predicts the class with the highest score, so it has no "
            'thresholds. If an image may have several classes, give task="multilabel".'
        )

    def predicted_classes(self, scores: Tensor) -> Tensor:
        """(N, J) bool, the classes that are predicted."""
        return self.present(self.decide(scores), scores.shape[1])

    def margins(self, scores: Tensor, targets: Tensor) -> Tensor:
        """(N,), the margin of one class in each image."""
        return self.class_margins(scores).gather(1, targets[:, None])[:, 0]

    def rival_count(self, class_count: int) -> int:
        """How many other classes each one must beat to be predicted."""
        return class_count - 1

    def among_rivals(self, scores: Tensor) -> Tensor:
        """(N, J), a softmax over the scores of classes that compete. Others keep their scores."""
        return scores.softmax(dim=1)

    def explained_classes(self, scores: Tensor) -> Tensor:
        """(N, J) bool, those that get a map: each predicted class, or else the default one."""
        default = self.default_class(scores)[:, None]
        return self.predicted_classes(scores).scatter(1, default, True)

    def class_thresholds(self, scores: Tensor) -> Tensor | None:
        """(N, J), the fixed score that each class must reach; None where the classes compete."""
        return None

    def disputed(self, scores: Tensor, labels: Tensor) -> Tensor:
        """(N, J) bool, each label that the model contradicts. A wrong label counts once."""
        return self.present(labels, scores.shape[1]) & ~self.predicted_classes(scores)

    def trials(
        self, predicted: Tensor, correct: Tensor, labels: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The answers that balanced accuracy counts: each one's image, its kind, and if it is right.

        The balanced accuracy is the mean, over the kinds, of the share that is right.
        """
        return torch.arange(len(labels), device=labels.device), labels, correct

    # The summary figures. A model answers one question about an image, or one for each class.

    @abstractmethod
    def questions(self, class_count: int) -> list[list[int]]:
        """The classes that each of the Q questions is about."""

    @abstractmethod
    def answer_count(self, class_count: int) -> int:
        """How many answers each question has."""

    def answers(self, labels: Tensor) -> Tensor:
        """(N, Q), the number of each question's true answer, or `NO_LABEL`."""
        return labels.reshape(len(labels), -1)

    def confusions(self, predicted: Tensor, labels: Tensor, class_count: int) -> list[list[int]]:
        """Counts, by label and then by prediction. Empty where no class is given for another."""
        return []

    @abstractmethod
    def read_scores(self, scores: np.ndarray) -> ScoreReading:
        """From (N, J) scores of any kind."""

    # Training.

    @abstractmethod
    def cross_entropy(self, logits: Tensor, labels: Tensor) -> Tensor:
        """The usual loss of a network that has no capsules, as a mean over images."""

    @abstractmethod
    def probabilities(self, logits: Tensor) -> Tensor:
        """(N, J), the scores that `cross_entropy` fits."""

    @abstractmethod
    def logits(self, probabilities: Tensor) -> Tensor:
        """(N, J), logits that have these `probabilities`."""

    @abstractmethod
    def spread_loss(self, scores: Tensor, labels: Tensor, margin: float) -> Tensor:
        """The loss of matrix capsules, which parts present classes from absent ones by `margin`."""

    def fitted(self, scores: Tensor, labels: Tensor) -> "Task":
        """The task with its decision chosen on these validation images."""
        return self

    # Between data, models and files.

    def for_model(self, class_count: int) -> "Task":
        """The task that a new model gets, which can decide before it has been fitted."""
        return self

    def on_data(self, data_task: "Task") -> "Task":
        """The task by which a model with this one is scored on data with that one.

        Raises:
            CapsxError: if one has a single label for each image, and the other has several.
        """
        if data_task.name != self.name:
            raise CapsxError(
                f"The model's task is {self.name}, and the data's is {data_task.name}. Open the "
                "data with the model's task=. To change a model's, train it on that data, or give "
                "task= when you wrap it."
            )
        return self

    def out_of_fold(self, tasks: Sequence["Task"], folds: Tensor) -> "Task":
        """The task of N images, of which image i is decided as `tasks[folds[i]]` decides."""
        return self

    def of_images(self, rows: Any) -> "Task":
        """The task of some of those N images. `rows` indexes them as it does their scores."""
        return self

    def of_classes(self, indices: Sequence[int]) -> "Task":
        """The task of a model that has only these of the classes, in this order."""
        return self

    def mean_of(self, tasks: Sequence["Task"]) -> "Task":
        """The task of a model whose scores are the mean of those of models with these tasks."""
        return self

    def stored(self) -> dict[str, Any]:
        """As JSON, for `task_from`."""
        return {"name": self.name}

    def __str__(self) -> str:
        return self.name


def in_own_columns(classes: Tensor, class_count: int) -> Tensor:
    """(N, J) bool from (N,) class indices. `NO_LABEL` has no column."""
    return classes[:, None] == torch.arange(class_count, device=classes.device)


def are_logits(scores: np.ndarray) -> bool:
    """Whether they leave [0, 1], by more than rounding explains."""
    return bool(scores.min() < 0 or scores.max() > 1 + 1e-4)
