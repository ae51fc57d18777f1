"""The two readings of "confidence" and "heatmap" under which metrics are taken."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from capsx.core import Architecture
from capsx.core.errors import unknown_name
from capsx.toolkit.maps import heatmap


class Softmaxed(nn.Module):
    """Stands in for a model, with a softmax over its class scores."""

    def __init__(self, inner: Architecture) -> None:
        super().__init__()
        self.inner = inner
        self.training = inner.training

    def forward(self, images: Tensor) -> Tensor:
        return self.inner(images).softmax(dim=1)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_") or name == "inner":
                raise
            return getattr(self.inner, name)


def _over_peak(raw: Tensor) -> Tensor:
    peak = raw.amax(dim=(1, 2), keepdim=True)
    return raw.relu() / torch.where(peak > 0, peak, 1)


@dataclass(frozen=True)
class Protocol:
    scorer: Callable[[Architecture], Any]
    scale: Callable[[Tensor], Tensor]
    description: str


PROTOCOLS = {
    "default": Protocol(
        lambda model: model, heatmap, "the model's own score; maps are min-max scaled"
    ),
    "paper": Protocol(
        Softmaxed, _over_peak, "a softmax over the class scores; maps are divided by their peak"
    ),
}


def protocol_named(name: str) -> Protocol:
    if name not in PROTOCOLS:
        raise unknown_name("protocol", name, PROTOCOLS)
    return PROTOCOLS[name]
