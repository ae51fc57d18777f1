"""Moving what a module keeps without registering it, which `Module.to` leaves behind."""

from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn


def move_whole(module: nn.Module, device: torch.device) -> None:
    """Move the module, and the tensors and modules in its plain attributes, lists and dicts."""
    # Originals are kept beside their copies, so that their ids stay their own.
    moved: dict[int, tuple[Any, Any]] = {}

    def move(thing: Any) -> Any:
        if id(thing) not in moved:
            moved[id(thing)] = thing, thing
            moved[id(thing)] = thing, move_once(thing)
        return moved[id(thing)][1]

    def move_once(thing: Any) -> Any:
        if isinstance(thing, nn.Module):
            thing.to(device)
            for own in chain(thing.parameters(recurse=False), thing.buffers(recurse=False)):
                moved[id(own)] = own, own
            move(vars(thing))
        elif isinstance(thing, Tensor) and thing.device != device:
            # MPS has no float64, and a pass can still bring such a tensor over.
            if thing.dtype != torch.float64 or device.type == "cpu":
                copied = thing.detach().to(device)
                return nn.Parameter(copied, False) if isinstance(thing, nn.Parameter) else copied
        elif isinstance(thing, dict):
            for key, item in list(thing.items()):
                if move(item) is not item:
                    thing[key] = move(item)
        elif isinstance(thing, list):
            thing[:] = map(move, thing)
        elif type(thing) is tuple:
            return tuple(map(move, thing))
        return thing

    move(module)
