"""Where a user's file lies in its package, and importing it from there."""

import ast
import hashlib
import importlib
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType

from capsx.runtime.source_folders import SourceFolder, folder_of


def folder_for_file(file: Path) -> SourceFolder:
    """Imports are looked for above its package, beside it, and in a working folder that holds it."""
    root = _package_root(file)
    paths = [root, file.parent] if root else [file.parent, _above_packages(file.parent)]
    if Path.cwd() in file.parents:
        paths.append(Path.cwd())
    return SourceFolder(list(dict.fromkeys(paths)))


def folder_for_module(name: str) -> SourceFolder:
    """As with `python -m`, the working folder comes first."""
    top = name.partition(".")[0]
    for entry in [Path.cwd(), *(Path(entry).resolve() for entry in sys.path)]:
        if PathFinder.find_spec(top, [str(entry)]):
            return SourceFolder([entry])
    return SourceFolder([])


def import_file(file: Path, folder: SourceFolder) -> ModuleType:
    """Run the file afresh, as a part of its package if it needs one. `folder` must be in use."""
    # Named by its place, so that two files called model.py stay apart.
    private_name = f"capsx_model_{hashlib.sha256(bytes(file)).hexdigest()[:8]}"
    root = _package_root(file)
    if root is None:
        return folder.run(file, private_name)
    package = importlib.import_module(".".join(file.parent.relative_to(root).parts))
    if file.stem == "__init__":
        return package
    if folder_of(package) is folder and "." not in file.stem:
        return importlib.import_module(f"{package.__name__}.{file.stem}")
    # The program has imported this package itself, and its own copy of the file stays as it is.
    return folder.run(file, f"{package.__name__}.{private_name}")


def _package_root(file: Path) -> Path | None:
    """The folder above the file's outermost package; None if the file imports nothing through it."""
    if not _levels_needed(file):
        return None
    levels = max(_levels_needed(each) for each in {file, *file.parent.glob("*.py")})
    return _above_packages(file.parents[min(levels, len(file.parents) - 1)])


def _above_packages(folder: Path) -> Path:
    while (folder / "__init__.py").is_file() and folder != folder.parent:
        folder = folder.parent
    return folder


def _levels_needed(file: Path) -> int:
    """How many of the folders around a file its imports treat as packages."""
    levels, names = [0], []
    with suppress(OSError, SyntaxError, ValueError):  # importing it will say what is wrong
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom) and node.level:
                levels.append(node.level)
            elif isinstance(node, ast.ImportFrom):
                names += [f"{node.module}.{alias.name}" for alias in node.names]
    for name in names:
        around = enumerate(file.parents, start=1)
        levels.append(next((n for n, folder in around if _leads_into(name, folder, file)), 0))
    return max(levels)


def _leads_into(name: str, folder: Path, file: Path) -> bool:
    """Whether an absolute import in `file` means this folder, and not something named like it."""
    top, _, rest = name.partition(".")
    if top != folder.name:
        return False
    inner = rest.partition(".")[0]
    if inner and ((folder / inner).is_dir() or (folder / f"{inner}.py").is_file()):
        return True
    is_sibling = (file.parent / f"{top}.py").is_file() or (file.parent / top).is_dir()
    return (folder / "__init__.py").is_file() and not is_sibling
