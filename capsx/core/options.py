"""A plugin's name with its options, and the checks on those options."""

import ast
import inspect
import math
import numbers
import os
import re
import types
import typing
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from inspect import Parameter
from itertools import accumulate, chain
from typing import Any

from capsx.core.errors import CapsxError, unknown_name


@dataclass(frozen=True)
class Spec:
    """A name and options, written `caps-cam:top_z=4,align=stretch`.

    After `:=` a value is written as in Python. That is for lists, and for text that holds a comma
    or would be taken for a number, true, false or none: `vote-map:against:='1'`.
    """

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
        pieces = iter(rest.split(","))
        for pair in filter(None, pieces):
            try:
                key, value = _read_option(pair, pieces)
            except ValueError:
                raise CapsxError(
                    f"Cannot read {text!r}: write options as NAME:key=value,key=value. For text "
                    "that holds a comma or looks like a number, write key:='text'."
                ) from None
            parsed[key.replace("-", "_")] = value
        return cls(name.strip(), {**parsed, **options})

    @staticmethod
    def name_in(text: str) -> str:
        """The name alone. The rest is not read, so `text` may also be a path or a label."""
        return text.partition(":")[0].strip()

    @classmethod
    def parse_path(cls, text: str, /, **options: Any) -> "Spec":
        """Read `PATH` or `PATH:options`. The path, which may hold colons, becomes the name."""
        match = re.fullmatch(r"(.+?):([\w-]+:?=.*)", text, re.DOTALL)
        if match is None or os.path.exists(text):
            return cls(text, options)
        return cls(match[1], cls.parse(f":{match[2]}", **options).options)

    def __str__(self) -> str:
        pairs = (_written_option(key, value) for key, value in sorted(self.options.items()))
        return ":".join(filter(None, [self.name, ",".join(pairs)]))


def _read_option(pair: str, later_pieces: Iterator[str]) -> tuple[str, Any]:
    """A Python value may hold commas, so it takes as many of the later pieces as it needs."""
    key, value = pair.split("=", maxsplit=1)
    if not key.rstrip().endswith(":"):
        return key.strip(), _plain_value(value.strip())
    for source in accumulate(chain([value], later_pieces), "{},{}".format):
        with suppress(SyntaxError, TypeError):
            return key.rstrip(": ").strip(), ast.literal_eval(source)
    raise ValueError(pair)


def _written_option(key: str, value: Any) -> str:
    if isinstance(value, list | tuple | dict | set | bytes):
        return f"{key}:={_in_python_types(value)!r}"
    text = str(value).lower() if isinstance(value, bool) else f"{value}"
    is_text = isinstance(value, str | os.PathLike)
    if "," in text or (is_text and _plain_value(text.strip()) != text):
        return f"{key}:={text!r}"
    return f"{key}={text}"


def _in_python_types(value: Any) -> Any:
    """NumPy's numbers and paths have a `repr` that cannot be read back."""
    if isinstance(value, dict):
        return dict(map(_in_python_types, value.items()))
    for container in (list, tuple, set):
        if isinstance(value, container):
            return container(map(_in_python_types, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _plain_value(text: str) -> Any:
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
