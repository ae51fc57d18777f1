"""The tasks that give a few named numbers for a whole model: tree scores, or an analysis's."""

import math
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from capsx import registry
from capsx.api.passes import stream
from capsx.core import Architecture, Dataset, ImageBatch, NotApplicable, RoutedLayer
from capsx.core.errors import describe
from capsx.core.options import Spec
from capsx.runner.analysis_columns import measure_columns
from capsx.runner.execute.tasks import OutcomeTask, Written, guarded
from capsx.runner.execute.worker import Worker
from capsx.runner.results.measurements import COLUMNS, TREE_SCORES, Fields, NamedNumbers
from capsx.runner.results.records import Record
from capsx.toolkit import RoutingTally

#: A trace holds every iteration's couplings, so it takes more memory than a plain pass.
_LARGEST_TRACED_BATCH = 16


@dataclass(kw_only=True, eq=False)
class MeasureModel(OutcomeTask):
    """If it fails, the model's cells are still scored."""

    fields: ClassVar[Fields]
    file: str
    data: Dataset
    batch_size: int

    @abstractmethod
    def measure(self, model: Architecture) -> NamedNumbers: ...

    @abstractmethod
    def culprit(self) -> registry.Plugin | str:
        """What a failure is put down to."""

    def files(self) -> list[str]:
        return [self.file]

    def outcome_keys(self) -> list[str]:
        return [self.fields.outcome]

    def run(self, worker: Worker) -> Iterator[Written]:
        model, names = worker.model(self.model_key, self.model), list[str]()

        def work() -> dict[str, Tensor]:
            found = self.measure(model)
            names.extend(name for name, _ in found)
            values = [math.nan if value is None else value for _, value in found]
            return {self.fields.values: torch.tensor(values, dtype=torch.float64)}

        tensors, outcome = guarded(self.culprit(), work, worker.device)
        outcome[self.fields.names] = names
        yield self.file, Record(tensors, {self.fields.outcome: outcome}).to_bytes()


@dataclass(kw_only=True, eq=False)
class MeasureAnalysis(MeasureModel):
    """Finds an analysis's columns."""

    kind = "analysis"
    fields = COLUMNS
    analysis: Spec
    seed: int

    def culprit(self) -> registry.Plugin:
        return registry.find("analysis", self.analysis.name)

    def measure(self, model: Architecture) -> NamedNumbers:
        columns = measure_columns(self.analysis, model, self.data, self.seed, self.batch_size)
        return list(columns.items())


@dataclass(kw_only=True, eq=False)
class MeasureRouting(MeasureModel):
    """Finds the tree score of each routed layer in which a capsule has parents to choose among."""

    kind = "routing"
    fields = TREE_SCORES
    #: Raise this whenever its results change, so that a benchmark measures again.
    revision = 3

    def culprit(self) -> str:
        return "trace of its routing"

    def measure(self, model: Architecture) -> NamedNumbers:
        # By position as well as name, since a model may call one router twice.
        tallies: dict[tuple[int, str], RoutingTally] = defaultdict(RoutingTally)

        def count(layers: list[RoutedLayer]) -> None:
            if not layers:
                raise NotApplicable("The model shows no routing.")
            if layers[0].unread:
                raise NotApplicable(f"Not read: {'; '.join(layers[0].unread)}.")
            for position, layer in enumerate(layers):
                tallies[position, layer.name].add(layer)

        batch_size = min(self.batch_size, _LARGEST_TRACED_BATCH)
        stream(model, self.data, _routed_layers, collect=count, batch_size=batch_size)
        layers = [(name, tally.figures()) for (_, name), tally in tallies.items()]
        # A mean of only the other layers would pass for the whole model's.
        if not all(figures.couplings_are_shares for _, figures in layers):
            raise NotApplicable("The model's couplings are not shares over parents.")
        return [(name, found.tree_score) for name, found in layers if found.tree_score is not None]


def _routed_layers(model: Architecture, batch: ImageBatch) -> list[RoutedLayer]:
    try:
        return model.trace(batch.images, routing=True).routing
    except NotImplementedError as error:
        raise NotApplicable(describe(error)) from error
