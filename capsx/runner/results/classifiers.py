"""How well each of a run's models classifies, from its stored scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch

from capsx.core import Task
from capsx.runner.results.answers import rightly_found, stored_answers, stored_paths
from capsx.runner.results.manifest import Experiment
from capsx.runner.results.store import Store
from capsx.stats.classification import Classification, measure_classification

PREDICTION_COLUMNS = ("dataset", "model", "index", "fold", "unit", "label", "predicted", "correct")


@dataclass(frozen=True, eq=False)
class Classified:
    """One model's answers. Each array has a row for each image, in the split's order."""

    subject: Experiment
    indices: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    predicted: np.ndarray
    correct: np.ndarray
    group_ids: np.ndarray
    #: The number of the fold that held each image out, or None.
    folds: list[int | None]
    paths: list[str | None]
    #: It decides on each image as the model of its fold did.
    task: Task

    @classmethod
    def read(cls, store: Store, experiment: Experiment) -> "Classified | None":
        """None until every fold is classified, and in an older folder, which has no scores."""
        answers = stored_answers(store, experiment)
        if "scores" not in answers:
            return None
        paths, folds, part_of = [], [], []
        for position, part in enumerate(experiment.parts):
            own = stored_paths(store, part)
            paths += own
            folds += [part.fold] * len(own)
            part_of += [position] * len(own)
        order = answers["indices"].argsort()
        tasks = [part.task for part in experiment.parts]
        return cls(
            experiment,
            **{name: values[order] for name, values in answers.items()},
            folds=[folds[place] for place in order],
            paths=[paths[place] for place in order],
            task=tasks[0].out_of_fold(tasks, torch.tensor(part_of)[order]),
        )

    @cached_property
    def figures(self) -> Classification:
        classes, top_k = self.subject.classes, self.subject.top_k
        return measure_classification(
            self.scores, self.labels, classes, self.correct, top_k, self.group_ids, task=self.task
        )

    @cached_property
    def scorable_images(self) -> int:
        """How many have a class that was rightly predicted."""
        labels, predicted, correct = map(
            torch.from_numpy, (self.labels, self.predicted, self.correct)
        )
        found = rightly_found(self.task, labels, predicted, correct, self.scores.shape[1])
        return int(found.any(dim=1).sum())

    def rows(self) -> Iterator[dict[str, Any]]:
        """Its part of predictions.csv."""
        classes, columns = self.subject.classes, score_columns(self.subject)
        labels, predicted = torch.from_numpy(self.labels), torch.from_numpy(self.predicted)
        is_unknown = ~self.task.known(labels, len(classes)).numpy()
        for place, scores in enumerate(self.scores):
            labelled = self.subject.labelled and not is_unknown[place].all()
            unknown = [classes[index] for index in np.flatnonzero(is_unknown[place])]
            yield {
                "dataset": self.subject.dataset,
                "model": self.subject.model,
                "index": int(self.indices[place]),
                "fold": self.folds[place],
                "unit": int(self.group_ids[place]),
                "label": self.task.label_name(labels[place], classes) if labelled else None,
                "predicted": self.task.label_name(predicted[place], classes),
                "correct": bool(self.correct[place]) if labelled else None,
                **dict(zip(columns, scores.tolist(), strict=True)),
                "path": self.paths[place],
                "unknown": " + ".join(unknown),
            }

    @property
    def has_unknown_labels(self) -> bool:
        return not self.task.known(torch.from_numpy(self.labels), self.scores.shape[1]).all()


def score_columns(experiment: Experiment) -> list[str]:
    return [f"score_{name}" for name in experiment.classes]
