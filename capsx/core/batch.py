"""What an explainer, a metric or an analysis is handed."""

import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import torch
from einops import rearrange, repeat
from torch import Tensor, nn

from capsx.core.architecture import Trace
from capsx.core.seeds import derive_seed
from capsx.runtime.progress import tracked


def pick(scores: Tensor, classes: Tensor) -> Tensor:
    """From (B, J) scores, each image's score for its own class."""
    return scores.gather(1, classes[:, None])[:, 0]


@dataclass(frozen=True, kw_only=True)
class ImageBatch:
    """One batch of a streaming pass."""

    images: Tensor  #: (B, C, *S); images are in [0, 1], on the model's device
    indices: Tensor  #: (B,) on the CPU, their places in the data
    labels: Tensor | None  #: (B,) or (B, J) on the CPU; None if the images are not of a data set
    fold: int  #: which of the folds' models has them, from 0
    batch_size: int  #: the most images to put through the model at once


@dataclass(kw_only=True)
class Batch:
    """Checked float32 images on the model's device, with the class to explain in each."""

    images: Tensor  #: (B, C, *S); images are in [0, 1]
    targets: Tensor  #: (B,)
    scores: Tensor  #: (B, J), the model's scores for the unchanged images
    baseline: Tensor  #: (1, C, 1, ...), the model's neutral colour
    seed: int
    batch_size: int  #: the most images to put through the model at once
    #: From the explainer's `first_pass`, if it has one; `images` then require gradients.
    trace: Trace | None = None
    #: `run(model, images)` is `model(images)`, but a benchmark's metrics share such passes.
    run: Callable[[nn.Module, Tensor], Tensor] = operator.call

    @cached_property
    def generators(self) -> list[torch.Generator]:
        """One CPU generator per image, seeded from the seed and that image's pixels."""
        values = self.images.detach()
        if values.ndim == 4:  # only images have a range, which bytes can hold
            values = (values * 255).round().to(torch.uint8)
        pixels = values.cpu().numpy()
        # The class name keeps a metric's noise independent of a random explainer's map.
        seeds = (derive_seed(type(self).__name__, self.seed, image.tobytes()) for image in pixels)
        return [torch.Generator().manual_seed(seed) for seed in seeds]

    @property
    def target_scores(self) -> Tensor:
        """(B,), the target's score on each unchanged image."""
        return pick(self.scores, self.targets)

    def only(self, index: int) -> Self:
        """A batch of one of the images, whose generator starts afresh."""
        one = slice(index, index + 1)
        return replace(
            self, images=self.images[one], targets=self.targets[one], scores=self.scores[one]
        )

    def faded(self, kept: Tensor) -> Tensor:
        """(B, n, C, *S): each input under its n masks, (B, n, *S), which hide it where they are 0.

        An image fades to black. In a signal or a volume zero is a value like any other, so those
        fade to the baseline.
        """
        shown = self.images[:, None] * kept[:, :, None]
        return shown if self.images.ndim == 4 else shown + self.baseline * (1 - kept[:, :, None])

    def rand(self, *shape: int) -> Tensor:
        """Uniform noise, (B, *shape), from each image's own generator."""
        noise = [torch.rand(shape, generator=generator) for generator in self.generators]
        return torch.stack(noise).to(self.images)

    @torch.no_grad()
    def sweep(
        self,
        model: nn.Module,
        count: int,
        variants: Callable[[slice], Tensor],
        read: Callable[[Tensor, Tensor], Tensor] = pick,
    ) -> Tensor:
        """The target's score, (B, count), on `count` altered versions of each image.

        `variants(part)` returns that part of them, (B, n, C, *S). Parts are asked for in order,
        and are small enough to keep each forward pass within `batch_size`. `read(scores, targets)`
        may take another number from each row of scores, such as the margin.
        """
        size = len(self.images)
        step = max(1, self.batch_size // size)
        columns = []
        for start in tracked(range(0, count, step), "Running altered copies"):
            altered = variants(slice(start, min(start + step, count)))
            scores = self.run(model, rearrange(altered, "b n ... -> (b n) ..."))
            targets = repeat(self.targets, "b -> (b n)", n=altered.shape[1])
            columns.append(rearrange(read(scores, targets), "(b n) -> b n", b=size))
        return torch.cat(columns, dim=1)
