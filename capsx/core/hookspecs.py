"""The pluggy hooks that follow a benchmark run. Mark an implementation with `capsx.hookimpl`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pluggy

hookspec = pluggy.HookspecMarker("capsx")
hookimpl = pluggy.HookimplMarker("capsx")


@dataclass(frozen=True)
class Section:
    """A part of the report. `html` is inserted as it is, so escape any user's text in it."""

    title: str
    html: str


@hookspec
def capsx_run_started(out: Path, cells: list[dict[str, Any]]) -> None:
    """The grid is checked and work is about to begin."""


@hookspec
def capsx_task_finished(out: Path, task: dict[str, Any]) -> None:
    """A task's results are stored. `task` has `kind`, `title`, `seconds` and `errors`."""


@hookspec
def capsx_run_finished(out: Path, rows: list[dict[str, Any]]) -> None:
    """Every task has ended. `rows` are those of results.csv."""


@hookspec
def capsx_report_section(rows: list[dict[str, Any]]) -> Section | None:
    """Return a section to add to report.html."""
