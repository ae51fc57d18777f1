"""Labelled images with a model's scores, and the figures of each class and of all together."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor

from capsx.core.tasks.task import Task
from capsx.stats import grades, intervals
from capsx.stats.answers import Answers
from capsx.stats.average_precision import average_precision
from capsx.stats.intervals import Estimate, Measured
from capsx.stats.units import ids_among, unit_ids


class ScoredImages:
    """A class's figures leave out the images of which it is not known whether they have it."""

    def __init__(
        self,
        scores: Tensor,
        labels: Tensor,
        classes: Sequence[str],
        task: Task,
        group_ids: np.ndarray | None = None,
        correct: Tensor | None = None,
    ) -> None:
        predicted, count = task.decide(scores), len(classes)
        self.labels, self.predicted, self.group_ids = labels.numpy(), predicted.numpy(), group_ids
        self.scores, self.classes, self.task = scores, classes, task
        self.answers = Answers.of(task, labels, predicted, correct, group_ids)
        self.reading = task.read_scores(scores.double().numpy())
        #: These three are (N, J) bool.
        self.known = task.known(labels, count).numpy()
        self.present = task.present(labels, count).numpy()
        self.given = task.present(predicted, count).numpy()
        #: The classes that some images have and some lack. Only those can be ranked.
        self.rankable: list[int] = np.flatnonzero(
            self.present.any(axis=0) & (self.known & ~self.present).any(axis=0)
        ).tolist()

    def of_classes(self, indices: Sequence[int]) -> "ScoredImages":
        """With only these classes, in this order. Each must be a question of its own."""
        columns = list(indices)
        scores, labels = self.scores[:, columns], torch.from_numpy(self.labels[:, columns])
        names = [self.classes[index] for index in columns]
        return ScoredImages(scores, labels, names, self.task.of_classes(columns), self.group_ids)

    def question_of(self, index: int) -> int:
        questions = self.task.questions(len(self.classes))
        return next(number for number, classes in enumerate(questions) if index in classes)

    @cached_property
    def right(self) -> np.ndarray:
        """(N, Q) bool. A label among the top few classes may be right and not be the prediction."""
        predicted = self.task.answers(torch.from_numpy(self.predicted)).numpy()
        return (predicted == self.answers.truth) | self.answers.correct[:, None]

    def of_class(self, index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Which of the known images have the class, what ranks them, and their units."""
        rows = self.known[:, index]
        ids = ids_among(self.group_ids, rows)
        return self.present[rows, index], self.reading.ranked[rows, index], ids

    @cached_property
    def aucs(self) -> dict[int, Measured]:
        """By class, with a term for each of its known images."""
        return {index: _auc(*self.of_class(index)) for index in self.rankable}

    @cached_property
    def average_precisions(self) -> dict[int, Measured]:
        """Likewise."""
        return {index: average_precision(*self.of_class(index)) for index in self.rankable}

    def mean_auc(self) -> Measured | None:
        """It has a term for each trial. The AUCs of one question's classes share one interval."""
        terms, found = np.zeros(self.answers.truth.shape), {}
        for question, classes in enumerate(self.task.questions(len(self.classes))):
            if not (aucs := [self.aucs[index] for index in classes if index in self.aucs]):
                continue
            rows = self.answers.known[:, question]
            terms[rows, question] = np.sum([each.influence for each in aucs], axis=0) / len(aucs)
            found[question] = intervals.auc_with_interval(
                float(np.mean([each.estimate.value for each in aucs])),
                terms[rows, question],
                self.answers.truth[rows, question],
                ids_among(self.group_ids, rows),
            )
        if not found:
            return None
        in_trials = self.answers.known & np.isin(
            np.arange(self.answers.truth.shape[1]), list(found)
        )
        return Measured(self._mean(found, terms), terms[in_trials] / len(found))

    def mean_average_precision(self) -> Measured | None:
        terms, found = np.zeros(self.known.shape), {}
        for index, each in self.average_precisions.items():
            found[index], terms[self.known[:, index], index] = each
        return Measured(self._mean(found, terms), terms.sum(axis=1) / len(found)) if found else None

    def mean_sensitivity(self) -> Measured | None:
        return self._mean_share(self.present)

    def mean_specificity(self) -> Measured | None:
        return self._mean_share(self.known & ~self.present)

    def kappa(self) -> Measured | None:
        return self._of_grades(grades.quadratic_kappa)

    def mean_absolute_error(self) -> Measured | None:
        return self._of_grades(grades.mean_absolute_error)

    def _of_grades(self, measure: Callable[..., Measured | None]) -> Measured | None:
        places = np.array(self.task.grades(self.classes))
        return measure(places[self.labels], places[self.predicted], self.group_ids)

    def _mean(self, estimates: dict[int, Estimate], terms: np.ndarray) -> Estimate:
        """Of figures that are keyed by their columns in `terms`."""
        units = unit_ids(len(terms), self.group_ids)
        totals = np.stack([np.bincount(units, terms[:, column]) for column in estimates])
        return intervals.mean_of_correlated(list(estimates.values()), totals)

    def _mean_share(self, cells: np.ndarray) -> Measured | None:
        """The rankable classes' mean of the share of their marked cells that is right."""
        if not self.rankable:
            return None
        cells, right = cells[:, self.rankable], (self.given == self.present)[:, self.rankable]
        images, classes = np.nonzero(cells)
        units = unit_ids(len(cells), self.group_ids)[images]
        sizes = cells.sum(axis=0)
        terms = cells * (right - (right & cells).sum(axis=0) / sizes) / sizes
        return Measured(intervals.balanced_share(right[cells], classes, units), terms.mean(axis=1))


def _auc(is_positive: np.ndarray, ranked: np.ndarray, group_ids: np.ndarray | None) -> Measured:
    auc = float(roc_auc_score(is_positive, ranked))
    influence = intervals.auc_influence(is_positive, ranked)
    return Measured(intervals.auc_with_interval(auc, influence, is_positive, group_ids), influence)
