"""The figures that a task may name in `Task.figure_names`, and how each is shown."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from capsx.core.tasks.task import Task
from capsx.stats.intervals import Estimate, Measured
from capsx.stats.scored_images import ScoredImages

#: Marks a field that only some tasks fill. Where it is empty, the JSON has no such key.
IN_JSON_IF_ANY = {"in_json": False, "in_json_if_any": True}


@dataclass(frozen=True)
class TaskFigure:
    words: str  #: its name within a sentence
    measure: Callable[[ScoredImages], Measured | None]
    form: str = ".3f"
    higher_is_better: bool = True
    widest_difference: float = 1.0  #: between two models

    @property
    def heading(self) -> str:
        return self.words[0].upper() + self.words[1:]

    def describe(self, found: Estimate) -> str:
        return found.describe(self.form)


FIGURES = {
    "mean_auc": TaskFigure("mean AUC", ScoredImages.mean_auc),
    "mean_average_precision": TaskFigure(
        "mean average precision", ScoredImages.mean_average_precision
    ),
    "mean_sensitivity": TaskFigure("mean sensitivity", ScoredImages.mean_sensitivity, ".1%"),
    "mean_specificity": TaskFigure("mean specificity", ScoredImages.mean_specificity, ".1%"),
    "kappa": TaskFigure("quadratic weighted kappa", ScoredImages.kappa, widest_difference=2.0),
    "mean_absolute_error": TaskFigure(
        "mean absolute error",
        ScoredImages.mean_absolute_error,
        higher_is_better=False,
        widest_difference=np.inf,
    ),
}


def described(figures: Mapping[str, Estimate]) -> dict[str, str]:
    """Each figure with its interval, under its heading."""
    return {FIGURES[name].heading: FIGURES[name].describe(each) for name, each in figures.items()}


def measured_figures(scored: ScoredImages) -> dict[str, Measured]:
    """The task's own figures by name, but for those that these images do not define."""
    found = {name: FIGURES[name].measure(scored) for name in scored.task.figure_names}
    return {name: each for name, each in found.items() if each is not None}


def task_figures(
    scores: Tensor,
    labels: Tensor,
    classes: Sequence[str],
    task: Task,
    group_ids: np.ndarray | None = None,
) -> dict[str, Estimate]:
    """`measured_figures`, from (N, J) scores on the CPU. Scores that are not finite have none."""
    if not task.figure_names or not scores.isfinite().all():
        return {}
    scored = ScoredImages(scores, labels, classes, task, group_ids)
    return {name: each.estimate for name, each in measured_figures(scored).items()}
