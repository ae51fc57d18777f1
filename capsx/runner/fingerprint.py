"""A fingerprint of what a plugin's code does."""

import contextlib
import dis
import hashlib
import sys
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SETTLED = {"torch", "torchvision", "captum", "numpy", *sys.stdlib_module_names}
_MUTATORS = {"append", "extend", "insert", "add", "update", "pop", "clear", "setdefault"}


def source_fingerprint(code: type | FunctionType) -> str:
    """Changes when a class, a base, or anything of their own packages that they use is edited.

    It reads the code that is loaded, which suits notebooks and a file edited since its import, and
    also the files of any package but capsx. Values that the code itself changes do not count.
    """
    walk = _Walk({_package(base) for base in getattr(code, "__mro__", [code])} - _SETTLED)
    digest = hashlib.sha256("\0".join(walk.pieces(code)).encode(errors="replace"))
    for name in sorted(walk.modules):
        # A script is left out: it also holds the grid, whose edits must not void the results.
        if name.partition(".")[0] not in ("capsx", "__main__"):
            with contextlib.suppress(KeyError, OSError, TypeError):
                digest.update(Path(vars(sys.modules[name])["__file__"]).read_bytes())
    return digest.hexdigest()[:16]


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else thing.__module__
    return str(name).partition(".")[0]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        yield from _instructions(constant) if isinstance(constant, CodeType) else ()


def _assigned(function: FunctionType) -> set[str]:
    steps = _instructions(function.__code__)
    return {
        step.argval
        for step in steps
        if step.opname in ("STORE_GLOBAL", "STORE_ATTR", "STORE_DEREF")
    }


class _Walk:
    def __init__(self, packages: set[str]) -> None:
        self.packages, self.modules, self._seen = packages, set[str](), set[int]()

    def pieces(self, thing: Any) -> Iterator[str]:
        if isinstance(thing, bool | int | float | str | bytes | None):
            yield repr(thing)
        elif isinstance(thing, CodeType):
            yield f"{thing.co_code.hex()}{thing.co_names}"
            yield from self.pieces(thing.co_consts)
        elif isinstance(thing, tuple):
            for item in thing:
                yield from self.pieces(item)
        elif isinstance(thing, frozenset):
            yield from sorted("".join(self.pieces(item)) for item in thing)
        elif isinstance(thing, staticmethod | classmethod | property | cached_property):
            yield from self.pieces(
                tuple(getattr(thing, n, None) for n in ("__func__", "fget", "func"))
            )
        elif isinstance(thing, type | FunctionType):
            yield thing.__qualname__
            if id(thing) not in self._seen and _package(thing) in self.packages:
                self._seen.add(id(thing))
                self.modules.add(thing.__module__)
                parts = (
                    self._of_class(thing) if isinstance(thing, type) else self._of_function(thing)
                )
                yield from self.pieces(tuple(parts))
        if callable(thing) and not isinstance(thing, type):  # behind a decorator
            yield from self.pieces(getattr(thing, "__dict__", {}).get("__wrapped__"))

    def _of_class(self, cls: type) -> Iterator[Any]:
        yield cls.__bases__
        methods = [value for value in vars(cls).values() if isinstance(value, FunctionType)]
        state = set[str]().union(*map(_assigned, methods))
        for name, value in sorted(vars(cls).items()):
            if name not in state and (callable(value) or not name.startswith("__")):
                yield (
                    name,
                    frozenset(value) if isinstance(value, set) and name == "requires" else value,
                )

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        code, steps = function.__code__, list(_instructions(function.__code__))
        yield code, function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        names = {step.argval for step in steps if step.opcode in dis.hasname}
        mutates = names & _MUTATORS or any(step.opname == "STORE_SUBSCR" for step in steps)
        used = {name: function.__globals__.get(name) for name in sorted(names)}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with contextlib.suppress(ValueError):  # not yet bound
                used[name] = cell.cell_contents
        state = _assigned(function)
        for value in (value for name, value in used.items() if name not in state):
            if isinstance(value, ModuleType) and _package(value) in self.packages:
                self.modules.add(value.__name__)
                yield tuple(vars(value).get(name) for name in sorted(names - state))
            elif isinstance(value, list | set | dict):
                if not mutates and _package(function) != "capsx":
                    yield (
                        frozenset(value)
                        if isinstance(value, set)
                        else tuple(value.items() if isinstance(value, dict) else value)
                    )
            else:
                yield value
