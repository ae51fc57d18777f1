"""Run the `gpu` tests, a grid of all plugins and the speed table, and write one file of results.

Each stage is a process with a time limit, so the file is written even if a device hangs or crashes.
This script itself needs only the standard library.
"""

import argparse
import contextlib
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import checkout

#: After an interrupt, a stage has this long to print what it has.
GRACE_SECONDS = 8
#: The end of a stage's output that is kept.
KEPT_CHARACTERS = 12_000


@dataclass(frozen=True)
class Stage:
    name: str
    limit_seconds: float
    #: What follows `python`.
    arguments: list[str]


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    status: str
    seconds: float = 0.0
    output: str = ""


def stages(device: str, small: bool) -> list[Stage]:
    """Their limits and graces add up to less than 8 minutes."""
    tests = ["-m", "pytest", "tests/gpu", "-q", "--tb=line", "-rfEs", "--disable-warnings"]
    grid = ["benchmarks/gpu_check/plugin_grid.py", "--device", device]
    speed = ["benchmarks/speed/table.py", "--device", device, "--pixels", "28"]
    if small:
        for slow in ("test_optional_packages.py", "test_whole_jobs.py"):
            tests += ["--ignore", f"tests/gpu/{slow}"]
        grid += ["--small"]
        speed += ["--small", "--rounds", "1"]
    return [Stage("tests", 180, tests), Stage("grid", 170, grid), Stage("speed", 95, speed)]


def run(stage: Stage, environment: dict[str, str]) -> Outcome:
    started = time.monotonic()
    with tempfile.TemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-u", *stage.arguments],
            cwd=checkout.ROOT,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        try:
            code = process.wait(stage.limit_seconds)
            status = f"failed with exit status {code}" if code else "passed"
        except subprocess.TimeoutExpired:
            status = f"stopped at its limit of {stage.limit_seconds:g} s"
        finally:
            stop(process)
        log.seek(0)
        output = log.read().decode(errors="replace").strip()
    if len(output) > KEPT_CHARACTERS:
        output = "(The start is left out.)\n" + output[-KEPT_CHARACTERS:]
    return Outcome(stage, status, time.monotonic() - started, output)


def stop(process: subprocess.Popen[bytes]) -> None:
    """Interrupt a stage that still runs, then kill it and whatever it started."""
    if process.poll() is not None:
        return
    process.send_signal(signal.SIGINT)
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(GRACE_SECONDS)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def introduction(device: str, small: bool) -> str:
    versions = {
        name: checkout.version_of(name) for name in (*checkout.required(), *checkout.OPTIONAL)
    }
    present = ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    lines = [f"# capsx on {device}", f"Python {platform.python_version()} with {present}."]
    for kind, names in (("Required", checkout.required()), ("Optional", checkout.OPTIONAL)):
        if missing := [name for name in names if not versions[name]]:
            lines.append(f"{kind} packages that are missing: {', '.join(missing)}.")
    if small:
        lines.append(
            "This is the small run: its times mean nothing, and it skips whole jobs, Ray and Quantus."
        )
    return "\n\n".join(lines)


def write(path: Path, opening: str, outcomes: list[Outcome]) -> None:
    parts = [opening]
    for outcome in outcomes:
        parts.append(f"## {outcome.stage.name}: {outcome.status} ({outcome.seconds:.0f} s)")
        parts.append(f"```text\n{outcome.output}\n```")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(parts) + "\n", encoding="utf-8")


def check(planned: list[Stage], device: str, small: bool, out: Path) -> bool:
    """Whether every stage passed. The file is rewritten after each."""
    opening = introduction(device, small)
    outcomes = [Outcome(stage, "not finished") for stage in planned]
    write(out, opening, outcomes)
    with tempfile.TemporaryDirectory() as site:
        environment = {**checkout.environment(Path(site)), "CAPSX_TEST_DEVICE": device}
        for index, stage in enumerate(planned):
            outcomes[index] = run(stage, environment)
            write(out, opening, outcomes)
            print(f"{stage.name}: {outcomes[index].status}", flush=True)
    print(f"The results are in {out}.")
    return all(outcome.status == "passed" for outcome in outcomes)


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--device", default="cuda", help="cuda, cuda:N, mps or cpu")
    options.add_argument("--out", type=Path, default=Path("runs/gpu-check.md"))
    options.add_argument("--small", action="store_true", help="tiny models, to test this script")
    arguments = options.parse_args()
    # A background job ignores interrupts, and its stages would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    planned = stages(arguments.device, arguments.small)
    sys.exit(0 if check(planned, arguments.device, arguments.small, arguments.out) else 1)


if __name__ == "__main__":
    main()
