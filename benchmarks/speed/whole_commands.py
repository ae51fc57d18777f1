"""Print what the tutorial's commands cost, in plain passes of one image through ResNet-18.

Each command runs in a process of its own, on one thread. Its cost is its processor time, imports
included, over that of a plain pass (plain_pass.py), which is timed before and after it. An analysis
or a control that is newer than the targets has a row of its own, and is left out of its command's.
The peak memory is that of the whole process.

    python benchmarks/speed/whole_commands.py --dataset busi/ --out runs/speed
    python benchmarks/speed/whole_commands.py rank --dataset busi/ --out runs/speed
    python benchmarks/speed/whole_commands.py --scaling --out runs/scaling

`rank` and `inspect` read the models that `train` left in the same --out.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from metered_command import MAIN
from PIL import Image
from tabulate import tabulate

HERE = Path(__file__).parent
TARGETS = {"train": 2_200, "rank": 1_500, "inspect": 7_000, "benchmark": 10_000}
#: The capsx command turns huge pages on, so the plain pass gets them too.
ENVIRONMENT = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "THP_MEM_ALLOC_ENABLE": "1"}
#: With this in --out, a command could use stored work, and so look cheap.
RESUMED_FROM = {"train": "capsules-fold1.safetensors", "benchmark": "benchmark"}
SCALING_IMAGES, SCALING_SIDE, SCALING_EXPLAINED = 100, 32, 5


@dataclass(frozen=True)
class Study:
    """What the four commands are given."""

    dataset: str
    out: Path
    side: int = 224
    explained: int = 60

    def arguments(self, command: str) -> list[str]:
        models = str(self.out / "capsules.safetensors")
        training = f"--image-size {self.side} --folds 5 --architecture backbone".split()
        grid = (
            "--architecture cnn --explainer auto --explainer grad-cam --metric relevance-gain "
            f"--metric localisation:peak=true --limit {self.explained} "
            "--name backbone=Capsules --name cnn=CNN"
        ).split()
        given = {"train": training, "benchmark": training + grid}.get(command, [models])
        out = models if command == "train" else str(self.out / command)
        return [command, *given, "--dataset", self.dataset, "--device", "cpu", "--out", out]


@dataclass(frozen=True)
class Used:
    """What one command used. Each part has its `seconds`, `images` and `files`."""

    parts: dict[str, dict[str, float]]
    peak_bytes: int

    @property
    def seconds(self) -> float:
        return sum(part["seconds"] for part in self.parts.values())


def python(script: str, *arguments: str) -> str:
    command = [sys.executable, str(HERE / script), *arguments]
    environment = os.environ | ENVIRONMENT
    ended = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True)
    return ended.stdout


def run(study: Study, command: str) -> Used:
    """What it prints goes to a log beside its results."""
    file = study.out / f"{command}-used.json"
    if command in RESUMED_FROM and (study.out / RESUMED_FROM[command]).exists():
        sys.exit(f"{command} has already run in {study.out}. Give another --out.")
    study.out.mkdir(parents=True, exist_ok=True)
    printed = python("metered_command.py", str(file), *study.arguments(command))
    (study.out / f"{command}.log").write_text(printed)
    return Used(**json.loads(file.read_text()))


def cost_rows(command: str, used: Used, unit: float) -> list[list[str]]:
    rows = []
    for name, part in used.parts.items():
        cost, target = part["seconds"] / unit, TARGETS[command]
        counts = [f"{part.get(what, 0):,}" for what in ("images", "files")]
        title, whole = f"`{command}`: `{name}`", ["", "", "", ""]
        if name == MAIN:
            title, met = f"`{command}`", "yes" if cost <= target else "**no**"
            whole = [f"{target:,}", met, f"{used.peak_bytes / 1e6:,.0f}", f"{unit * 1000:.1f}"]
        rows.append([title, *counts, f"{part['seconds']:.0f}", f"{cost:,.0f}", *whole])
    return rows


def cost_table(study: Study, commands: list[str]) -> str:
    units, rows = [float(python("plain_pass.py"))], []
    for command in commands:
        used = run(study, command)
        units.append(float(python("plain_pass.py")))
        rows += cost_rows(command, used, statistics.fmean(units[-2:]))
    headings = ["Work", "Images through the trunk", "Files decoded", "Seconds", "Cost", "Target"]
    headings += ["Met", "Peak MB", "A plain pass, ms"]
    return tabulate(rows, headings, tablefmt="github", disable_numparse=True)


def write_images(folder: Path, count: int) -> None:
    """Noise with a square, whose shade gives the class. Each image has its mask beside it."""
    generator = np.random.default_rng(0)
    for index in range(count):
        label, mask = index % 3, np.zeros((SCALING_SIDE, SCALING_SIDE), np.uint8)
        top, left = generator.integers(SCALING_SIDE - 8, size=2)
        mask[top : top + 8, left : left + 8] = 255
        image = np.where(mask, 127 * label, generator.integers(256, size=mask.shape))
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.astype(np.uint8)).save(folder / f"class{label}/{index}.png")
        Image.fromarray(mask).save(folder / f"class{label}/{index}_mask.png")


def scaling_table(out: Path, commands: list[str]) -> str:
    """At ten times the images, of which a benchmark also explains ten times as many."""
    studies = []
    for scale in (1, 10):
        folder = out / f"{scale * SCALING_IMAGES}-images"
        write_images(folder / "squares", scale * SCALING_IMAGES)
        data = str(folder / "squares")
        studies.append(Study(data, folder, SCALING_SIDE, scale * SCALING_EXPLAINED))
    rows = []
    for command in commands:
        small, large = (run(study, command) for study in studies)
        seconds = f"{small.seconds:.0f} to {large.seconds:.0f}"
        memory = f"{small.peak_bytes / 1e6:,.0f} to {large.peak_bytes / 1e6:,.0f}"
        rows.append([f"`{command}`", seconds, f"{large.seconds / small.seconds:.1f} ×", memory])
    title = f"{SCALING_IMAGES:,} to {10 * SCALING_IMAGES:,} images"
    return tabulate(rows, [title, "Seconds", "Time", "Peak MB"], tablefmt="github")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commands", nargs="*", help=f"of {', '.join(TARGETS)}; by default all")
    parser.add_argument("--dataset", default="busi", help="the folder of BUSI")
    parser.add_argument("--out", type=Path, required=True, help="a folder for their results")
    parser.add_argument(
        "--scaling", action="store_true", help="on small images, and ten times more"
    )
    given = parser.parse_args()
    if unknown := [name for name in given.commands if name not in TARGETS]:
        parser.error(f"{unknown[0]} is none of {', '.join(TARGETS)}")
    commands = given.commands or list(TARGETS)
    if given.scaling:
        print(scaling_table(given.out, commands))
    else:
        print(cost_table(Study(given.dataset, given.out), commands))


if __name__ == "__main__":
    main()
