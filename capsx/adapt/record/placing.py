"""Running code that was written for one device on another, one torch call at a time.

The recording and the taps make their calls through a `Placement`. So they count the calls that the
user wrote, which are the same on every device, and never the copies that are made here.
"""

import traceback
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from capsx.runtime.torch_internals import unseen_by_modes
from capsx.runtime.watching import is_in_place, name_of, substitute, tensors_in

CPU = torch.device("cpu")
NAMES_CUDA, NAMES_NO_DEVICE = "names CUDA", "makes tensors with no device"

#: Random tensors are not among these. They are drawn on the CPU, so that a seed means one thing.
_MAKERS = frozenset({"zeros", "ones", "empty", "full", "eye", "arange", "linspace", "logspace"})
_MOVERS = frozenset({"cuda", "to", "type"})
_VIEWS = frozenset({"view", "view_as"})
_LIBRARIES = (Path(torch.__file__).parent, Path(__file__).parents[2])


@dataclass
class Placement:
    """Makes torch calls on `device`, whichever device they name or leave out."""

    device: torch.device
    #: If given, it is filled with the first line of the user's code that needed each kind of help.
    notes: dict[str, str] | None = None
    fills_in: bool = True  #: whether a call that names no device is given this one
    #: Whether a `view` that the memory layout does not allow is made as a copy.
    copies_views: bool = False

    def run(self, function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(function)
        if name in _MOVERS and args and isinstance(args[0], Tensor):
            function, args = self._redirected(name, function, args)
            if name == "cuda":
                kwargs = {key: value for key, value in kwargs.items() if key != "device"}
        if kwargs.get("device") is not None:
            kwargs = kwargs | {"device": self._instead_of(kwargs["device"])}
        elif name in _MAKERS and self.fills_in and kwargs.get("out") is None:
            self._note(NAMES_NO_DEVICE)
            kwargs = kwargs | {"device": self.device}
        try:
            return function(*args, **kwargs)
        except (RuntimeError, TypeError):
            if self.copies_views and name in _VIEWS:
                with unseen_by_modes():  # they have counted this call already
                    return function(args[0].contiguous(), *args[1:], **kwargs)
            # Such as a torch.FloatTensor or a global, whose making no mode can see.
            meeting = self._meeting_place(name, args, kwargs)
            if meeting is None:
                raise
        args, kwargs = substitute((args, kwargs), Tensor, lambda tensor: tensor.to(meeting))
        return function(*args, **kwargs)

    def _redirected(self, name: str, function: Any, args: Any) -> tuple[Any, tuple[Any, ...]]:
        """A call of `cuda`, `to` or `type`, with this device in place of CUDA."""
        tensor, *rest = args
        if name == "cuda":
            self._note(NAMES_CUDA)
            return Tensor.to, (tensor, self.device)
        if name == "to" and rest:
            return function, (tensor, self._instead_of(rest[0]), *rest[1:])
        if name == "type" and rest and (dtype := _dtype_of_cuda_type(rest[0])):
            self._note(NAMES_CUDA)
            return Tensor.to, (tensor, self.device, dtype)
        return function, args

    def _instead_of(self, asked: Any) -> Any:
        is_card = isinstance(asked, str | torch.device) and str(asked).startswith("cuda")
        if (is_card or isinstance(asked, int)) and asked != self.device:
            self._note(NAMES_CUDA)
            return self.device
        return asked

    def _meeting_place(self, name: str, args: Any, kwargs: dict[str, Any]) -> torch.device | None:
        """Where a failed call's tensors must all be; None if their devices were not the cause."""
        devices = [tensor.device for _, tensor in tensors_in((args, kwargs))]
        if name in ("numpy", "__array__"):
            return CPU if devices[0] != CPU else None
        if len(set(devices)) < 2:
            return None
        if isinstance(kwargs.get("out"), Tensor):
            return kwargs["out"].device
        return devices[0] if is_in_place(name, kwargs) else self.device

    def _note(self, kind: str) -> None:
        if self.notes is not None and kind not in self.notes:
            frame = users_frame(traceback.walk_stack(None))
            self.notes[kind] = f"{Path(frame.filename).name}:{frame.lineno}" if frame else "?"


class Placing(TorchFunctionMode):
    """A `Placement` for code that is neither recorded nor tapped."""

    def __init__(self, placement: Placement) -> None:
        super().__init__()
        self._placement = placement

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._placement.run(function, args, kwargs or {})


def users_frame(frames: Iterable[tuple[FrameType, int]]) -> traceback.FrameSummary | None:
    """The first of the frames that is neither torch's nor capsx's."""
    for frame, line in frames:
        file = Path(frame.f_code.co_filename)
        if not any(file.is_relative_to(library) for library in _LIBRARIES):
            return traceback.FrameSummary(str(file), line, frame.f_code.co_name)
    return None


def _dtype_of_cuda_type(kind: Any) -> torch.dtype | None:
    """Of `torch.cuda.FloatTensor` and its like, or of their names."""
    if isinstance(kind, str) and kind.startswith("torch.cuda."):
        kind = getattr(torch.cuda, kind.removeprefix("torch.cuda."), None)
    is_cuda_type = isinstance(kind, type) and getattr(kind, "is_cuda", False)
    return kind.dtype if is_cuda_type else None


def move_whole(module: nn.Module, device: torch.device) -> None:
    """Move the module, and what `to` leaves behind in its plain attributes, lists and dicts."""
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
