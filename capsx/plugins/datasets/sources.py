"""Finding a public data set's files, and downloading them through torchvision."""

import contextlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from capsx.core import MissingData
from capsx.toolkit import describe_error


def default_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "capsx"


def search_folders(root: Path, name: str, layouts: Sequence[str] = ()) -> list[Path]:
    """Where files may be. The root itself comes last, since data sets share file names."""
    bases = (root / name, root / name.upper())
    inside = [base / layout for layout in layouts for base in (root, *bases)]
    return [*bases, *inside, root]


def locate(
    name: str,
    root: Path | None,
    files: Sequence[str],
    layouts: Sequence[str] = (),
    fetch: Callable[[Path], object] | None = None,
    objection: Callable[[Path], str | None] = lambda path: None,
) -> Path:
    """The first of `files` under the root. If none is there, `fetch(folder)` downloads them.

    A file is passed over if `objection(file)` gives a reason not to use it.
    """
    root = root or default_root()
    objections = []

    def search() -> Path | None:
        paths = (folder / file for folder in search_folders(root, name, layouts) for file in files)
        for path in filter(Path.is_file, paths):
            reason = objection(path)
            if reason is None:
                return path
            objections.append(reason)
        return None

    failure = ""
    if search() is None and fetch:
        try:
            _download(fetch, root)
        except Exception as error:  # torchvision raises many kinds
            failure = f", and the download failed ({describe_error(error)[:200]})"
    found = search()
    if found:
        return found
    cause = objections[0] if objections else f"there is no {files[0]} in it or its usual subfolders"
    raise MissingData(
        f"{name} is not in {root}: {cause}{failure}. Point root= at the folder that holds the files."
    )


def _download(fetch: Callable[[Path], object], root: Path) -> None:
    """Fetch into a scratch folder, so that an interrupted download leaves nothing half made."""
    with tempfile.TemporaryDirectory(prefix="capsx-") as scratch:
        with contextlib.redirect_stdout(sys.stderr):
            fetch(Path(scratch))
        for file in sorted(Path(scratch).rglob("*")):
            destination = root / file.relative_to(scratch)
            if file.is_file() and not destination.exists():
                destination.parent.mkdir(parents=True, exist_ok=True)
                partial = destination.with_name(f".{destination.name}.part")
                shutil.move(file, partial)
                partial.replace(destination)


def torchvision_fetcher(
    class_name: str, download: bool, **arguments: object
) -> Callable[[Path], object] | None:
    """A function that downloads torchvision's data set into a folder; None if `download` is off."""

    def fetch(folder: Path) -> object:
        from torchvision import datasets

        return getattr(datasets, class_name)(folder, download=True, **arguments)

    return fetch if download else None
