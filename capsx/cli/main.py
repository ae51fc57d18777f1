"""The `capsx` command: its subcommands, and how errors and warnings reach the user."""

import os
import sys
from typing import Annotated

import typer

from capsx import __version__
from capsx.cli import (
    benchmark,
    compare,
    demo,
    doctor,
    explain,
    inspect,
    listing,
    predict,
    rank,
    report,
    similar,
    train,
)
from capsx.cli.flags import with_flags
from capsx.cli.messages import showing_messages, tolerant_streams
from capsx.core.errors import CapsxError

app = typer.Typer(
    help="Explain capsule networks, and measure how far each explanation can be trusted.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(demo.demo)
app.command("list")(listing.list_plugins)
app.command()(doctor.doctor)
app.command()(train.train)
app.command()(predict.predict)
app.command()(inspect.inspect)
app.command()(compare.compare)
app.command()(explain.explain)
app.command()(similar.similar)
app.command()(rank.rank)
app.command()(benchmark.benchmark)
app.command()(report.report)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"capsx {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    """Exit status: 0; 1 if some tasks failed; 2 for bad input; 130 after Ctrl-C."""
    # A pass makes large short-lived tensors, and huge pages spare it most of their page faults.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    with tolerant_streams(), showing_messages():
        try:
            app(arguments, prog_name="capsx")
        except CapsxError as error:
            print(f"Error: {with_flags(str(error))}", file=sys.stderr)
            sys.exit(2)
