"""capsx report"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from capsx.cli import options
from capsx.cli.benchmark import display_names, finish


def report(
    folder: Annotated[Path, Argument(help="A benchmark's --out folder, finished or not.")],
    versus: Annotated[
        str | None, Option(help="Compare every explainer with this one, image by image.")
    ] = None,
    name: Annotated[
        list[str] | None, Option(help="A display name, as OLD=NEW. May be repeated.")
    ] = None,
    format: options.PaperFormat = options.Format.png,
) -> None:
    """Rebuild a benchmark's report and tables from its run folder."""
    from capsx.runner.benchmarking import write_report

    results = write_report(folder, versus, names=display_names(name or []), format=format.value)
    finish(results, folder, versus)
