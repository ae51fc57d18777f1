"""Accuracy and its companions, from labels and predictions alone, so that reports can use them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task

if TYPE_CHECKING:
    from capsx.stats.intervals import Estimate

#: A class index, or a right-or-wrong flag, for each image.
PerImage = Tensor | np.ndarray | Sequence[int]
_MOST_NAMES_IN_A_WARNING = 5


def is_correct(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    """(N,) bool: whether each image's one label is among the `top_k` highest scores."""
    MULTICLASS.checked_labels(labels[:0], scores.shape[1])
    return MULTICLASS.correct(scores, labels, top_k)


def task_labels(labels: PerImage, task: Task) -> Tensor:
    """As integers on the CPU. Labels of another task are refused, since they would broadcast."""
    found = torch.from_numpy(_as_integers(labels))
    task.checked_labels(found[:0], found.shape[-1])
    return found


def is_near_chance(
    accuracy: float, balanced: float | None, chance: float, balanced_low: float | None = None
) -> bool:
    """Whether the model is not shown to beat guessing, or beats it by little.

    It is not shown if the balanced accuracy's interval, from `balanced_low`, reaches down to chance.
    Little is less than a fifth of the way from chance to perfect, in either accuracy.
    """
    if balanced_low is not None and balanced_low <= chance:
        return True
    return min(accuracy, accuracy if balanced is None else balanced) < chance + 0.2 * (1 - chance)


def chance_warning(name: str, figures: str) -> str:
    return (
        f"The accuracy of {name} is near chance ({figures}), so explanations of it mean little. "
        "Check its training, preprocessing, normalisation and class order."
    )


def balanced_accuracy(labels: PerImage, correct: PerImage) -> float:
    """The mean, over the classes that have images, of the share of each that is right.

    Examples:
        >>> balanced_accuracy([0, 0, 0, 1], [True, True, True, False])
        0.5
    """
    true_classes, hits = _as_integers(labels), _as_integers(correct)
    if not len(true_classes):
        raise CapsxError("There are no images to measure accuracy on.")
    sizes = np.bincount(true_classes)
    hits_by_class = np.bincount(true_classes, weights=hits)
    return float(np.mean(hits_by_class[sizes > 0] / sizes[sizes > 0]))


@dataclass(frozen=True)
class AccuracySummary:
    """Accuracy, with the figures that show whether it means anything."""

    accuracy: float
    balanced_accuracy: float
    #: The largest class's share of the images: the accuracy of always naming that class.
    majority_share: float
    #: The names of the classes that have images and that the model gives to none.
    never_predicted: tuple[str, ...] = ()
    #: The balanced accuracy of guessing among the classes that have images. If those are too few
    #: for such a guess to be wrong, it is that of guessing among all the classes.
    chance: float = 0.0
    #: The lower end of the balanced accuracy's 95% interval.
    balanced_low: float | None = None
    #: How many independent units, such as patients, the images come from.
    units: int | None = None
    #: The share of the known labels that are right. With one label for each image, the accuracy.
    label_accuracy: float | None = None
    #: The task's own figures, such as `mean_auc` or `kappa`. Only `of_scores` measures them.
    figures: Mapping[str, "Estimate"] = field(default_factory=dict, hash=False)
    #: What the two accuracies mean, where the task has to say so.
    definition: str = ""

    @classmethod
    def of_scores(
        cls,
        scores: Tensor,
        labels: Tensor,
        classes: Sequence[str],
        top_k: int = 1,
        group_ids: PerImage | None = None,
        *,
        task: Task = MULTICLASS,
    ) -> "AccuracySummary":
        """From (N, J) scores, as the task of the model or of the run decides on them.

        With one label, an image is right if that is among the `top_k` highest scores.
        """
        from capsx.stats.task_figures import task_figures  # SciPy is slow to import

        scores, labels = scores.detach().cpu(), task_labels(labels, task)
        ids = None if group_ids is None else _as_integers(group_ids)
        predicted, correct = task.decide(scores), task.correct(scores, labels, top_k)
        summary = cls.of(labels, predicted, classes, correct, top_k, ids, task=task)
        return replace(summary, figures=task_figures(scores, labels, classes, task, ids))

    @classmethod
    def of(
        cls,
        labels: PerImage,
        predicted: PerImage,
        classes: Sequence[str],
        correct: PerImage | None = None,
        top_k: int = 1,
        group_ids: PerImage | None = None,
        *,
        task: Task = MULTICLASS,
    ) -> "AccuracySummary":
        """From what `task.decide` gave. Give `correct` where more than the top class is right.

        An image of which no label is known is left out.
        """
        from capsx.stats.answers import Answers  # SciPy is slow to import
        from capsx.stats.units import count_units

        truth, decided = task_labels(labels, task), task_labels(predicted, task)
        flags = None if correct is None else torch.from_numpy(_as_integers(correct) > 0)
        ids = None if group_ids is None else _as_integers(group_ids)
        answers = Answers.of(task, truth, decided, flags, ids)
        has, given = (task.present(each, len(classes)).numpy() for each in (truth, decided))
        unused = has.any(axis=0) & ~given.any(axis=0) & ~has[answers.correct].any(axis=0)
        counted, balanced = answers.counted, answers.balanced_accuracy()
        options = answers.most_answers
        if options <= top_k:
            options = task.answer_count(len(classes))
        return cls(
            accuracy=float(answers.correct[counted].mean()),
            balanced_accuracy=balanced.value,
            majority_share=answers.majority_share,
            never_predicted=tuple(str(classes[index]) for index in np.flatnonzero(unused).tolist()),
            chance=min(1.0, top_k / options),
            balanced_low=balanced.low,
            units=count_units(int(counted.sum()), answers.ids_of(counted)),
            label_accuracy=float(answers.trials.hits.mean()),
            definition=task.accuracy_note,
        )

    def __str__(self) -> str:
        from capsx.stats.task_figures import described

        accuracy = (
            f"Accuracy: {self.accuracy:.2%} (balanced accuracy {self.balanced_accuracy:.2%}, "
            f"majority's share {self.majority_share:.2%})"
        )
        own = [f"{name}: {text}" for name, text in described(self.figures).items()]
        return "\n".join([*own, ". ".join(filter(None, [accuracy, self.definition.rstrip(".")]))])

    @property
    def is_near_chance(self) -> bool:
        """The one rule, which allows for the number of units and for uneven classes."""
        # Chance is that of one label. All of an image's labels are right far less often.
        accuracy = self.accuracy if self.label_accuracy is None else self.label_accuracy
        return is_near_chance(accuracy, self.balanced_accuracy, self.chance, self.balanced_low)

    def chance_warning(self, model_name: str) -> str | None:
        """A warning if the model does little better than guessing."""
        if not self.is_near_chance:
            return None
        figures = (
            f"accuracy {self.accuracy:.1%}, balanced accuracy {self.balanced_accuracy:.1%}, "
            f"majority's share {self.majority_share:.1%}, chance {self.chance:.1%}"
        )
        if self.balanced_low is not None and self.balanced_low <= self.chance:
            figures += f"; the balanced accuracy may be as low as {self.balanced_low:.1%}"
        return chance_warning(model_name, figures)

    def warning(self, model_name: str) -> str | None:
        """A warning if the model never predicts a class that has images."""
        if not self.never_predicted:
            return None
        names = ", ".join(map(repr, self.never_predicted[:_MOST_NAMES_IN_A_WARNING]))
        if (unnamed := len(self.never_predicted) - _MOST_NAMES_IN_A_WARNING) > 0:
            names += f" and {unnamed} more"
        noun = "class" if len(self.never_predicted) == 1 else "classes"
        return (
            f"On these images, {model_name} never predicts the {noun} {names}. Its accuracy is "
            f"{self.accuracy:.1%}, its balanced accuracy is {self.balanced_accuracy:.1%}, and "
            f"the largest class holds {self.majority_share:.1%} of the images. Train for longer "
            "or with balanced classes before you trust its explanations or rankings."
        )


def _as_integers(values: PerImage) -> np.ndarray:
    return np.asarray(values.cpu() if isinstance(values, Tensor) else values).astype(np.int64)
