"""capsx demo"""

from pathlib import Path

from capsx.cli import options
from capsx.cli.benchmark import finish


def demo(
    out: options.OutFolder = Path("runs/demo"),
    device: options.Device = "auto",
    seed: options.Seed = 0,
) -> None:
    """Train on built-in digits, explain, check and write a report. Needs no download."""
    from capsx.runner.demonstration import demo as run_demo

    finish(run_demo(out, device=device, seed=seed), out)
