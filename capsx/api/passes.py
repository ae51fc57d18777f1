"""Forward passes that several metrics, or one metric under both protocols, have in common."""

import torch
from torch import Tensor, nn

from capsx.api.protocols import SoftmaxScores
from capsx.runtime.tensor_files import checksum


class SharedPasses:
    """Calls a model, and remembers one model's scores for each batch of pixels that it has met."""

    def __init__(self, model: nn.Module) -> None:
        self._model = model
        self._scores: dict[str, Tensor] = {}

    def __call__(self, model: nn.Module, images: Tensor) -> Tensor:
        if isinstance(model, SoftmaxScores):
            return self(model.inner, images).softmax(dim=1)
        if model is not self._model or torch.is_grad_enabled():
            return model(images)
        key = checksum({"": images})
        if key not in self._scores:
            self._scores[key] = model(images)
        return self._scores[key].clone()
