"""What each router does, and whether it classifies better than no routing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from capsx.core.options import Spec
from capsx.runner.results.cells import BETTER, WORSE
from capsx.runner.results.manifest import FAILED, OK, PENDING, Experiment
from capsx.runner.results.records import ROUTING
from capsx.runner.results.store import Store
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_seeds, across_seeds_and_images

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

    @property
    def verdict(self) -> str:
        directions = {
            "balanced accuracy": _direction(self.balanced_accuracy),
            "accuracy": _direction(self.accuracy),
        }
        clear = {name: direction for name, direction in directions.items() if direction}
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

    def __init__(self, store: Store, subjects: Sequence[Experiment]) -> None:
        self._store = store
        parts = [part for subject in subjects for part in subject.folds or [subject]]
        self._records = {part.routing: store.record(part.routing) for part in parts if part.routing}
        #: A sentence for each model whose routing could not be measured.
        self.warnings = [
            f"The tree score of {part.title} could not be measured: "
            f"{self._records[part.routing].outcomes[ROUTING]['reason']}"
            for part in parts
            if part.routing and self._records[part.routing].status(ROUTING) == FAILED
        ]

    def is_pending(self, subject: Experiment) -> bool:
        """Whether its routing is yet to be measured, as in an unfinished or an older run."""
        records = [self._records.get(part.routing) for part in subject.folds or [subject]]
        return any(record is None or record.status(ROUTING) == PENDING for record in records)

    def layer_scores(self, subject: Experiment) -> list[tuple[str, float]]:
        """Each routed layer's tree score, as a mean over the folds. Empty unless all have one."""
        folds = []
        for part in subject.folds or [subject]:
            record = self._records.get(part.routing)
            if record is None or record.status(ROUTING) != OK:
                return []
            names = record.outcomes[ROUTING]["layers"]
            folds.append(record.tensors["tree_scores"].numpy())
        return list(zip(names, np.mean(folds, axis=0).tolist(), strict=True))

    def tree_score(self, subject: Experiment) -> float | None:
        """Every routed layer weighs the same."""
        scores = [score for _, score in self.layer_scores(subject)]
        return float(np.mean(scores)) if scores else None

    def routers(self, groups: Sequence[list[Experiment]]) -> list[RouterResult]:
        """A result for each group of seeds whose models route."""
        found = []
        for group in groups:
            scores = [score for score in map(self.tree_score, group) if score is not None]
            if not (scores or group[0].router):
                continue
            tree_score = across_seeds(scores) if len(scores) == len(group) else None
            comparison = self._against(group, uniform_beside(group, groups))
            found.append(RouterResult(group, tree_score, comparison))
        return found

    def _against(self, group: list[Experiment], uniform: list[Experiment]) -> AgainstUniform | None:
        partners = {subject.seed: subject for subject in uniform}
        differences = []
        for subject in group:
            if subject.seed not in partners:
                continue
            own, other = self._answers(subject), self._answers(partners[subject.seed])
            if own and other:
                labels = own["labels"]
                differences.append(own["correct"].astype(np.float64) - other["correct"])
        if not differences:
            return None
        by_seed = np.stack(differences)
        return AgainstUniform(
            seeds=len(by_seed),
            images=len(labels),
            accuracy=across_seeds_and_images(by_seed, np.zeros_like(labels)),
            balanced_accuracy=across_seeds_and_images(by_seed, labels),
        )

    def _answers(self, subject: Experiment) -> Mapping[str, np.ndarray]:
        """`labels` and `correct`, in an order that a data set's trained models share.

        Empty unless every fold's are stored.
        """
        parts = subject.folds or [subject]
        folds = [self._store.record(part.answers).tensors if part.answers else {} for part in parts]
        if not all(folds):
            return {}
        return {name: np.concatenate([fold[name].numpy() for fold in folds]) for name in folds[0]}


def is_comparable(subject: Experiment) -> bool:
    """Only the models that a run trains are known to differ in nothing but their router."""
    return bool(subject.checkpoint and subject.router) and not _is_uniform(subject)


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


def _is_uniform(subject: Experiment) -> bool:
    return Spec.name_in(subject.router) == UNIFORM


def _direction(difference: Estimate) -> str:
    """Empty if the interval does not exclude zero."""
    if difference.low is None or difference.high is None or difference.low <= 0 <= difference.high:
        return ""
    return BETTER if difference.low > 0 else WORSE
