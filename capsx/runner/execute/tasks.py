"""The units of work. Each yields new contents for its one file, and writes nothing itself."""

import copy
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import torch
from torch import Tensor

from capsx import registry
from capsx.api.evaluating import Maps, measure
from capsx.api.explaining import explain
from capsx.api.models import construct
from capsx.api.passes import SharedPasses
from capsx.api.plugin_calls import predict
from capsx.core import Architecture, CapsxError, CapsxWarning, Dataset, NotApplicable
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.runner.execute.selection import Shard
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK
from capsx.runner.results.records import MAPS, Record
from capsx.runtime.devices import BatchLimit, clock
from capsx.training import checkpoint
from capsx.training.accuracy import is_correct
from capsx.training.images import TrainingImages
from capsx.training.planning import TrainingPlan
from capsx.training.trainer import Trainer


@dataclass(kw_only=True, eq=False)
class Task(ABC):
    kind: ClassVar[str]
    title: str
    file: str
    #: What the file holds so far.
    previous: bytes | None = None

    @abstractmethod
    def run(self, device: torch.device) -> Iterator[bytes]: ...


def _on_device(model: Architecture, device: torch.device) -> Architecture:
    """The model there, leaving the caller's own where it is."""
    resolved = torch.empty(0, device=device).device  # `cuda` becomes `cuda:0`
    return model if model.device == resolved else copy.deepcopy(model).to(device)


@dataclass(kw_only=True, eq=False)
class Train(Task):
    """Trains a model, or goes on with an unfinished one, and yields a checkpoint now and then."""

    kind = "train"
    training: TrainingPlan
    data: Dataset
    seed: int
    #: What the checkpoint records of the architecture's and the router's code.
    code: dict[str, Any]

    def run(self, device: torch.device) -> Iterator[bytes]:
        if self.previous:
            model, optimiser_state = checkpoint.from_bytes(self.previous, self.file)
        else:
            model = construct(self.training.blueprint, self.seed)
        images = TrainingImages(self.data)
        trainer = Trainer(model.to(device), images, self.training.recipe, self.seed)
        if self.previous:
            trainer.resume(optimiser_state)
        else:
            trainer.start()
        model.history["code"] = self.code
        while not trainer.finished:
            trainer.advance()
            yield checkpoint.to_bytes(model, trainer.optimiser_state())


@dataclass(kw_only=True, eq=False)
class Classify(Task):
    """Classifies every image of the split."""

    kind = "survey"  # as hooks know it
    model: Architecture
    data: Dataset
    batch_size: int

    def run(self, device: torch.device) -> Iterator[bytes]:
        model, limit = _on_device(self.model, device), BatchLimit(self.batch_size)
        predictions, correct = [], []
        for images, labels in self.data.batches(self.batch_size):
            scores = limit.run(partial(predict, model, images))
            predictions.append(scores.argmax(dim=1))
            correct.append(is_correct(scores, labels, self.data.top_k))
        tensors = {"predictions": torch.cat(predictions), "correct": torch.cat(correct)}
        yield Record(tensors).to_bytes()


@dataclass(kw_only=True, eq=False)
class Score(Task):
    """Explains one shard once, and takes every metric that is still missing."""

    kind = "score"
    model: Architecture
    shard: Shard
    images: Tensor
    masks: Tensor | None
    explainer: Spec
    metrics: dict[str, tuple[Spec, str]]  #: by key: the metric and its protocol
    seed: int
    batch_size: int

    def run(self, device: torch.device) -> Iterator[bytes]:
        record, limit = Record.from_bytes(self.previous), BatchLimit(self.batch_size)
        model, images = _on_device(self.model, device), self.images.to(device)
        passes = SharedPasses(model)

        def make_maps(batch_size: int) -> dict[str, Tensor]:
            method = registry.create("explainer", self.explainer)
            made = explain(
                model, images, method, self.shard.targets, seed=self.seed, batch_size=batch_size
            )
            about_images = {"targets": self.shard.targets, "indices": self.shard.indices}
            return {"raw": made.raw, "degenerate": made.degenerate, **about_images}

        def take_metric(key: str, batch_size: int) -> dict[str, Tensor]:
            method = registry.create("explainer", self.explainer)
            maps = Maps(record.tensors["raw"], self.shard.targets, method, self.seed)
            spec, protocol = self.metrics[key]
            metric = registry.create("metric", spec)
            masks = self.masks
            found = measure(
                model, images, maps, metric, protocol, self.seed, masks, batch_size, run=passes
            )
            curves = {} if found.curves is None else {f"{key}/curves": found.curves}
            return {f"{key}/values": found.values, **curves}

        if not record.settled(MAPS):
            plugin = registry.find("explainer", self.explainer.name)
            _attempt(record, MAPS, plugin, partial(limit.run, make_maps), device)
        for key, (spec, _) in self.metrics.items():
            if record.status(MAPS) == OK and not record.settled(key):
                plugin = registry.find("metric", spec.name)
                _attempt(record, key, plugin, partial(limit.run, partial(take_metric, key)), device)
        yield record.to_bytes()


def _attempt(
    record: Record,
    key: str,
    plugin: registry.Plugin,
    work: Callable[[], dict[str, Tensor]],
    device: torch.device,
) -> None:
    """Add the work's tensors to the record, or else the reason that there are none."""
    outcome: dict[str, Any]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", CapsxWarning)
        try:
            started = clock(device)
            record.tensors.update(work())
            outcome = {"status": OK, "seconds": clock(device) - started}
        except NotApplicable as error:
            outcome = {"status": NOT_APPLICABLE, "reason": describe(error)}
        except CapsxError as error:
            outcome = {"status": FAILED, "reason": describe(error)}
        except (Exception, SystemExit) as error:
            outcome = {"status": FAILED, "reason": f"The {plugin} failed: {describe(error)}"}
    notes = {str(warning.message) for warning in caught if warning.category is CapsxWarning}
    record.outcomes[key] = {**outcome, "warnings": sorted(notes)}
