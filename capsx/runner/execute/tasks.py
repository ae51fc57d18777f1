"""The units of work. Each yields new contents for its files, and writes nothing itself."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import torch

from capsx.api.models import construct
from capsx.api.passes import class_scores
from capsx.core import Architecture, Dataset
from capsx.runner.execute.worker import Worker
from capsx.runner.results.records import Record
from capsx.stats.accuracy import is_correct
from capsx.training import checkpoint
from capsx.training.images import TrainingImages
from capsx.training.plan import TrainingPlan
from capsx.training.trainer import Trainer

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
    data: Dataset
    seed: int
    #: What the checkpoint records of the architecture's and the router's code.
    code: dict[str, Any]

    def run(self, worker: Worker) -> Iterator[Written]:
        worker.release()
        previous = self.stored.get(self.file)
        if previous:
            model, optimiser_state = checkpoint.from_bytes(previous, self.file)
        else:
            model = construct(self.training.blueprint, self.seed)
        images = TrainingImages(self.data)
        trainer = Trainer(model.to(worker.device), images, self.training.recipe, self.seed)
        if previous:
            trainer.resume(optimiser_state)
        else:
            trainer.start()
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
        predictions, correct = [], []
        for images, labels in self.data.batches(self.batch_size):
            scores = class_scores(model, images, batch_size=self.batch_size)
            predictions.append(scores.argmax(dim=1))
            correct.append(is_correct(scores, labels, self.data.top_k))
        tensors = {"predictions": torch.cat(predictions), "correct": torch.cat(correct)}
        yield self.file, Record(tensors).to_bytes()
