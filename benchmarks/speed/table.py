"""Print the speed table: capsx against a textbook network and plain einsum, as ratios in one run."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import contests
import torch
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


TABLE: list[tuple[Callable[[torch.device], contests.Contest], list[Row]]] = [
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
    (contests.training_step, [Row("a training step", target=3)]),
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
    return shown + " missed" * missed, missed


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=5, help="timed turns of each contestant")
    options.add_argument("--only", default="", help="the rows whose text holds this")
    options.add_argument("--compile", action="store_true", help="add a row that needs a compiler")
    arguments = options.parse_args()
    device, lines, profiles = choose_device(arguments.device), [], []
    for make, rows in [*TABLE, COMPILED] if arguments.compile else TABLE:
        if not any(arguments.only in row.work for row in rows):
            continue
        contest = make(device)
        times = median_seconds(contest, device, arguments.rounds)
        for row in rows:
            costs, cost = times, f"{1000 * times[row.ours]:,.0f} ms"
            if row.of_memory:
                costs = {name: peak_megabytes(work, device) for name, work in contest.items()}
                cost = f"{costs[row.ours]:,.0f} MB"
            cells, misses = zip(
                *(ratio(row, costs, rival) for rival in ("baseline", "einsum")), strict=True
            )
            lines.append((row.work, cost, *cells))
            if any(misses):
                profiles.append((row.work, busiest(contest[row.ours], device)))
    print(hardware(device), end="\n\n")
    print(
        tabulate(
            lines, ("Work", "capsx", "Against the baseline (target)", "Against einsum"), "github"
        )
    )
    for work, operations in profiles:
        print(f"\nWhere the time goes in {work}:\n")
        print(tabulate(operations, ("Operation", "Shapes", "Share"), "github"))


if __name__ == "__main__":
    main()
