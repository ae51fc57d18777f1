"""Forward passes that several metrics, or one metric under several protocols, have in common."""

from functools import lru_cache

import torch
from torch import Tensor, nn

from capsx.api.protocols import SoftmaxScores


class SharedPasses:
    """Calls a model, and remembers one model's scores for each batch of pixels that it has met."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._scores: dict[tuple[torch.Size, bytes], Tensor] = {}

    def __call__(self, model: nn.Module, images: Tensor) -> Tensor:
        if isinstance(model, SoftmaxScores):
            return model.task.among_rivals(self(model.inner, images))
        if model is not self._model or torch.is_grad_enabled() or images.dtype != torch.float32:
            return model(images)
        key = (images.shape, _fingerprints(images).cpu().numpy().tobytes())
        if key not in self._scores:
            self._scores[key] = model(images)
        return self._scores[key].clone()


def _fingerprints(images: Tensor) -> Tensor:
    """Two integers for each image, made on its device so that no pixel has to leave it.

    Each is a sum of the pixels' bits times random weights, modulo 2⁶⁴. Nothing is rounded, so two
    images that differ in any bit agree in both with a chance of at most 2⁻⁶⁶.
    """
    bits = images.flatten(1).view(torch.int32)
    weights = _random_weights(bits.shape[1], images.device)
    return torch.stack([(bits * row).sum(dim=1) for row in weights])


@lru_cache(maxsize=1)
def _random_weights(count: int, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(-(2**63), 2**63 - 1, (2, count), generator=generator).to(device)
