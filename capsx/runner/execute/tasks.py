"""The units of work. Each yields new contents for its files, and writes nothing itself."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch
from torch import Tensor

from capsx import registry
from capsx.api.models import construct
from capsx.api.passes import class_scores
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset, NotApplicable
from capsx.core.errors import describe
from capsx.runner.execute.worker import Worker
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK
from capsx.runner.results.records import Record
from capsx.runtime.devices import clock
from capsx.training import checkpoint
from capsx.training.plan import TrainingPlan, start_training

#: A file's name within the run folder, and its new contents.
Written = tuple[str, bytes]


@dataclass(kw_only=True, eq=False)
class Task(ABC):
    kind: ClassVar[str]
    title: str
    #: What its files hold so far.
    stored: dict[str, bytes] = field(default_factory=dict)

    @abstractmethod
    def run(self, worker: Worker) -> Iterator[Written]: ...


@dataclass(kw_only=True, eq=False)
class ModelTask(Task):
    """A task for a finished model."""

    #: None on the way to a remote worker, which gets the model apart from its tasks.
    model: Architecture | None
    model_key: str


@dataclass(kw_only=True, eq=False)
class Train(Task):
    """Trains a model, or goes on with an unfinished one, and yields a checkpoint now and then."""

    kind = "train"
    file: str
    training: TrainingPlan
    seed: int
    #: What the checkpoint records of the architecture's and the router's code.
    code: dict[str, Any]
    #: Given to a remote worker, which has no pretrained weights or other files to build it from.
    untrained: Architecture | None = None

    def build(self) -> Architecture:
        return construct(self.training.blueprint, self.seed)

    def run(self, worker: Worker) -> Iterator[Written]:
        worker.release()
        plan, optimiser_state = self.training, None
        if previous := self.stored.get(self.file):
            model, optimiser_state = checkpoint.from_bytes(previous, self.file)
        else:
            model = self.build() if self.untrained is None else self.untrained
        model.to(worker.device)
        trainer = start_training(
            model, plan.splits, plan.recipe_name, plan.settings, self.seed, optimiser_state
        )
        model.history["code"] = self.code
        while not trainer.finished:
            trainer.advance()
            yield self.file, checkpoint.to_bytes(model, trainer.optimiser_state())


@dataclass(kw_only=True, eq=False)
class Classify(ModelTask):
    """Classifies every image of the split."""

    kind = "survey"  # as hooks know it
    file: str
    data: Dataset
    batch_size: int

    def run(self, worker: Worker) -> Iterator[Written]:
        model = worker.model(self.model_key, self.model)
        scores = class_scores(model, self.data, batch_size=self.batch_size)
        predictions = model.task.decide(scores)
        labels = self.data.labels if self.data.labelled else predictions
        correct = model.task.correct(scores, labels, self.data.top_k)
        tensors = {"predictions": predictions, "correct": correct, "scores": scores}
        yield self.file, Record(tensors).to_bytes()


@dataclass(kw_only=True, eq=False)
class OutcomeTask(ModelTask):
    """Its failure is stored as an outcome, and stops no other work."""

    @abstractmethod
    def files(self) -> list[str]: ...

    @abstractmethod
    def outcome_keys(self) -> list[str]:
        """Each of its files gets an outcome under each of these."""

    def records(self) -> dict[str, Record]:
        """What each file holds so far."""
        return {file: Record.from_bytes(self.stored.get(file)) for file in self.files()}


def guarded(
    plugin: registry.Plugin | str, work: Callable[[], dict[str, Tensor]], device: torch.device
) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """The work's tensors and its outcome, which gives the reason if there are none."""
    tensors: dict[str, Tensor] = {}
    outcome: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CapsxWarning)
        try:
            started = clock(device)
            tensors = work()
            outcome = {"status": OK, "seconds": clock(device) - started}
        except NotApplicable as error:
            outcome = {"status": NOT_APPLICABLE, "reason": describe(error)}
        except CapsxError as error:
            outcome = {"status": FAILED, "reason": describe(error)}
        except (Exception, SystemExit) as error:
            outcome = {"status": FAILED, "reason": f"The {plugin} failed: {describe(error)}"}
    notes = {str(warning.message) for warning in caught if warning.category is CapsxWarning}
    return tensors, {**outcome, "warnings": sorted(notes)}
