"""Adam, and its state as the named tensors that a checkpoint holds."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn


def make_adam(trained: nn.Module, weight_decay: float, device: torch.device) -> torch.optim.Adam:
    fused = device.type in ("cpu", "cuda")
    return torch.optim.Adam(trained.parameters(), weight_decay=weight_decay, fused=fused)


def named_state(optimiser: torch.optim.Optimizer) -> dict[str, Tensor]:
    state = optimiser.state_dict()["state"]
    return {f"{i}/{name}": value for i, moments in state.items() for name, value in moments.items()}


def load_named_state(optimiser: torch.optim.Optimizer, state: Mapping[str, Tensor]) -> None:
    moments: dict[int, dict[str, Tensor]] = {}
    for key, value in state.items():
        index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = value
    optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})
