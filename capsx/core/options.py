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
from inspect import Parameter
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


def _constructors(cls: type) -> list[Callable[..., Any]]:
    """The class's own `__init__`, then its bases', as far as torch's classes."""
    bases = [base for base in cls.__mro__[:-1] if base.__module__.split(".")[0] != "torch"]
    return [vars(base)["__init__"] for base in bases if "__init__" in vars(base)]


def _without_catch_all(parameters: dict[str, Parameter]) -> dict[str, Parameter]:
    return {name: each for name, each in parameters.items() if each.kind != each.VAR_KEYWORD}


def parameters_of(target: Callable[..., Any]) -> dict[str, Parameter]:
    """Named parameters, with those that a class hands to its bases through `**options`."""
    found: dict[str, Parameter] = {}
    for function in _constructors(target) if isinstance(target, type) else [target]:
        try:
            signature = inspect.signature(function, eval_str=True)
        except (NameError, AttributeError):  # an annotation imported only for type checkers
            signature = inspect.signature(function)
        parameters = signature.parameters
        for name, parameter in parameters.items():
            if name != "self" and parameter.kind != parameter.VAR_POSITIONAL:
                found.setdefault(name, parameter)
        if not any(each.kind == each.VAR_KEYWORD for each in parameters.values()):
            return _without_catch_all(found)
    return found


def check_options(
    target: Callable[..., Any], options: Mapping[str, Any], owner: str, given: Iterable[str] = ()
) -> None:
    """Refuse options that `target` does not take, or that contradict its annotations.

    `given` names the parameters that capsx fills in itself.
    """
    parameters = {name: each for name, each in parameters_of(target).items() if name not in given}
    named = _without_catch_all(parameters)
    takes_any_option = len(named) < len(parameters)
    for key, value in options.items():
        if key in named and not _fits(value, named[key].annotation):
            expected = _wording(named[key].annotation)
            raise CapsxError(f"{owner}: {key} must be {expected}, got {value!r}.")
        if key not in named and not takes_any_option:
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
    """Return `value` if `low <= value <= high`. A whole-number `low` asks for a whole number.

    Raises:
        CapsxError: if it is not, naming the option as `name`.

    Examples:
        >>> in_range("steps", 0, 1, 100)
        Traceback (most recent call last):
        capsx.core.errors.CapsxError: steps must be a whole number from 1 to 100, got 0.
    """
    kind = int if isinstance(low, int) else float
    if not (_fits(value, kind) and low <= value <= high and abs(value) != math.inf):
        bounds = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
        raise CapsxError(f"{name} must be {_wording(kind)} {bounds}, got {value!r}.")
    return value
