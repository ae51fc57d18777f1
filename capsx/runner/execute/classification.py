"""What an experiment's model, or its folds' models together, made of the images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from capsx.core import Task
from capsx.core.tasks.single_label import MULTICLASS
from capsx.runner.keys import task_file
from capsx.runner.results.answers import IMAGES, rightly_found
from capsx.runner.results.manifest import Experiment
from capsx.runner.results.records import Record
from capsx.stats.accuracy import AccuracySummary

NONE_CORRECT = "the model classifies no image correctly"
NONE_FOUND = "the model predicts no class that an image has"


@dataclass(frozen=True)
class ModelPredictions:
    """Each tensor has a row for each image."""

    #: Where the images are in the data set.
    indices: Tensor
    #: The independent units, numbered over the whole data set.
    group_ids: Tensor
    labels: Tensor
    predictions: Tensor
    correct: Tensor
    class_count: int
    #: It only reads labels and predictions here, so one fold's serves for all.
    task: Task = MULTICLASS
    #: If False, `labels` are the predictions, so that every image counts as correct.
    labelled: bool = True
    #: These two are a single model's. A classification that an earlier capsx stored has no scores.
    scores: Tensor | None = None
    paths: Sequence[str | None] = ()

    @classmethod
    def pooled(cls, folds: Sequence["ModelPredictions"]) -> "ModelPredictions":
        """In the data set's order."""
        indices, order = torch.cat([fold.indices for fold in folds]).sort()
        return cls(
            indices,
            group_ids=torch.cat([fold.group_ids for fold in folds])[order],
            labels=torch.cat([fold.labels for fold in folds])[order],
            predictions=torch.cat([fold.predictions for fold in folds])[order],
            correct=torch.cat([fold.correct for fold in folds])[order],
            class_count=folds[0].class_count,
            task=folds[0].task,
            labelled=folds[0].labelled,
        )

    @property
    def strata(self) -> Tensor:
        """What a sample is even in. Without labels it is nothing, so all models get one sample."""
        return self.task.strata(self.labels) if self.labelled else torch.zeros_like(self.indices)

    @cached_property
    def rightly_found(self) -> Tensor:
        """(N, J) bool, the classes whose maps may be scored."""
        return rightly_found(
            self.task, self.labels, self.predictions, self.correct, self.class_count
        )

    @cached_property
    def wrongly_found(self) -> Tensor:
        """(N, J) bool, the classes that are predicted, and known to be absent."""
        task, count = self.task, self.class_count
        absent = task.absent(self.labels, count)
        return task.present(self.predictions, count) & absent & ~self.correct[:, None]

    @property
    def why_nothing_is_scored(self) -> str | None:
        if self.rightly_found.any():
            return None
        return NONE_FOUND if self.correct.any() else NONE_CORRECT

    def maps_of(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """For each map that is scored of these images, its image and its class."""
        rows, classes = self.rightly_found[images].nonzero().T
        return images[rows], classes.contiguous()

    @property
    def answers(self) -> Record:
        """What a report needs to list the predictions, and to compare two models image by image."""
        tensors = {"labels": self.labels, "correct": self.correct, "group_ids": self.group_ids}
        if self.scores is None:
            return Record(tensors)
        tensors |= {"indices": self.indices, "scores": self.scores}
        return Record(tensors, {IMAGES: {"paths": list(self.paths)}})

    @property
    def answers_file(self) -> str:
        answers = self.answers
        return task_file("answers", answers.tensors, *answers.outcomes.values())

    def describe(self, experiment: Experiment) -> Experiment:
        """A copy of `experiment` with these images' figures."""
        if not self.labelled:
            return replace(experiment, images=len(self.labels))
        summary = AccuracySummary.of(
            self.labels,
            self.predictions,
            experiment.classes,
            self.correct,
            experiment.top_k,
            self.group_ids.numpy(),
            task=self.task,
        )
        warning = summary.warning(experiment.title)
        return replace(
            experiment,
            images=len(self.labels),
            accuracy=summary.accuracy,
            balanced_accuracy=summary.balanced_accuracy,
            majority_share=summary.majority_share,
            near_chance=bool(summary.is_near_chance),
            never_predicted=list(summary.never_predicted),
            warnings=[*experiment.warnings, warning] if warning else experiment.warnings,
        )
