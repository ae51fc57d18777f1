"""Run the reproduction's three grids in one folder, and write its results and figures.

Work that is already in the folder is not repeated. Then run page.py.
"""

import argparse
import shutil
import sys
from pathlib import Path

import figures
from map_shapes import shape_rows

import capsx
from capsx.report.csv_files import write_csv
from capsx.report.drawing import save_figure

ROOT = Path(__file__).resolve().parents[2]
RESULTS, IMAGES = ROOT / "benchmarks/results", ROOT / "docs/images"
READINGS = [
    "caps-cam:relevance=elementwise",
    "caps-cam:relevance=magnitude",
    "caps-cam:normalise=global",
    "caps-cam:align=receptive-field",
]
#: Changes to compact.toml. The whole grid is last, so that the folder is left with its report.
GRIDS = {
    "readings": {"architectures": ["dr"], "explainers": ["caps-cam", *READINGS]},
    "paper-size": {
        "datasets": ["mnist"],
        "architectures": ["dr"],
        "preset": "paper",
        "explainers": ["caps-cam", "score-cam", "grad-cam", "grad-cam++", "vote-map"],
        "train": {"epochs": 1, "lr": 1e-3},
    },
    "compact": {},
}


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", type=Path, default=Path("runs/compact"))
    options.add_argument("--device", default="auto")
    arguments = options.parse_args()
    for name, changes in GRIDS.items():
        grid, out = ROOT / "benchmarks/compact.toml", arguments.out
        results = capsx.benchmark(grid, out, device=arguments.device, versus="caps-cam", **changes)
        if results.failed:
            sys.exit(f"{len(results.failed)} cells of {name} failed: see {out / 'report.html'}.")
        (RESULTS / name).mkdir(exist_ok=True)
        for file in ("results.csv", "models.csv", "versus.csv"):
            shutil.copy(out / file, RESULTS / name)
    write_csv(RESULTS / "compact/shapes.csv", shape_rows(results))
    for name, draw in figures.FIGURES.items():
        save_figure(draw(results), IMAGES / f"{name}.png")


if __name__ == "__main__":
    main()
