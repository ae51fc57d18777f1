"""The task that measures how much a model's routing does."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from capsx.core import Architecture, Dataset, NotApplicable, RoutedLayer
from capsx.core.errors import describe
from capsx.runner.execute.tasks import ModelTask, Written
from capsx.runner.execute.worker import Worker
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK
from capsx.runner.results.records import ROUTING, Record
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.toolkit import RoutingTally

#: A trace holds every iteration's couplings, so it takes more memory than a plain pass.
_LARGEST_BATCH = 16


@dataclass(kw_only=True, eq=False)
class MeasureRouting(ModelTask):
    """Finds the tree score of each routed layer. If that fails, the model's cells are still scored."""

    kind = "routing"
    #: Raise this whenever its results change, so that a benchmark measures again.
    revision = 1
    file: str
    sample: Dataset
    batch_size: int

    def run(self, worker: Worker) -> Iterator[Written]:
        model = worker.model(self.model_key, self.model)
        try:
            layers = _tree_scores(model, self.sample, min(self.batch_size, _LARGEST_BATCH))
        except (NotApplicable, NotImplementedError) as error:
            record = Record(
                outcomes={ROUTING: {"status": NOT_APPLICABLE, "reason": describe(error)}}
            )
        else:
            scores = torch.tensor([score for _, score in layers], dtype=torch.float64)
            outcome = {"status": OK, "layers": [name for name, _ in layers]}
            record = Record({"tree_scores": scores}, {ROUTING: outcome})
        yield self.file, record.to_bytes()

    def failure(self, reason: str) -> Written:
        """What to store if the task did not end. A rerun tries it again."""
        record = Record(outcomes={ROUTING: {"status": FAILED, "reason": reason}})
        return self.file, record.to_bytes()


def _tree_scores(model: Architecture, sample: Dataset, batch_size: int) -> list[tuple[str, float]]:
    # By position as well as name, since a model may call one router twice.
    tallies: dict[tuple[int, str], RoutingTally] = defaultdict(RoutingTally)
    with evaluating(model) as ready, torch.no_grad():

        def routing(rows: slice) -> list[RoutedLayer]:
            images, _ = sample.batch(list(range(len(sample))[rows]))
            return ready.trace(images.to(ready.device), routing=True).routing

        for layers in BatchLimit(batch_size).over(len(sample), routing):
            if not layers:
                raise NotApplicable("The model shows no routing.")
            for position, layer in enumerate(layers):
                tallies[position, layer.name].add(layer)
    scores = [(name, tally.figures().tree_score) for (_, name), tally in tallies.items()]
    return [(name, score) for name, score in scores if score is not None]
