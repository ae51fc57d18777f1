"""Print both speed tables, as ratios in one run.

At 28 pixels capsx is held against a textbook network and plain einsum. At 224 pixels it is held
against pytorch-grad-cam, Captum and Quantus.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import contests
import torch
from large_table import LargeTable
from measuring import busiest, hardware, median_seconds, parser, peak_megabytes
from tabulate import tabulate

from capsx.runtime.devices import choose_device


@dataclass(frozen=True)
class Row:
    work: str
    ours: str = "capsx"
    #: The least speed-up over the baseline, and over einsum.
    target: float | None = None
    einsum_target: float | None = None
    of_memory: bool = False
    #: The row is capsx's time over the baseline's, and the target is the most.
    of_overhead: bool = False


TABLE: list[tuple[Callable[..., contests.Contest], list[Row]]] = [
    (
        partial(contests.routing, classes=10),
        [
            Row("routing, forward and backward, 10 classes", target=10, einsum_target=1.5),
            Row("the same with `dynamic:detach=true`, which does less", "detach"),
        ],
    ),
    (
        partial(contests.routing, classes=26),
        [
            Row("routing, forward and backward, 26 classes", target=5, einsum_target=1.5),
            Row("its peak memory", target=4, of_memory=True),
        ],
    ),
    (contests.training_step, [Row("a training step", target=3, einsum_target=2.5)]),
    (contests.em_routing, [Row("`em` routing, forward and backward", target=2)]),
    (
        contests.class_activation_maps,
        [
            Row("`score-cam:fuse=false`, 256 masks", target=2),
            Row("`caps-cam`, 32 masks", "caps-cam", target=16),
        ],
    ),
    (
        contests.caps_cam_overhead,
        [Row("`caps-cam` over its bare passes", target=1.15, of_overhead=True)],
    ),
    (contests.aopc_overhead, [Row("`aopc` over its bare passes", target=1.15, of_overhead=True)]),
]
COMPILED = (
    partial(contests.routing, classes=10, compiled=True),
    [Row("routing, 10 classes, under `torch.compile`")],
)
SIDES = (28, 224)
SMALL = {"channels": 4, "types": 1}


def ratio(row: Row, costs: dict[str, float], rival: str) -> tuple[str, bool]:
    """The table's cell, and whether it misses its target."""
    if rival not in costs:
        return "", False
    value, target = (
        costs[rival] / costs[row.ours],
        row.einsum_target if rival == "einsum" else row.target,
    )
    if row.of_overhead:
        value = 1 / value
    if target is None:
        return f"{value:.1f} ×", False
    missed = value > target if row.of_overhead else value < target
    digits = 2 if row.of_overhead or round(value, 1) == target else 1
    shown = f"{value:.{digits}f} × ({'≤' if row.of_overhead else '≥'} {target:g})"
    return f"{shown} missed" if missed else shown, missed


@dataclass
class Table:
    device: torch.device
    rounds: int
    small: bool
    lines: list[tuple[str, ...]] = field(default_factory=list)
    profiles: list[tuple[str, list[tuple[str, str, str]]]] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)

    def measure(self, make: Callable[..., contests.Contest], rows: list[Row]) -> None:
        try:
            contest = make(self.device, **(SMALL if self.small else {}))
        except contests.RivalMissing as reason:
            self.skipped += [f"Skipped {row.work}: {reason}." for row in rows]
            return
        times = median_seconds(contest, self.device, self.rounds)
        for row in rows:
            milliseconds = 1000 * times[row.ours]
            costs, cost = times, f"{milliseconds:,.{1 if milliseconds < 10 else 0}f} ms"
            if row.of_memory:
                costs = {name: peak_megabytes(work, self.device) for name, work in contest.items()}
                cost = f"{costs[row.ours]:,.0f} MB"
            cells, misses = zip(
                *(ratio(row, costs, rival) for rival in ("baseline", "einsum")), strict=True
            )
            self.lines.append((row.work, cost, *cells))
            if any(misses) and not self.small:
                self.profiles.append((row.work, busiest(contest[row.ours], self.device)))

    def show(self) -> None:
        print(hardware(self.device))
        headers = ("Work", "capsx", "Against the baseline (target)", "Against einsum")
        if self.lines:
            print(f"\n{tabulate(self.lines, headers, 'github')}")
        for sentence in self.skipped:
            print(f"\n{sentence}")


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5, help="timed turns of each contestant")
    options.add_argument("--only", default="", help="the rows whose text holds this")
    options.add_argument("--pixels", type=int, nargs="+", choices=SIDES, default=SIDES)
    options.add_argument("--compile", action="store_true", help="add a row that needs a compiler")
    options.add_argument("--small", action="store_true", help="a tiny model, to test this script")
    arguments = options.parse_args()
    settings = choose_device(arguments.device), arguments.rounds, arguments.small
    table, large_table = Table(*settings), LargeTable(*settings)
    try:
        for make, rows in [*TABLE, COMPILED] if arguments.compile else TABLE:
            if 28 in arguments.pixels and any(arguments.only in row.work for row in rows):
                table.measure(make, rows)
        if 224 in arguments.pixels:
            large_table.measure(arguments.only)
    finally:  # an interrupted run still shows the rows that it has
        table.show()
        large_table.show()
        for work, operations in table.profiles + large_table.profiles:
            print(f"\nWhere the time goes in {work}:\n")
            print(tabulate(operations, ("Operation", "Shapes", "Share"), "github"))


if __name__ == "__main__":
    main()
