"""Gives the driver's data files to Ray's workers, each file when it is first read.

The server runs in a process of its own, so this module imports no torch.
"""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

#: Equal on two machines only if both see the very same file, as on a shared disk.
Stamp = tuple[int, int, int, int] | None

#: Why this process could not copy a file. Some readers pass over one that they cannot open.
faults: list[str] = []


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


class FileServer:
    """An actor on the driver's node."""

    def read(self, path: str) -> dict[str, bytes]:
        """A file or the files of a series' folder, by their paths from the folder above."""
        place = Path(path)
        files = [file for file in place.iterdir() if file.is_file()] if place.is_dir() else [place]
        return {file.relative_to(place.parent).as_posix(): file.read_bytes() for file in files}


@dataclass(frozen=True)
class DriversFiles:
    """Says where a worker can read each of a data set's files."""

    server: Any
    #: Names the folder in which the workers of one node keep their copies for this run.
    run: str
    stamps: Mapping[str, Stamp]

    def __call__(self, path: str) -> str:
        stamp = self.stamps[path]
        # A node may have another file under the driver's path, so the name alone proves nothing.
        if stamp is not None and stamp_of(path) == stamp:
            return path
        folder = _copies_folder(self.run) / hashlib.sha256(os.fsencode(path)).hexdigest()[:32]
        if stamp is not None and not folder.exists():  # a missing file is the reader's to report
            try:
                self._copy(path, folder)
            except Exception as error:
                faults.append(
                    f"Cannot copy {path} from the driver to {folder.parent} on a Ray node: "
                    f"{str(error).strip().splitlines()[-1]}"
                )
                raise RuntimeError(faults[-1]) from error
        return str(folder / Path(path).name)

    def _copy(self, path: str, folder: Path) -> None:
        """The folder appears whole, as the node's other workers may be asking for it too."""
        import ray

        contents = ray.get(self.server.read.remote(path))
        folder.parent.mkdir(mode=0o700, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as staging:
            for name, content in contents.items():
                file = Path(staging, "whole", name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_bytes(content)
            try:
                Path(staging, "whole").rename(folder)
            except OSError:
                if not folder.exists():
                    raise


def remove_copies(run: str) -> None:
    shutil.rmtree(_copies_folder(run), ignore_errors=True)


def _copies_folder(run: str) -> Path:
    return Path(tempfile.gettempdir(), f"capsx-{run}")
