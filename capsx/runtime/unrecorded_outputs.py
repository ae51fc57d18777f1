"""Recognises, by names and contents, the outputs in a folder that has no record of them.

The first release kept no record, and a copy of a folder may lack its hidden files. That an
output is unedited is known only from the seal: a line at the end of the folder's main file, with a
short digest of each output.
"""

import hashlib
import os
import re
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from capsx.runtime.own_files import SOFTWARE, digest

_RANKING_PARTS = (
    "ranking label-errors ambiguous runners-up morph calibration length-ssim correlations "
    "capsules sweep"
)
_RANKING_HEADING = b"index,label,length,rank,"
_TABLES = [
    "results.csv",
    "models.csv",
    "routers.csv",
    "values.csv",
    "versus.csv",
    "tables.md",
    "tables.tex",
]
#: How a benchmark's other tables start. A file of a user's may have one of these names.
_STARTS = {
    "table.tex": b"% Written by capsx.",
    "conclusions.csv": b"dataset,model,outcome,",
    "predictions.csv": b"dataset,model,index,",
    "comparisons.csv": b"dataset,first,second,",
}
#: What tells capsx's figures from most others by Matplotlib: 130 dpi, TrueType, a column's title.
_FIGURE_MARKS = {
    ".png": b"pHYs" + struct.pack(">II", 5118, 5118),
    ".pdf": b"/FontFile2",
    ".svg": b"<!-- image -->",
}
_SEALED_FILES = ("report.html", "maps.npz")
_SEAL = re.compile(rb"\n<!-- capsx wrote ([0-9a-f ]*) -->\n")
#: Readers look for an archive's index in its last 64 kB, which a longer seal would fill.
_MOST_SEALED = 3500


class Found(NamedTuple):
    outputs: list[str]
    working_files: tuple[str, ...] = ()


def recognise(folder: Path, asking: str) -> dict[str, Found]:
    """Each command's files. A run folder laid out like the demo's is the demo's, if it asks."""
    found = {"explain": Found(_of_explain(folder)), "rank": Found(_of_rank(folder))}
    if re.match(rb'\{\s*"format_version"', _start(folder / "inspect.json", 64)):
        found["inspect"] = Found(["inspect.json", *_page(folder, b"capsx inspect")])
    if _is_run_folder(folder):
        like_demo = os.path.isfile(folder / "dr.safetensors") and _of_rank(folder / "ranking")
        command = "demo" if asking == "demo" and like_demo else "benchmark"
        tables = [name for name in _TABLES if os.path.isfile(folder / name)]
        tables += [name for name, start in _STARTS.items() if starts_with(folder / name, start)]
        found[command] = Found(tables + _page(folder, b"capsx benchmark"), ("run.json",))
    found = {command: files for command, files in found.items() if any(files)}
    for files in found.values():
        if "report.html" in files.outputs:  # its seal knows tables of any name and heading
            tables = [file.name for file in _matching(folder, r".*\.(csv|folds)") if file.is_file()]
            paper = filter(Path.is_file, (folder / "paper").rglob("*"))
            tables += [file.relative_to(folder).as_posix() for file in paper]
            sealed = sealed_digests(folder, ["report.html", *tables])
            files.outputs.extend(name for name in tables if sealed[name])
    return found


def add_seal(folder: Path, names: Sequence[str], others: Mapping[str, str]) -> None:
    """Seal these new outputs, if a main file is among them. `others` are more files' digests."""
    for main in set(_SEALED_FILES).intersection(names):
        digests = {name: digest(folder / name) for name in names[-_MOST_SEALED:]} | dict(others)
        marks = " ".join(_mark(name, digests[name]) for name in digests)
        with (folder / main).open("ab") as stream:
            stream.write(f"\n<!-- capsx wrote {marks} -->\n".encode())


def sealed_digests(folder: Path, names: Sequence[str]) -> dict[str, list[str]]:
    """Each output's digest if the seal shows that it is unedited, and otherwise none."""
    digests = {name: digest(folder / name) for name in names}
    before_sealing, marks = dict(digests), set()
    for main in set(_SEALED_FILES).intersection(names):
        content = (folder / main).read_bytes()
        marks.update(b" ".join(_SEAL.findall(content)).decode().split())
        before_sealing[main] = hashlib.sha256(_SEAL.sub(b"", content)).hexdigest()
    return {
        name: [digests[name]] if _mark(name, before_sealing[name]) in marks else []
        for name in names
    }


def _mark(name: str, content_digest: str) -> str:
    """The name counts, so that a user's copy of an output is the user's."""
    return hashlib.sha256(os.fsencode(name + content_digest)).hexdigest()[:16]


def is_own_figure(file: Path) -> bool:
    if file.suffix not in _FIGURE_MARKS:
        return False
    content = _start(file, 2**26)
    if SOFTWARE.encode() in content:  # a PNG of any resolution
        return True
    return b"Matplotlib" in content and _FIGURE_MARKS[file.suffix] in content


def starts_with(file: Path, heading: bytes) -> bool:
    return _start(file, len(heading)) == heading


def _of_explain(folder: Path) -> list[str]:
    if not os.path.isfile(folder / "maps.npz"):
        return []
    named = _matching(folder, r"(\d+-.*|overview(-explained)*)\.\w+")
    figures = [file.name for file in named if is_own_figure(file)]
    return ["maps.npz", *figures] if figures else []


def _of_rank(folder: Path) -> list[str]:
    if not starts_with(folder / "ranking.csv", _RANKING_HEADING):
        return []
    stems = _RANKING_PARTS.split()
    stems += [f"classes/{file.stem}" for file in _matching(folder / "classes", r"\d+-\w*\.csv")]
    names = _page(folder, b"ranked by capsule length")
    for stem in stems:
        table, drawn = folder / f"{stem}.csv", is_own_figure(folder / f"{stem}.png")
        if drawn:
            names.append(f"{stem}.png")
        if (drawn and table.is_file()) or starts_with(table, _RANKING_HEADING):
            names.append(f"{stem}.csv")
    return names


def _is_run_folder(folder: Path) -> bool:
    if re.match(rb'\{\s*"format_version"', _start(folder / "run.json", 64)):
        return True
    # Its run.json may be damaged or gone.
    return bool(_matching(folder / "tasks", r"[0-9a-f]{20}\.safetensors"))


def _page(folder: Path, title: bytes) -> list[str]:
    return ["report.html"] if title + b"</title>" in _start(folder / "report.html", 4096) else []


def _matching(folder: Path, pattern: str) -> list[Path]:
    with suppress(OSError):
        return [file for file in sorted(folder.iterdir()) if re.fullmatch(pattern, file.name)]
    return []


def _start(file: Path, size: int) -> bytes:
    if os.path.isfile(file):
        with suppress(OSError), file.open("rb") as stream:
            return stream.read(size)
    return b""
