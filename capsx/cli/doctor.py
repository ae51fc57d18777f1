"""capsx doctor"""

import sys
from typing import Annotated

from typer import Argument

from capsx.cli import options


def doctor(
    model: Annotated[
        str | None, Argument(help="A checkpoint, an ONNX file or file.py:factory, to check.")
    ] = None,
    weights: options.Weights = None,
    task: options.TaskName = None,
) -> None:
    """Show versions, devices and plugins, and check a model for common faults."""
    from capsx.cli import diagnosis

    opened = diagnosis.examined(model, weights, task) if model else None
    print(*diagnosis.installation(), sep="\n")
    lines, healthy = diagnosis.plugins()
    print("", *lines, sep="\n")
    if opened:
        print("", *diagnosis.model_report(opened), sep="\n")
    if not healthy:
        sys.exit(1)
