"""The batches that explainers and metrics are handed: scored, and with their targets chosen."""

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsx.api.passes import take_rows
from capsx.api.plugin_calls import FiniteChecks, checked_scores
from capsx.core import Architecture, Batch, ImageBatch, Trace, per_channel


@dataclass
class PluginBatches:
    """Makes a `Batch` of each batch of a pass, and delivers what a plugin makes of it."""

    #: (N,), on the model's device; None for the predicted classes.
    targets: Tensor | None
    seed: int
    #: Where the results go.
    device: torch.device
    #: An explainer's `first_pass`, which takes the place of the plain pass if it gives a trace.
    first_pass: Callable[[Architecture, Tensor], Trace | None] | None = None
    run_model: Callable[[nn.Module, Tensor], Tensor] = operator.call

    def call(
        self,
        model: Architecture,
        given: ImageBatch,
        plugin: Callable[[Batch, FiniteChecks], Mapping[str, Tensor]],
    ) -> dict[str, Tensor]:
        checks = FiniteChecks()
        batch = self._batch(model, given, checks)
        try:
            results = plugin(batch, checks)
        except Exception:
            checks.settle()  # if the scores were NaN, that is the cause to report
            raise
        return checks.deliver(results, self.device)

    def _batch(self, model: Architecture, given: ImageBatch, checks: FiniteChecks) -> Batch:
        images = given.images
        trace = self.first_pass(model, images.requires_grad_()) if self.first_pass else None
        if trace is None:
            with torch.no_grad():
                scores = self.run_model(model, images.requires_grad_(False))
        else:
            scores = trace.scores.detach()
        checked_scores(scores, model, len(images), checks)
        return Batch(
            images=images,
            targets=(
                model.task.default_class(scores)
                if self.targets is None
                else rows_of(self.targets, given)
            ),
            scores=scores,
            baseline=per_channel(model.baseline, model.num_axes).to(images, copy=True),
            seed=self.seed,
            batch_size=given.batch_size,
            trace=trace,
            run=self.run_model,
        )


def rows_of(values: Tensor, batch: ImageBatch) -> Tensor:
    return take_rows(values, batch.indices.tolist())
