"""Watching a pass: its modules' calls, its torch calls, and the graph that autograd keeps of it."""

import dataclasses
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import UnionType
from typing import Any

import torch
from torch import Tensor, nn

_AUGMENTED = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__setitem__")


class StopPass(BaseException):
    """Ends a pass once what was wanted of it is known. A network's `except Exception` lets it by."""


@dataclasses.dataclass(eq=False)
class ModuleCall:
    """One call of a module."""

    name: str
    module: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    depth: int  #: how many watched calls it is made inside
    output: Any = None  #: once it has ended

    @property
    def given(self) -> Tensor | None:
        """Its argument, if that is one tensor and nothing else."""
        is_alone = len(self.args) == 1 and not self.kwargs and isinstance(self.args[0], Tensor)
        return self.args[0] if is_alone else None


@contextmanager
def watching_modules(
    modules: Mapping[str, nn.Module],
    on_start: Callable[[ModuleCall], object] | None = None,
    on_end: Callable[[ModuleCall], object] | None = None,
) -> Iterator[list[ModuleCall]]:
    """Report each call of these modules. Yields the calls that are running, the innermost last."""
    running: list[ModuleCall] = []

    def start(name: str, module: nn.Module, args: Any, kwargs: dict[str, Any]) -> None:
        running.append(ModuleCall(name, module, args, kwargs, len(running)))
        if on_start:
            on_start(running[-1])

    def end(module: nn.Module, _args: Any, output: Any) -> None:
        call = running.pop()
        while call.module is not module:  # an inner call raised an error, which the module caught
            call = running.pop()
        call.output = output
        if on_end:
            on_end(call)

    with ExitStack() as hooks:
        for name, module in modules.items():
            if not isinstance(module, torch.jit.ScriptModule):  # TorchScript takes no hooks
                starting = partial(start, name)
                hooks.enter_context(module.register_forward_pre_hook(starting, with_kwargs=True))
                hooks.enter_context(module.register_forward_hook(end))
        yield running


def autograd_steps(tensor: Tensor, as_far_as: Container[Any] = ()) -> list[Any]:
    """The nodes of autograd's graph that a tensor was made by, with none behind `as_far_as`."""
    steps: dict[Any, None] = {}
    pending = [tensor.grad_fn]
    while pending:
        step = pending.pop()
        if step is not None and step not in steps:
            steps[step] = None
            if step not in as_far_as:
                pending += [earlier for earlier, _ in step.next_functions]
    return list(steps)


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name  # a property, such as .T


def is_in_place(name: str, kwargs: Mapping[str, Any]) -> bool:
    trailing = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return trailing or name in _AUGMENTED or bool(kwargs.get("inplace"))


def substitute(thing: Any, kind: type | UnionType, change: Callable[[Any], Any]) -> Any:
    """A copy of nested lists, tuples and dicts, with each item of one kind changed."""
    if isinstance(thing, kind):
        return change(thing)
    if isinstance(thing, dict):
        return {key: substitute(value, kind, change) for key, value in thing.items()}
    if type(thing) in (list, tuple):
        return type(thing)(substitute(item, kind, change) for item in thing)
    return thing


def tensors_in(thing: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Tensor]]:
    """Each tensor in what a module returned, with the keys that lead to it."""
    if dataclasses.is_dataclass(thing) and not isinstance(thing, Mapping):
        thing = {each.name: getattr(thing, each.name) for each in dataclasses.fields(thing)}
    if isinstance(thing, Tensor):
        yield path, thing
    elif isinstance(thing, Mapping | list | tuple):
        for key, item in thing.items() if isinstance(thing, Mapping) else enumerate(thing):
            yield from tensors_in(item, (*path, key))
