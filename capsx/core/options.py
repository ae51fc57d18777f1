"""A plugin's name with its options, and the checks on those options."""

import inspect
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from capsx.core.errors import CapsxError, unknown_name


@dataclass(frozen=True)
class Spec:
    """A name and options, written `caps-cam:top_z=4,align=stretch`."""

    name: str
    options: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def parse(cls, text: "str | Spec", /, **options: Any) -> "Spec":
        if isinstance(text, Spec):
            return cls(text.name, {**text.options, **options})
        if not isinstance(text, str):
            raise CapsxError(f"Expected a name such as 'caps-cam', got {text!r}.")
        name, _, rest = text.partition(":")
        parsed = {}
        for pair in filter(None, rest.split(",")):
            key, equals, value = pair.partition("=")
            if not equals:
                raise CapsxError(
                    f"Cannot read {text!r}: write options as NAME:key=value,key=value."
                )
            parsed[key.strip().replace("-", "_")] = _literal(value.strip())
        return cls(name.strip(), {**parsed, **options})

    @staticmethod
    def name_in(text: str) -> str:
        """The name alone. The rest is not read, so `text` may also be a path or a label."""
        return text.partition(":")[0].strip()

    @classmethod
    def parse_path(cls, text: str, /, **options: Any) -> "Spec":
        """Read `PATH` or `PATH:options`. The path, which may hold colons, becomes the name."""
        match = re.fullmatch(r"(.+?):([\w-]+=.*)", text)
        if match is None or os.path.exists(text):
            return cls(text, options)
        return cls(match[1], cls.parse(f":{match[2]}", **options).options)

    def __str__(self) -> str:
        pairs = (
            f"{key}={str(value).lower() if isinstance(value, bool) else value}"
            for key, value in sorted(self.options.items())
        )
        return ":".join(filter(None, [self.name, ",".join(pairs)]))


def _literal(text: str) -> Any:
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            pass
    return {"true": True, "false": False, "none": None}.get(text.lower(), text)


def parameters_of(target: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Named parameters, with those that a class hands to its bases through `**options`."""
    functions = [target]
    if isinstance(target, type):
        own = (base for base in target.__mro__ if base.__module__.split(".")[0] != "torch")
        functions = [vars(b)["__init__"] for b in own if "__init__" in vars(b) and b is not object]
    found: dict[str, inspect.Parameter] = {}
    for function in functions:
        try:
            signature = inspect.signature(function, eval_str=True)
        except (NameError, AttributeError):  # an annotation imported only for type checkers
            signature = inspect.signature(function)
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        for name, parameter in signature.parameters.items():
            if name != "self" and parameter.kind != parameter.VAR_POSITIONAL:
                found.setdefault(name, parameter)
        if inspect.Parameter.VAR_KEYWORD not in kinds:
            return {n: p for n, p in found.items() if p.kind != p.VAR_KEYWORD}
    return found


def check_options(
    target: Callable[..., Any], options: Mapping[str, Any], owner: str, given: Iterable[str] = ()
) -> None:
    """Refuse options that `target` does not take, or that contradict its annotations.

    `given` names the parameters that capsx fills in itself.
    """
    parameters = {n: p for n, p in parameters_of(target).items() if n not in given}
    named = {n: p for n, p in parameters.items() if p.kind != p.VAR_KEYWORD}
    for key, value in options.items():
        if key in named and not _fits(value, named[key].annotation):
            expected = _wording(named[key].annotation)
            raise CapsxError(f"{owner}: {key} must be {expected}, got {value!r}.")
        if key not in named and len(named) == len(parameters):
            raise unknown_name(f"option of {owner}", key, named)
    for name, parameter in named.items():
        if parameter.default is parameter.empty and name not in options:
            raise CapsxError(f"{owner} needs the option {name}: write {owner}:{name}=VALUE.")


_SIMPLE: dict[Any, tuple[type, str]] = {
    bool: (bool, "true or false"),
    int: (numbers.Integral, "a whole number"),
    float: (numbers.Real, "a number"),
    str: (str, "text"),
    type(None): (type(None), "none"),
}


def _fits(value: Any, annotation: Any) -> bool:
    origin, members = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Literal:
        return value in members
    if origin in (typing.Union, types.UnionType):
        return any(_fits(value, member) for member in members)
    if isinstance(annotation, type) and annotation in _SIMPLE:
        is_stray_bool = isinstance(value, bool) and annotation is not bool
        return isinstance(value, _SIMPLE[annotation][0]) and not is_stray_bool
    return True


def _wording(annotation: Any) -> str:
    members = typing.get_args(annotation)
    if typing.get_origin(annotation) is typing.Literal:
        return " or ".join(map(repr, members))
    return " or ".join(map(_wording, members)) if members else _SIMPLE[annotation][1]


def in_range(name: str, value: Any, low: float, high: float = math.inf) -> Any:
    """Return `value` if `low <= value <= high`; whole-number bounds ask for a whole number."""
    kind = int if isinstance(low, int) else float
    if not (_fits(value, kind) and low <= value <= high and math.isfinite(value)):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise CapsxError(f"{name} must be {_wording(kind)} {bounds}, got {value!r}.")
    return value
