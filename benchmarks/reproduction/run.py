"""Run the reproduction's three grids in one folder, and write its results and figures.

Work that is already in the folder is not repeated. With --only em, the three em models alone are
trained and scored, and the other rows and figures are kept. Then run page.py.
"""

import argparse
import csv
import sys
from pathlib import Path
from typing import Any

import figures
from map_shapes import shape_rows

import capsx
from capsx.drawing.csv_files import write_csv
from capsx.drawing.figures import save_figure
from capsx.runner.results import Results

ROOT = Path(__file__).resolve().parents[2]
RESULTS, IMAGES = ROOT / "benchmarks/results", ROOT / "docs/images"
READINGS = [
    "caps-cam:relevance=elementwise",
    "caps-cam:relevance=magnitude",
    "caps-cam:normalise=global",
    "caps-cam:align=receptive-field",
]
#: Changes to compact.toml, for the two grids that have only `dr`.
SIDE_GRIDS = {
    "readings": {"architectures": ["dr"], "explainers": ["caps-cam", *READINGS]},
    "paper-size": {
        "datasets": ["mnist"],
        "architectures": ["dr"],
        "preset": "paper",
        "explainers": ["caps-cam", "score-cam", "grad-cam", "grad-cam++", "vote-map"],
        "train": {"epochs": 1, "lr": 1e-3},
    },
}
FAMILIES = {"dr": ["dr", "dr-conv", "dr-tra"], "em": ["em"]}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


def replace_rows(path: Path, new: Path) -> None:
    """Put the rows of `new` in the place of their models' earlier ones."""
    by_model: dict[tuple[str, str], list[dict[str, str]]] = {}
    for rows in (read_rows(path) if path.exists() else [], read_rows(new)):
        for model in dict.fromkeys((row["dataset"], row["model"]) for row in rows):
            by_model[model] = [row for row in rows if (row["dataset"], row["model"]) == model]
    merged = [row for rows in by_model.values() for row in rows]
    columns = dict.fromkeys(column for row in merged for column in row)
    with path.open("w", encoding="utf-8", newline="") as stream:
        writer = csv.DictWriter(stream, list(columns))
        writer.writeheader()
        writer.writerows(merged)


def run_grid(name: str, out: Path, device: str, **changes: Any) -> Results:
    grid = ROOT / "benchmarks/compact.toml"
    results = capsx.benchmark(grid, out, device=device, versus="caps-cam", **changes)
    if results.failed:
        sys.exit(f"{len(results.failed)} cells of {name} failed: see {out / 'report.html'}.")
    (RESULTS / name).mkdir(exist_ok=True)
    for file in ("results.csv", "models.csv", "versus.csv"):
        replace_rows(RESULTS / name / file, out / file)
    return results


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--out", type=Path, default=Path("runs/compact"))
    options.add_argument("--device", default="auto")
    options.add_argument("--only", choices=FAMILIES)
    arguments = options.parse_args()
    for family in [arguments.only] if arguments.only else FAMILIES:
        out = arguments.out / family
        if family == "dr":
            for name, changes in SIDE_GRIDS.items():
                run_grid(name, out, arguments.device, **changes)
        results = run_grid("compact", out, arguments.device, architectures=FAMILIES[family])
        shapes = write_csv(out / "shapes.csv", shape_rows(results))
        replace_rows(RESULTS / "compact/shapes.csv", shapes)
        for name, draw in figures.FIGURES.items():
            save_figure(draw(results), IMAGES / f"{name}-{family}.png")


if __name__ == "__main__":
    main()
