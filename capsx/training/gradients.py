"""The loss of one batch and its gradients, computed without making the host wait."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.modules.batchnorm import _BatchNorm

from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, Trace
from capsx.runtime.devices import BatchLimit, has_fast_bf16
from capsx.runtime.modes import full_precision, in_mode
from capsx.runtime.seeding import seeded
from capsx.runtime.watching import ModuleCall, watching_modules
from capsx.training.augment import parse_augmentations, random_transforms, transformed
from capsx.training.images import TrainingBatch, TrainingImages
from capsx.training.recipes import Recipe


class Gradients:
    """Fills a model's gradients. A batch too large for memory is taken in parts."""

    def __init__(
        self, model: Architecture, training_images: TrainingImages, recipe: Recipe
    ) -> None:
        self.model, self.training_images = model, training_images
        self.bf16 = recipe.precision == "bf16" or (
            recipe.precision == "auto" and has_fast_bf16(model.device)
        )
        #: Each training image's `fixed_features`, which then stand in for the frozen part.
        self.features: list[Tensor] | None = None
        self._augmentations = parse_augmentations(recipe.augment)
        self._limit = BatchLimit(recipe.batch_size)

    def fill(self, batch: TrainingBatch, seed: int, progress: float | None) -> Tensor:
        """Returns the batch's loss and hits, (2,), on the device.

        `progress` runs from 0 to 1 while the whole model trains, and is None for the decoder alone.
        """
        return self._limit.run(partial(self._fill_in_parts, batch, seed, progress))

    def _fill_in_parts(
        self, batch: TrainingBatch, seed: int, progress: float | None, at_once: int
    ) -> Tensor:
        device, count = self.model.device, len(batch.indices)
        totals = torch.zeros(2, device=device)
        self.model.zero_grad()
        with seeded(seed, device):
            if progress is None:
                inputs, loss_of = self._decoder_inputs(batch), self._decoder_loss
            else:
                inputs, loss_of = self._joint_inputs(batch), partial(self._joint_loss, progress)
            for part in zip(*(tensor.split(at_once) for tensor in inputs), strict=True):
                with (
                    torch.autocast(device.type, torch.bfloat16) if self.bf16 else nullcontext(),
                    _taking_one_image(self.model) if len(part[0]) == 1 else nullcontext(),
                ):
                    loss, hits = loss_of(*part)
                loss = loss * (len(part[0]) / count)
                loss.backward()
                totals += torch.stack([loss.detach().float(), hits.float()])
        return totals

    def _uploaded(self, batch: TrainingBatch, *more: Tensor) -> list[Tensor]:
        images, *others = _upload([batch.images, batch.labels, *more], self.model.device)
        return [images.to(self.model.baseline.dtype), *others]

    def _plain_inputs(self, batch: TrainingBatch) -> list[Tensor]:
        """Images and labels, and the fixed features if there are any."""
        if self.features is None:
            return self._uploaded(batch)
        stacked = torch.stack([self.features[index] for index in batch.indices.tolist()])
        images, labels, features = self._uploaded(batch, stacked)
        return [images, labels, features.to(images.dtype)]

    def _trace(self, images: Tensor, features: Tensor | None = None) -> Trace:
        return self.model.trace(images) if features is None else self.model.trace_features(features)

    def _joint_inputs(self, batch: TrainingBatch) -> list[Tensor]:
        if not self._augmentations:
            return self._plain_inputs(batch)
        drawn = random_transforms(batch.images.shape, self._augmentations)
        images, labels, transforms = self._uploaded(batch, drawn)
        return [transformed(images, transforms), labels]

    def _joint_loss(
        self, progress: float, images: Tensor, labels: Tensor, features: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        trace = self._trace(images, features)
        if trace.scores.shape != (len(images), self.model.num_classes):
            checked_scores(trace.scores, self.model, len(images))
        loss = self.model.loss(trace, images, labels, progress)
        return loss, self.model.task.correct(trace.scores.detach(), labels).sum()

    def _decoder_inputs(self, batch: TrainingBatch) -> list[Tensor]:
        return self._uploaded(batch, self._stored_capsules[batch.indices])

    def _decoder_loss(self, images: Tensor, labels: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
        # `decode` masks all classes but the true ones, so the others need not be stored.
        places = (self._present(labels).cumsum(dim=1) - 1).clamp(min=0)
        decoded = self.model.decode(own.take_along_dim(places[..., None], dim=1), labels)
        return F.mse_loss(decoded.float(), images), images.new_zeros(())

    def _present(self, labels: Tensor) -> Tensor:
        return self.model.task.present(labels, self.model.num_classes).long()

    @cached_property
    def _stored_capsules(self) -> Tensor:
        """(N, M, D) on the CPU: each training image's capsules, with its true classes' first."""
        most = max(1, int(self._present(self.training_images.labels).sum(dim=1).max()))
        stored, device = [], self.model.device
        in_order = torch.arange(len(self.training_images)).split(self._limit.size)
        with (
            in_mode(self.model, training=False),
            torch.no_grad(),
            full_precision(device),
            self.training_images.batches(in_order) as batches,
        ):
            for batch in batches:
                images, labels, *features = self._plain_inputs(batch)
                capsules = self._trace(images, *features).capsules
                assert capsules is not None
                own = (-self._present(labels)).argsort(dim=1, stable=True)[:, :most]
                stored.append(capsules.take_along_dim(own[..., None], dim=1))
        return torch.cat(stored).cpu()


@contextmanager
def _taking_one_image(model: nn.Module) -> Iterator[None]:
    """A batch norm that gets one value for each channel uses its running statistics.

    One value has no variance, so torch would refuse it. The image is still learnt from.
    """

    def switch(call: ModuleCall) -> None:
        is_single = call.given is not None and call.given.numel() == call.module.num_features
        call.module.training = not is_single

    norms = {
        name: part
        for name, part in model.named_modules()
        if isinstance(part, _BatchNorm) and part.training
    }
    try:
        with watching_modules(norms, switch):
            yield
    finally:
        for norm in norms.values():
            norm.training = True


def _upload(tensors: list[Tensor], device: torch.device) -> list[Tensor]:
    """Floats and labels from the CPU, in one copy. On CUDA the host does not wait for it.

    Labels travel among the floats, which hold whole numbers exactly up to 2**24.
    """
    if device.type == "cpu":
        return tensors
    packed = torch.cat([tensor.flatten() for tensor in tensors])
    on_cuda = device.type == "cuda"
    packed = (packed.pin_memory() if on_cuda else packed).to(device, non_blocking=on_cuda)
    parts = packed.split([tensor.numel() for tensor in tensors])
    return [
        part.view(tensor.shape).to(tensor.dtype)
        for part, tensor in zip(parts, tensors, strict=True)
    ]
