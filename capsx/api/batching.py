"""The one loop over batches, under `explain`, `evaluate` and `voters`."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsx.api.finite_checks import FiniteChecks
from capsx.api.plugin_calls import BATCH_SIZE, LARGEST_BATCH_SIZE, checked_scores
from capsx.core import Architecture, Batch, Trace
from capsx.core.options import in_range
from capsx.runtime.devices import BatchLimit
from capsx.runtime.pass_size import pass_size

#: Takes a batch, its rows among all the images, and its checks. Returns a row for each image.
BatchWork = Callable[[Batch, slice, FiniteChecks], Mapping[str, Tensor]]


@dataclass
class BatchLoop:
    """Cuts checked images into batches, scores each, chooses its targets, and joins the results."""

    model: Architecture
    seed: int = 0
    batch_size: int = BATCH_SIZE
    #: An explainer's `first_pass`, which takes the place of the plain pass if it gives a trace.
    first_pass: Callable[[Architecture, Tensor], Trace | None] | None = None
    run_model: Callable[[nn.Module, Tensor], Tensor] = operator.call

    def run(self, images: Tensor, targets: Tensor | None, work: BatchWork) -> dict[str, Tensor]:
        """What `work` returns, for all the images and on their device."""
        in_range("batch_size", self.batch_size, 1, LARGEST_BATCH_SIZE)
        limit = BatchLimit(pass_size(self.model, self.batch_size))
        targets = None if targets is None else targets.to(self.model.device, copy=True)

        def run_batch(rows: slice) -> dict[str, Tensor]:
            checks = FiniteChecks()
            chosen = None if targets is None else targets[rows]
            batch = self._make_batch(images[rows], chosen, limit.size, checks)
            try:
                results = work(batch, rows, checks)
            except Exception:
                checks.settle()  # if the scores were NaN, that is the cause to report
                raise
            return checks.deliver(results, images.device)

        pieces = defaultdict(list)
        for results in limit.over(len(images), run_batch):
            for name, values in results.items():
                pieces[name].append(values)
        return {name: torch.cat(values) for name, values in pieces.items()}

    def _make_batch(
        self, images: Tensor, targets: Tensor | None, batch_size: int, checks: FiniteChecks
    ) -> Batch:
        model = self.model
        images = images.to(model.device, copy=True)  # a plugin cannot spoil the caller's images
        trace = self.first_pass(model, images.requires_grad_()) if self.first_pass else None
        if trace is None:
            with torch.no_grad():
                scores = self.run_model(model, images.requires_grad_(False))
        else:
            scores = trace.scores.detach()
        checked_scores(scores, model, len(images), checks)
        return Batch(
            images=images,
            targets=scores.argmax(dim=1) if targets is None else targets,
            scores=scores,
            baseline=model.baseline.reshape(1, -1, 1, 1).to(images, copy=True),
            seed=self.seed,
            batch_size=batch_size,
            trace=trace,
            run=self.run_model,
        )
