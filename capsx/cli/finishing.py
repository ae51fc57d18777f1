"""How the commands that fill a run folder end."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

from capsx.cli.flags import with_flags

if TYPE_CHECKING:
    from capsx.runner.results import Results


def finish(results: "Results", out: Path, versus: str | None = None) -> None:
    """Print a run's conclusions and tables, and exit with 1 if any cell or analysis failed."""
    from capsx.runner.report.terminal import summary

    print(with_flags(summary(results, versus)))
    print(f"Report: {out / 'report.html'}")
    if results.failed or results.failed_analyses:
        sys.exit(1)
