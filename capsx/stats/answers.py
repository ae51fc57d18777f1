"""Which of a model's answers are right. `Task.questions` says what it is asked of each image."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.tasks.task import NO_LABEL, Task
from capsx.stats.intervals import Estimate, balanced_share
from capsx.stats.units import ids_among, unit_ids


class Trials(NamedTuple):
    """`Task.trials`, in the form that the functions for balanced accuracy take."""

    hits: np.ndarray
    kinds: np.ndarray
    group_ids: np.ndarray


@dataclass(frozen=True)
class Answers:
    truth: np.ndarray  #: (N, Q), the number of each true answer, or `NO_LABEL`
    correct: np.ndarray  #: (N,) bool
    trials: Trials
    group_ids: np.ndarray | None

    @classmethod
    def of(
        cls,
        task: Task,
        labels: Tensor,
        predicted: Tensor,
        correct: Tensor | None = None,
        group_ids: np.ndarray | None = None,
    ) -> "Answers":
        """Give `correct` where more than the top class counts as right."""
        if not (labels != NO_LABEL).any():
            raise CapsxError("There are no images to measure accuracy on.")
        truth = task.answers(labels)
        if correct is None:
            correct = ((task.answers(predicted) == truth) | (truth == NO_LABEL)).all(dim=1)
        images, kinds, hits = (each.numpy() for each in task.trials(predicted, correct, labels))
        trials = Trials(hits, kinds, unit_ids(len(labels), group_ids)[images])
        return cls(truth.numpy(), correct.numpy(), trials, group_ids)

    @property
    def known(self) -> np.ndarray:
        return self.truth != NO_LABEL

    @property
    def counted(self) -> np.ndarray:
        """(N,) bool, the images of which something is known."""
        return np.asarray(self.known.any(axis=1))

    @property
    def majority_share(self) -> float:
        """The accuracy of always giving the commonest answers."""
        truth = self.truth[self.counted]
        kinds, sizes = np.unique(truth.clip(min=0), axis=0, return_counts=True)
        return float(((truth == kinds[sizes.argmax()]) | (truth == NO_LABEL)).all(axis=1).mean())

    @property
    def most_answers(self) -> int:
        """The most different true answers that any question has."""
        return max(len(np.unique(column[column != NO_LABEL])) for column in self.truth.T)

    def ids_of(self, images: np.ndarray) -> np.ndarray | None:
        return ids_among(self.group_ids, images)

    def balanced_accuracy(self) -> Estimate:
        return balanced_share(*self.trials)
