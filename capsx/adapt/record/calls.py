"""Reading a torch call: its name, whether it works in place, and the tensors in its arguments."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor

_AUGMENTED = ("__iadd__", "__isub__", "__imul__", "__itruediv__", "__idiv__", "__setitem__")


def name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    return function.__self__.__name__ if name == "__get__" else name  # a property, such as .T


def is_in_place(name: str, kwargs: Mapping[str, Any]) -> bool:
    trailing = name.endswith("_") and not name.endswith("__") and name != "requires_grad_"
    return trailing or name in _AUGMENTED or bool(kwargs.get("inplace"))


def substitute(thing: Any, kind: type, change: Callable[[Any], Any]) -> Any:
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
