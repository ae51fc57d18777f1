"""The speed table at 224 pixels. A cost is a time over that of one plain forward pass."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import large_contests as contests
import torch
from contests import Contest, RivalMissing
from large_contests import Experiment
from measuring import busiest, median_seconds
from tabulate import tabulate

BATCH, RANKED_IMAGES = 32, 500
EXPERIMENTS = {"wrapped": contests.wrapped, "`backbone`": contests.backbone}
HEADERS = ("Work", "Network", "Cost", "Target", "Rival's cost", "Lead", "Target lead", "Met")


@dataclass(frozen=True)
class Row:
    work: str
    contest: Callable[[Experiment], Contest]
    most_cost: float
    #: How many times as fast as the rival it must be.
    least_lead: float | None = None
    #: The cost is for each of so many passes of the batch.
    passes: float = 1

    @property
    def is_slow(self) -> bool:
        return self.passes > 1


def rows(batch: int, ranked_images: int) -> list[Row]:
    ranking = partial(contests.rank, count=ranked_images)
    return [
        Row("`grad-cam`", contests.grad_cam, 1.3, least_lead=2),
        Row("`vote-cam`", contests.vote_cam, 2.2, least_lead=1),
        Row("`vote-map`", contests.vote_map, 2.8),
        Row("`deletion`, a pass", contests.deletion, 1.1, 2.5, passes=contests.DELETION_STEPS),
        Row("`rank`, an image", ranking, 4, passes=ranked_images / batch),
    ]


def cells(row: Row, times: dict[str, float]) -> tuple[list[str], bool]:
    """The row's figures, from the seconds of `forward`, `capsx` and any `rival`; and if it is met."""
    unit = times["forward"] * row.passes
    cost = times["capsx"] / unit
    met, against_rival = cost <= row.most_cost, ["", "", ""]
    if "rival" in times:
        lead = times["rival"] / times["capsx"]
        met = met and lead >= (row.least_lead or 0)
        wanted = f"{row.least_lead:g} ×" if row.least_lead else ""
        against_rival = [f"{times['rival'] / unit:.2f}", f"{lead:.2f} ×", wanted]
    return [f"{cost:.2f}", f"{row.most_cost:g}", *against_rival, "yes" if met else "no"], met


@dataclass
class LargeTable:
    device: torch.device
    rounds: int
    small: bool
    lines: list[list[str]] = field(default_factory=list)
    profiles: list[tuple[str, list[tuple[str, str, str]]]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def measure(self, only: str) -> None:
        batch, ranked_images = (2, 20) if self.small else (BATCH, RANKED_IMAGES)
        wanted = [row for row in rows(batch, ranked_images) if only in row.work]
        if not wanted:
            return
        for name, make in EXPERIMENTS.items():
            try:
                experiment = make(self.device, batch)
            except RivalMissing as reason:
                self.notes.append(f"Skipped the {name} network: {reason}.")
                continue
            forward = partial(contests.forward_pass, experiment)
            seconds = median_seconds({name: forward}, self.device, self.rounds)[name]
            self.notes.append(f"A pass of the {name} network takes {1000 * seconds:,.0f} ms.")
            for row in wanted:
                self._measure_row(row, name, experiment)

    def _measure_row(self, row: Row, network: str, experiment: Experiment) -> None:
        try:
            contest = row.contest(experiment)
        except RivalMissing as reason:
            self.notes.append(f"Skipped {row.work} on the {network} network: {reason}.")
            return
        contest["forward"] = partial(contests.forward_pass, experiment)
        rounds = min(self.rounds, 3) if row.is_slow else self.rounds
        figures, met = cells(row, median_seconds(contest, self.device, rounds))
        self.lines.append([row.work, network, *figures])
        if not met and not self.small:
            self.profiles.append((f"{row.work}, {network}", busiest(contest["capsx"], self.device)))

    def show(self) -> None:
        if self.lines:
            print(f"\n{tabulate(self.lines, HEADERS, 'github', disable_numparse=True)}")
        for sentence in self.notes:
            print(f"\n{sentence}")
