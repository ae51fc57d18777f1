"""A plugin's source: its summary without importing it, and a fingerprint of what it does."""

import ast
import hashlib
import importlib.util
import inspect
import sys
from collections.abc import Iterator
from importlib.metadata import EntryPoint
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SETTLED = {"torch", "torchvision", "captum", "numpy", *sys.stdlib_module_names}


def summary_of(point: EntryPoint | None) -> str:
    """The first line of a plugin's docstring, read from its file."""
    if point is None:
        return ""
    try:
        top, *rest = point.module.split(".")
        spec = importlib.util.find_spec(top)  # of a top-level name, this imports nothing
        if spec is None or spec.origin is None:
            return ""
        path = Path(spec.origin).parent.joinpath(*rest) if rest else Path(spec.origin)
        tree = ast.parse(
            (path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_bytes()
        )
    except (OSError, SyntaxError, ValueError, ImportError):
        return ""
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    node = next((node for node in classes if node.name == point.attr), tree)
    return (ast.get_docstring(node) or "").partition("\n")[0]


def source_fingerprint(code: type | FunctionType) -> str:
    """Changes when a class, a base, or anything of their own packages that they use is edited.

    It reads the code that is loaded, so it suits notebooks, and a file edited since its import.
    """
    packages = {_package(base) for base in getattr(code, "__mro__", [code])} - _SETTLED
    return hashlib.sha256("\0".join(_pieces(code, packages, set())).encode()).hexdigest()[:16]


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return str(name).partition(".")[0]


def _pieces(thing: Any, packages: set[str], seen: set[int]) -> Iterator[str]:
    for holder in ("__func__", "fget", "func", "__wrapped__"):  # methods, properties, decorators
        if not isinstance(thing, type | ModuleType) and callable(inner := _held(thing, holder)):
            yield from _pieces(inner, packages, seen)
    if isinstance(thing, bool | int | float | str | bytes | None):
        yield repr(thing)
    elif isinstance(thing, CodeType):
        yield f"{thing.co_code.hex()}{thing.co_names}"
        yield from _pieces(thing.co_consts, packages, seen)
    elif isinstance(thing, tuple):
        for item in thing:
            yield from _pieces(item, packages, seen)
    elif isinstance(thing, frozenset):
        yield repr(sorted(map(repr, thing)))
    elif isinstance(thing, type | FunctionType):
        yield thing.__qualname__
        if id(thing) not in seen and _package(thing) in packages:
            seen.add(id(thing))
            yield from _pieces(tuple(_parts(thing, packages)), packages, seen)


def _held(thing: Any, holder: str) -> Any:
    known = isinstance(thing, staticmethod | classmethod | property | FunctionType)
    return getattr(thing, holder, None) if known or inspect.ismethoddescriptor(thing) else None


def _parts(thing: type | FunctionType, packages: set[str]) -> Iterator[Any]:
    """What a class or function is made of, and what it refers to."""
    if isinstance(thing, type):
        yield from thing.__bases__
        for name, value in sorted(vars(thing).items()):
            if callable(value) or not name.startswith("__"):
                yield name, _constant(name, value)
        return
    yield thing.__code__, thing.__defaults__, tuple((thing.__kwdefaults__ or {}).items())
    yield tuple(inspect.getclosurevars(thing).nonlocals.values())
    names = sorted(_names(thing.__code__))
    for name in names:
        value = thing.__globals__.get(name)
        if isinstance(value, ModuleType) and _package(value) in packages:
            yield tuple(vars(value).get(attribute) for attribute in names)
        else:
            yield _constant(name, value)


def _constant(name: str, value: Any) -> Any:
    """A list, set or dict counts if its name is a constant's; other ones are running state."""
    if isinstance(value, list | set | dict) and (name.isupper() or name == "requires"):
        items = value.items() if isinstance(value, dict) else value
        return frozenset(items) if isinstance(value, set) else tuple(items)
    return value


def _names(code: CodeType) -> set[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return set(code.co_names).union(*inner)
