"""How well each of a run's models classifies, from its stored scores."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from capsx.runner.results.answers import stored_answers, stored_paths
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
    correct: np.ndarray
    group_ids: np.ndarray
    #: The number of the fold that held each image out, or None.
    folds: list[int | None]
    paths: list[str | None]

    @classmethod
    def read(cls, store: Store, experiment: Experiment) -> "Classified | None":
        """None until every fold is classified, and in an older folder, which has no scores."""
        answers = stored_answers(store, experiment)
        if "scores" not in answers:
            return None
        paths, folds = [], []
        for part in experiment.parts:
            own = stored_paths(store, part)
            paths += own
            folds += [part.fold] * len(own)
        order = answers["indices"].argsort()
        return cls(
            experiment,
            **{name: values[order] for name, values in answers.items()},
            folds=[folds[place] for place in order],
            paths=[paths[place] for place in order],
        )

    @cached_property
    def figures(self) -> Classification:
        classes, top_k = self.subject.classes, self.subject.top_k
        return measure_classification(
            self.scores, self.labels, classes, self.correct, top_k, self.group_ids
        )

    def rows(self) -> Iterator[dict[str, Any]]:
        """Its part of predictions.csv."""
        classes, columns = self.subject.classes, score_columns(self.subject)
        labelled = self.subject.labelled
        for place, scores in enumerate(self.scores):
            yield {
                "dataset": self.subject.dataset,
                "model": self.subject.model,
                "index": int(self.indices[place]),
                "fold": self.folds[place],
                "unit": int(self.group_ids[place]),
                "label": classes[self.labels[place]] if labelled else None,
                "predicted": classes[scores.argmax()],
                "correct": bool(self.correct[place]) if labelled else None,
                **dict(zip(columns, scores.tolist(), strict=True)),
                "path": self.paths[place],
            }


def score_columns(experiment: Experiment) -> list[str]:
    return [f"score_{name}" for name in experiment.classes]
