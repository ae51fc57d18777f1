"""A run folder: run.json, models/ and tasks/."""

import dataclasses
import json
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from capsx.core import CapsxError, CapsxWarning, Section
from capsx.runner.results.manifest import Manifest
from capsx.runner.results.records import FORMAT_VERSION, Record
from capsx.runtime.atomic_files import TEMPORARY_SUFFIX, make_folder, write_file

T = TypeVar("T")
_SECTIONS = "tasks/sections.safetensors"


class Store:
    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        self._manifest = self.folder / "run.json"
        self._locked = False

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Be the only writer. The system frees the lock if the process is killed."""
        lock = FileLock(make_folder(self.folder) / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout as error:
            raise CapsxError(
                f"Another capsx run is using {self.folder}. Wait for it, or choose another out= folder."
            ) from error
        except OSError as error:
            raise CapsxError(f"Cannot write in {self.folder}: {error.strerror}.") from error
        try:
            self._locked = True
            self._check_version()
            for part in ("", "models", "tasks", "probes"):  # other folders may be in use
                for leftover in (self.folder / part).glob(f".*{TEMPORARY_SUFFIX}"):
                    leftover.unlink()
            yield
        finally:
            self._locked = False
            lock.release()

    def write(self, file: str, content: bytes) -> None:
        write_file(self.folder / file, content)

    def content(self, file: str) -> bytes | None:
        try:
            return (self.folder / file).read_bytes()
        except FileNotFoundError:
            return None
        except OSError as error:
            raise CapsxError(f"Cannot read {self.folder / file}: {error.strerror}.") from error

    def read(self, file: str, parse: Callable[[bytes, str], T]) -> T | None:
        """None if the file is missing or damaged. A writer sets a damaged one aside."""
        path, content = self.folder / file, self.content(file)
        try:
            if content == b"":
                raise CapsxError("empty")
            return None if content is None else parse(content, str(path))
        except CapsxError:
            outcome = "Run the benchmark again to redo its work"
            if self._locked:
                path.replace(path.with_suffix(".damaged"))
                outcome = "It is set aside, and its work is redone"
            warnings.warn(f"{path} is damaged. {outcome}.", CapsxWarning, stacklevel=1)
            return None

    def record(self, file: str) -> Record:
        return self.read(file, Record.from_bytes) or Record()

    def write_sections(self, sections: Sequence[Section]) -> None:
        """Keep the parts that the latest run added to its report."""
        if sections or self.content(_SECTIONS):
            parts = [[section.title, str(section.html)] for section in sections]
            self.write(_SECTIONS, Record(outcomes={"report": {"sections": parts}}).to_bytes())

    def read_sections(self) -> list[Section]:
        stored = self.record(_SECTIONS).outcomes.get("report", {})
        return [Section(title, html) for title, html in stored.get("sections", [])]

    def write_manifest(self, manifest: Manifest) -> None:
        fields = dataclasses.asdict(manifest, dict_factory=_without_default_task)
        stored = {"format_version": FORMAT_VERSION, **fields}
        write_file(self._manifest, json.dumps(stored, indent=1))

    def read_manifest(self) -> Manifest:
        if not self._manifest.is_file():
            raise CapsxError(f"{self.folder} is not a run folder: it has no run.json.")
        self._check_version()
        try:
            return Manifest.from_json(json.loads(self._manifest.read_bytes()))
        except (ValueError, KeyError, TypeError, OSError) as error:
            raise CapsxError(
                f"{self._manifest} is damaged. Run the same benchmark again: it keeps the "
                "finished work, and writes that file anew."
            ) from error

    def _check_version(self) -> None:
        try:
            version = int(json.loads(self._manifest.read_bytes())["format_version"])
        except (ValueError, KeyError, TypeError, OSError):
            return
        if version > FORMAT_VERSION:
            raise CapsxError(
                f"{self.folder} has format version {version}, and this capsx reads up to "
                f"{FORMAT_VERSION}. Upgrade capsx."
            )


def _without_default_task(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value or name != "stored_task"}
