"""Importing a user's files, so that two folders may each have a `utils.py` or a `models` package."""

import builtins
import importlib
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from capsx.runtime.turns import taking_turn

_NEVER_REPLACED = {*sys.stdlib_module_names, "__main__", "capsx"}
#: Folders that were left at the end of `sys.path`, and that other folders' code must not see.
_left_on_path: set[str] = set()


class SourceFolder:
    """The modules of one load. They hold their names in `sys.modules` while it is `in_use`.

    Afterwards they keep those names that the program itself does not use. An import statement
    that runs later, as in a `forward`, puts the folder in use again.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = [str(path) for path in paths if not _is_installed(str(path))]
        self.files: set[Path] = set()  #: all that have been run
        self._modules: dict[str, ModuleType] = {}
        self._other_paths: list[str] | None = None  #: the program's own, while it is in use

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with taking_turn():
            if self._other_paths is not None:
                yield
                return
            path_before = list(sys.path)
            self._other_paths = [entry for entry in path_before if entry not in _left_on_path]
            sys.path[:] = [*self.paths, *self._other_paths]
            set_aside = {name: sys.modules.pop(name) for name in self._names_in_the_way()}
            sys.modules.update(self._modules)
            sys.meta_path.insert(0, self)
            try:
                yield
            finally:
                sys.meta_path.remove(self)
                self.paths = self._own_paths()
                added = [entry for entry in dict.fromkeys(sys.path) if entry not in path_before]
                _left_on_path.update(set(added) & set(self.paths))
                sys.path[:] = [*path_before, *added]
                self._other_paths = None
                self._give_back(set_aside)

    def run(self, file: Path, name: str) -> ModuleType:
        """Run a file as the module `name`."""
        spec = spec_from_file_location(name, file, loader=_FreshLoader(name, str(file)))
        assert spec and spec.loader
        spec.loader_state = self
        module = sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        """Python asks this first for each import, while the folder is in use."""
        if path is None:
            spec = self._offer(name)
        elif folder_of(sys.modules.get(_top(name))) is self:
            spec = PathFinder.find_spec(name, path)
        else:
            return None
        if spec is None:
            return None
        if spec.origin is None:  # a namespace package, whose folders would follow sys.path
            spec.submodule_search_locations = list(spec.submodule_search_locations or [])
        elif isinstance(spec.loader, SourceFileLoader):
            spec.loader = _FreshLoader(name, spec.origin)
        else:  # compiled code cannot be loaded twice
            return None
        spec.loader_state = self
        return spec

    def import_statement(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
    ) -> ModuleType:
        """What `import` does in the folder's files."""
        if level == 0 and not self._offer(_top(name)):
            return builtins.__import__(name, globals, locals, fromlist, level)
        with self.in_use():
            return builtins.__import__(name, globals, locals, fromlist, level)

    def _own_paths(self) -> list[str]:
        """With those that the user's code has added to `sys.path`."""
        if self._other_paths is None:
            return self.paths
        own = (p for p in map(str, sys.path) if p in self.paths or p not in self._other_paths)
        return [entry for entry in dict.fromkeys(own) if not _is_installed(entry)]

    def _offer(self, name: str) -> ModuleSpec | None:
        """The folder's top-level module or package of this name."""
        spec = None if name in _NEVER_REPLACED else PathFinder.find_spec(name, self._own_paths())
        if spec is None or spec.origin:
            return spec
        # A folder with no __init__.py counts if it holds code, and hides no installed package.
        folders = [Path(folder) for folder in spec.submodule_search_locations or []]
        spec.submodule_search_locations = [str(folder) for folder in folders]
        installed = PathFinder.find_spec(name, [p for p in sys.path if _is_installed(str(p))])
        patterns = ("*.py", "*/*.py", "*/*/*.py")
        has_code = any(any(folder.glob(pattern)) for folder in folders for pattern in patterns)
        return spec if has_code and not installed else None

    def _names_in_the_way(self) -> list[str]:
        """Other folders' modules, and the program's own that are named like this folder's."""
        importlib.invalidate_caches()
        loaded = dict(sys.modules)
        taken = set()
        for name, module in loaded.items():
            spec = None if "." in name else self._offer(name)
            if spec and _places(spec) != _places(_spec_of(module)):
                taken.add(name)
        return [name for name in loaded if _top(name) in taken or folder_of(loaded[name])]

    def _give_back(self, set_aside: dict[str, ModuleType]) -> None:
        """The program's own modules get their names back, and other folders' those that are free."""
        self._modules = {n: m for n, m in dict(sys.modules).items() if folder_of(m) is self}
        programs = {_top(name) for name, module in set_aside.items() if not folder_of(module)}
        for name in self._modules:
            if _top(name) in programs:
                del sys.modules[name]
        held = {_top(name) for name in self._modules} - programs
        sys.modules.update({n: m for n, m in set_aside.items() if _top(n) not in held})


class _FreshLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit made in the same second at the same length."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        folder = folder_of(module)
        if folder:
            folder.files.add(Path(self.path))
            vars(module)["__builtins__"] = {**vars(builtins), "__import__": folder.import_statement}
        super().exec_module(module)


def folder_of(module: object) -> SourceFolder | None:
    """The folder that loaded a module. A function's globals may stand for its module."""
    state = getattr(_spec_of(module), "loader_state", None)
    return state if isinstance(state, SourceFolder) else None


def _spec_of(module: object) -> ModuleSpec | None:
    if issubclass(type(module), ModuleType):  # getattr would set off a lazy module
        module = object.__getattribute__(module, "__dict__")
    return module.get("__spec__") if type(module) is dict else None


def _places(spec: ModuleSpec | None) -> set[Path]:
    if spec is None:
        return set()
    places = [spec.origin] if spec.origin else spec.submodule_search_locations or []
    return {Path(place).resolve() for place in places}


def _top(name: str) -> str:
    return name.partition(".")[0]


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path).parts)
