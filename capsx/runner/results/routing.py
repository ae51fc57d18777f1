"""What each router does, and whether it classifies better than no routing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsx.core.options import Spec
from capsx.runner.results.answers import graded_answers, stored_answers
from capsx.runner.results.cells import SAME, judge
from capsx.runner.results.manifest import PENDING, Experiment
from capsx.runner.results.measurements import (
    TREE_SCORES,
    ModelMeasurement,
    mean_if_known,
    warnings_of,
)
from capsx.runner.results.store import Store
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_all_seeds, across_seeds_and_images

UNIFORM = "uniform"
UNCLEAR = "no clear difference"
#: The most images that one model's tree score is measured on.
TREE_SCORE_IMAGES = 256


@dataclass(frozen=True)
class AgainstUniform:
    """A router's accuracy minus that of `uniform`, with the same seeds and on the same images.

    With one seed, the intervals allow for the images alone.
    """

    seeds: int
    images: int
    accuracy: Estimate
    balanced_accuracy: Estimate
    units: int | None = None  #: the independent ones among the images; None in an older folder

    @property
    def verdict(self) -> str:
        directions = {
            "balanced accuracy": judge(self.balanced_accuracy),
            "accuracy": judge(self.accuracy),
        }
        clear = {name: direction for name, direction in directions.items() if direction != SAME}
        if not clear:
            return UNCLEAR
        if directions["accuracy"] == directions["balanced accuracy"]:
            verdict = clear["accuracy"]
        else:
            verdict = " and ".join(f"{direction} in {name}" for name, direction in clear.items())
        return verdict if self.seeds > 1 else f"{verdict}, on one seed"


@dataclass(frozen=True)
class RouterResult:
    """One architecture with one router on one data set, over its seeds."""

    subjects: list[Experiment]  #: one for each seed
    #: None if the model has no routing, or if a seed's is not measured.
    tree_score: Estimate | None
    #: None for `uniform` itself, for a model that the run did not train, and without `uniform`.
    against_uniform: AgainstUniform | None

    @property
    def dataset(self) -> str:
        return self.subjects[0].dataset

    @property
    def architecture(self) -> str:
        return self.subjects[0].architecture

    @property
    def router(self) -> str:
        return self.subjects[0].router


class StoredRouting:
    """Reads the tree scores of a run's models, and which images each classified correctly."""

    def __init__(self, store: Store, experiments: Sequence[Experiment]) -> None:
        self._store = store
        self._found = {
            id(part): ModelMeasurement.read(
                store, part.routing, TREE_SCORES, f"tree score of {part.title}"
            )
            for experiment in experiments
            for part in experiment.parts
        }
        self.warnings = warnings_of(self._found.values())

    def is_pending(self, experiment: Experiment) -> bool:
        return any(self._found[id(part)].status == PENDING for part in experiment.parts)

    def layer_scores(self, experiment: Experiment) -> list[tuple[str, float]]:
        """Each routed layer's tree score, as a mean over the folds. Empty unless all have one."""
        folds = [self._found[id(part)].numbers for part in experiment.parts]
        if not all(folds):
            return []
        scores = np.array([[score for _, score in fold] for fold in folds]).mean(axis=0)
        return list(zip((name for name, _ in folds[0]), scores.tolist(), strict=True))

    def tree_score(self, experiment: Experiment) -> float | None:
        """Every routed layer weighs the same."""
        return mean_if_known([score for _, score in self.layer_scores(experiment)])

    def routers(self, groups: Sequence[list[Experiment]]) -> list[RouterResult]:
        """A result for each group of seeds whose models route."""
        found = []
        for group in groups:
            scores = list(map(self.tree_score, group))
            if group[0].router or any(score is not None for score in scores):
                comparison = self._against(group, uniform_beside(group, groups))
                found.append(RouterResult(group, across_all_seeds(scores), comparison))
        return found

    def _against(self, group: list[Experiment], uniform: list[Experiment]) -> AgainstUniform | None:
        partners = {experiment.seed: experiment for experiment in uniform}
        by_image, by_trial = [], []
        for experiment in group:
            if experiment.seed not in partners:
                continue
            own = stored_answers(self._store, experiment)
            other = stored_answers(self._store, partners[experiment.seed])
            if own and other:
                first, second = (graded_answers(each, experiment.task) for each in (own, other))
                by_image.append(first.correct.astype(np.float64) - second.correct)
                by_trial.append(first.trials.hits.astype(np.float64) - second.trials.hits)
        if not by_image:
            return None
        by_seed, group_ids = np.stack(by_image)[:, first.counted], first.ids_of(first.counted)
        images, (_, kinds, trial_ids) = by_seed.shape[1], first.trials
        return AgainstUniform(
            seeds=len(by_seed),
            images=images,
            accuracy=across_seeds_and_images(by_seed, np.zeros(images, dtype=int), group_ids),
            balanced_accuracy=across_seeds_and_images(np.stack(by_trial), kinds, trial_ids),
            units=None if group_ids is None else len(np.unique(group_ids)),
        )


def is_comparable(experiment: Experiment) -> bool:
    """Only the models that a run trains are known to differ in nothing but their router."""
    return bool(experiment.checkpoint and experiment.router) and not _is_uniform(experiment)


def uniform_beside(group: list[Experiment], groups: Sequence[list[Experiment]]) -> list[Experiment]:
    """The first models of `uniform` with the same architecture and data; empty if there are none."""
    own = group[0]
    if is_comparable(own):
        for others in groups:
            other = others[0]
            is_alike = (other.dataset, other.architecture) == (own.dataset, own.architecture)
            if is_alike and other.checkpoint and _is_uniform(other):
                return others
    return []


def _is_uniform(experiment: Experiment) -> bool:
    return Spec.name_in(experiment.router) == UNIFORM
