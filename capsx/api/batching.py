"""The one loop over batches, under `explain`, `evaluate` and `voters`."""

import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from capsx.api.plugin_calls import BATCH_SIZE, LARGEST_BATCH_SIZE, checked_scores, class_scores
from capsx.core import Architecture, Batch, Trace
from capsx.core.options import in_range

#: Takes a batch and its rows among all the images. Returns tensors with a row for each image.
BatchWork = Callable[[Batch, slice], Mapping[str, Tensor]]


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
        pieces = defaultdict(list)
        for start in range(0, len(images), self.batch_size):
            rows = slice(start, start + self.batch_size)
            batch = self._make_batch(images[rows], None if targets is None else targets[rows])
            for name, values in work(batch, rows).items():
                pieces[name].append(values.to(images.device))
        return {name: torch.cat(values) for name, values in pieces.items()}

    def _make_batch(self, images: Tensor, targets: Tensor | None) -> Batch:
        model = self.model
        images = images.to(model.device, copy=True)  # a plugin cannot spoil the caller's images
        trace = self.first_pass(model, images.requires_grad_()) if self.first_pass else None
        if trace is None:
            scores = class_scores(model, images.requires_grad_(False), self.run_model)
        else:
            scores = checked_scores(trace.scores.detach(), model, len(images))
        return Batch(
            images=images,
            targets=scores.argmax(dim=1) if targets is None else targets.to(model.device),
            scores=scores,
            baseline=model.baseline.reshape(1, -1, 1, 1).to(images, copy=True),
            seed=self.seed,
            batch_size=self.batch_size,
            trace=trace,
            run=self.run_model,
        )
