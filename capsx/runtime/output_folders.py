"""A command's output folder, in which it replaces its own earlier outputs and nothing else."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from capsx.core.errors import CapsxError, WriteError
from capsx.runtime import own_files
from capsx.runtime.atomic_files import make_folder, unused_name, write_file
from capsx.runtime.own_files import digest, has_digest, naming_failures
from capsx.runtime.unrecorded_outputs import add_seal, recognise, sealed_digests

FORMAT_VERSION = 1
#: For each command, its files and the digests that each may have.
Record = dict[str, dict[str, list[str]]]
#: Marks a working file's digest, which then matches nothing, so that the file is never stale.
_WORKING = "working:"
#: Every page has these, whose names a user's own paper may well have too.
_BESIDE_A_PAGE = (
    "paper/methods.tex",
    "paper/methods.md",
    "paper/references.bib",
    "paper/preview.tex",
)


class OutputFolder:
    """Make one before any work, call `check`, and write the outputs inside `writing`.

    Args:
        out: the folder, which need not exist.
        command: whose folder it is. Another command's folder is refused at once.
        inputs: files that the command reads, which stay even if they are its earlier outputs.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        command: str,
        inputs: Iterable[str | os.PathLike[str]] = (),
    ) -> None:
        self.path, self.command = Path(out).expanduser(), command
        if os.path.isfile(self.path):
            raise WriteError(f"Cannot use {self.path} as an output folder: it is a file.")
        self._private = self.path / ".capsx"
        self._record = self._read_record()
        self._claimed: list[str] = []
        given = set(map(os.path.realpath, inputs)) if self._own else set()
        self._inputs = {name for name in self._own if os.path.realpath(self.path / name) in given}

    def is_free(self, name: str) -> bool:
        """Whether an output can have this name, which is relative to the folder."""
        if not os.path.lexists(self.path / name):
            return True
        return name in self._own and name not in self._inputs

    def check(self, names: Iterable[str]) -> "OutputFolder":
        """Refuse if a file of the user's has the name of one of these outputs."""
        names = list(names)
        for name in [*names, *(_BESIDE_A_PAGE if "report.html" in names else ())]:
            if not self.is_free(name):
                what = "is one of its inputs" if name in self._inputs else "it did not write"
                raise CapsxError(
                    f"capsx {self.command} would replace {self.path / name}, which {what}. "
                    "Move that file, or choose another out= folder."
                )
            if os.path.isfile(parent := (self.path / name).parent):
                raise WriteError(f"Cannot use {parent} as an output folder: it is a file.")
        return self

    def claim(self, working_file: str) -> None:
        """Record a file that the command keeps up to date in place, and that is never stale."""
        file = self.path / working_file
        with self._locked():
            # It has no digest while a run is under way, or after one was killed.
            left = self._working_digests().get(working_file)
            if left is not None and file.is_file() and digest(file) != left:
                kept = write_file(unused_name(file, "edited"), file.read_bytes())
                own_files.announce_kept(file, kept)
            self._write_record({**self._own, working_file: []})
        self._claimed.append(working_file)

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields an empty folder. Its files replace the earlier outputs if the block succeeds."""
        staging = self._private / "staging"
        with self._locked():
            shutil.rmtree(staging, ignore_errors=True)  # a killed run leaves one
            try:
                yield make_folder(staging)
                with naming_failures(self.path):
                    self._replace_outputs(staging)
            finally:
                shutil.rmtree(staging, ignore_errors=True)

    @property
    def _own(self) -> dict[str, list[str]]:
        return self._record.get(self.command, {})

    @contextmanager
    def _locked(self) -> Iterator[None]:
        with own_files.locked(self._private):
            self._record = self._read_record()  # another run may have ended meanwhile
            yield

    def _replace_outputs(self, staging: Path) -> None:
        files = (file for file in sorted(staging.rglob("*")) if file.is_file())
        names = [file.relative_to(staging).as_posix() for file in files]
        self.check(self._inputs.intersection(names))
        working = {name: digest(self.path / name) for name in self._claimed}
        add_seal(staging, names, working | self._working_digests())
        new, earlier = {name: [digest(staging / name)] for name in names}, self._own
        both = {name: earlier.get(name, []) + new[name] for name in new}
        for name, digests in both.items():
            own_files.keep_if_edited(self.path / name, digests)
        # While files move, both versions are recorded, so that a kill disowns neither.
        self._write_record(earlier | both)
        for name in new:
            make_folder((self.path / name).parent)
            shutil.move(staging / name, self.path / name)
        for name in earlier.keys() - new.keys() - self._inputs:
            if has_digest(self.path / name, earlier[name]):
                (self.path / name).unlink()
        kept = {name: earlier[name] for name in earlier if os.path.lexists(self.path / name)}
        self._write_record(kept | new | {name: [_WORKING + working[name]] for name in working})

    def _working_digests(self) -> dict[str, str]:
        """Those that earlier runs left."""
        return {
            name: digests[0].removeprefix(_WORKING)
            for name, digests in self._own.items()
            if digests and digests[0].startswith(_WORKING)
        }

    def _read_record(self) -> Record:
        record = _stored_record(self.path)
        if record is None:
            record = {}
            for command, found in recognise(self.path, self.command).items():
                working = [name for name in found.working_files if (self.path / name).is_file()]
                record[command] = files = sealed_digests(self.path, [*found.outputs, *working])
                files |= {name: [_WORKING + "".join(files[name])] for name in working}
        # A command whose files are all gone has no claim left.
        record = {
            command: files
            for command, files in record.items()
            if any(os.path.lexists(self.path / name) for name in files)
        }
        if record and self.command not in record:
            raise CapsxError(
                f"{self.path} holds the outputs of capsx {' and '.join(record)}. Give capsx "
                f"{self.command} another out= folder, such as {self.path / self.command}."
            )
        return record

    def _write_record(self, files: dict[str, list[str]]) -> None:
        self._record = {**self._record, self.command: files}
        stored = {"format_version": FORMAT_VERSION, "commands": self._record}
        write_file(self._private / "outputs.json", json.dumps(stored, indent=1))


def recorded_commands(out: str | os.PathLike[str]) -> list[str]:
    """The commands that a folder's record names."""
    return list(_stored_record(Path(out).expanduser()) or ())


def _stored_record(folder: Path) -> Record | None:
    """None if it is missing or damaged."""
    with suppress(OSError, ValueError, KeyError, TypeError, AttributeError):
        stored = json.loads((folder / ".capsx" / "outputs.json").read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise CapsxError(f"{folder} was written by a newer capsx. Upgrade capsx.")
        return {
            command: {name: list(digests) for name, digests in files.items() if _is_inside(name)}
            for command, files in stored["commands"].items()
        }
    return None


def _is_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts
