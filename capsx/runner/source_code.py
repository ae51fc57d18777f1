"""The source code of a third party's class, with the helper files that it imports."""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tokenize import TokenError
from types import FunctionType
from typing import Any

from capsx.runtime.source_folders import folder_of

#: Upgrading these must not void a run. What they change shows on the probes.
_LIBRARIES = {"capsx", "torch", "torchvision", "timm", "captum", "numpy"}


def is_third_party(defined: type | FunctionType) -> bool:
    package = defined.__module__.partition(".")[0]
    return package not in _LIBRARIES and package not in ("builtins", "abc", "typing")


def source_digests(classes: Iterable[type]) -> list[str]:
    """A digest of each piece of a third party's source. Where the files lie does not count."""
    own = {base for cls in classes for base in cls.__mro__ if is_third_party(base)}
    texts = [file.read_bytes() for file in _source_files(own)]
    for cls in own:
        if module_file(cls) is None:
            texts += _method_sources(cls)
    return sorted(hashlib.sha256(text).hexdigest() for text in texts)


def module_file(cls: type) -> Path | None:
    """None for a notebook, and for a script, whose grid may be edited without voiding results."""
    if cls.__module__ == "__main__":
        return None
    file = _module_globals(cls).get("__file__")
    return Path(file) if file and Path(file).is_file() else None


def _module_globals(cls: type) -> dict[str, Any]:
    """Its methods are asked first, since another factory's module may have taken the name."""
    for method in filter(inspect.isfunction, vars(cls).values()):
        if method.__globals__.get("__name__") == cls.__module__ and folder_of(method.__globals__):
            return method.__globals__
    return getattr(sys.modules.get(cls.__module__), "__dict__", {})


def _source_files(classes: set[type]) -> set[Path]:
    """The files that define these classes, and all that those import of their own."""
    found: set[Path] = set()
    for cls in classes:
        folder = folder_of(_module_globals(cls))
        if folder:  # all that a factory ran, wherever it lies
            found |= {file for file in folder.files if file.is_file()}
    for module, file in {(cls.__module__, module_file(cls)) for cls in classes}:
        if file is not None:
            found |= _with_helpers(module, file)
    return found


def _method_sources(cls: type) -> list[bytes]:
    texts = []
    for method in filter(inspect.isfunction, vars(cls).values()):
        # Code that was given to exec has no text, and a script may be half edited.
        with suppress(OSError, SyntaxError, TokenError):
            texts.append(inspect.getsource(method).encode())
    return texts


def _with_helpers(module: str, file: Path) -> set[Path]:
    """A package's helpers are inside it, and those of a lone file are beside it."""
    depth = module.count(".") + (1 if file.stem == "__init__" else 0)
    root = file.parents[min(depth, len(file.parents) - 1)]
    looks_beside = depth == 0 and root.name not in ("site-packages", "dist-packages")
    found, waiting = {file}, [file]
    while waiting:
        current = waiting.pop()
        package = current.parent.relative_to(root).parts
        for parts in _imports(current.read_bytes(), package):
            is_own = looks_beside or parts[0] == module.partition(".")[0]
            if is_own and parts[0] not in _LIBRARIES:
                helpers = _files_run_by(parts, root) - found
                found |= helpers
                waiting += helpers
    return found


def _files_run_by(parts: tuple[str, ...], root: Path) -> set[Path]:
    """Importing `a.b` runs `a` and then `a.b`, each of which is a file or a package."""
    candidates = []
    for part in parts:
        candidates += [root / f"{part}.py", root / part / "__init__.py"]
        root = root / part
    return {file for file in candidates if file.is_file()}


@lru_cache(maxsize=1024)
def _imports(source: bytes, package: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The parts of each absolute name that a file imports, inside its functions too."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # a compiled module, or a file that is being edited
        return []
    names = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names += [tuple(alias.name.split(".")) for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            start = package[: len(package) - node.level + 1] if node.level else ()
            middle = node.module.split(".") if node.module else []
            names += [(*start, *middle, alias.name) for alias in node.names]
    return names
