"""Accuracy and its companions, from labels and predictions alone, so that reports can use them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from capsx.core.errors import CapsxError

#: A class index, or a right-or-wrong flag, for each image.
PerImage = Tensor | np.ndarray | Sequence[int]
_MOST_NAMES_IN_A_WARNING = 5


def is_correct(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    """(N,) bool: whether each label is among the `top_k` highest scores."""
    if top_k == 1:  # among tied scores, `topk` need not pick the class that `argmax` does
        return scores.argmax(dim=1) == labels
    return (scores.topk(top_k, dim=1).indices == labels[:, None]).any(dim=1)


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

    @classmethod
    def of_scores(
        cls,
        scores: Tensor,
        labels: Tensor,
        classes: Sequence[str],
        top_k: int = 1,
        group_ids: PerImage | None = None,
    ) -> "AccuracySummary":
        """From (N, J) scores. An image is right if its label is among the `top_k` highest."""
        return cls.of(
            labels,
            scores.argmax(dim=1),
            classes,
            is_correct(scores, labels, top_k),
            top_k,
            group_ids,
        )

    @classmethod
    def of(
        cls,
        labels: PerImage,
        predicted: PerImage,
        classes: Sequence[str],
        correct: PerImage | None = None,
        top_k: int = 1,
        group_ids: PerImage | None = None,
    ) -> "AccuracySummary":
        """From class indices. Give `correct` where more than the top class counts as right."""
        from capsx.stats.intervals import balanced_share  # SciPy is slow to import
        from capsx.stats.units import count_units

        ids = None if group_ids is None else _as_integers(group_ids)
        true_classes, top_classes = _as_integers(labels), _as_integers(predicted)
        hits = true_classes == top_classes if correct is None else _as_integers(correct) > 0
        balanced = balanced_accuracy(true_classes, hits)
        unused = np.setdiff1d(true_classes, np.union1d(top_classes, true_classes[hits]))
        present = len(np.unique(true_classes))
        return cls(
            accuracy=float(hits.mean()),
            balanced_accuracy=balanced,
            majority_share=float(np.bincount(true_classes).max() / len(true_classes)),
            never_predicted=tuple(str(classes[index]) for index in unused.tolist()),
            chance=min(1.0, top_k / (present if present > top_k else len(classes))),
            balanced_low=balanced_share(hits, true_classes, ids).low,
            units=count_units(len(hits), ids),
        )

    def __str__(self) -> str:
        return (
            f"Accuracy: {self.accuracy:.2%} (balanced accuracy {self.balanced_accuracy:.2%}, "
            f"majority's share {self.majority_share:.2%})"
        )

    @property
    def is_near_chance(self) -> bool:
        """The one rule, which allows for the number of units and for uneven classes."""
        return is_near_chance(self.accuracy, self.balanced_accuracy, self.chance, self.balanced_low)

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
