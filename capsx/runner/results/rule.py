"""The rule that picks an explainer for one model. docs/reports.md states it in words."""

import math
from dataclasses import dataclass, field

import numpy as np

from capsx.core.options import Spec
from capsx.runner.results.cells import BETTER, REQUIRED_CHECKS, Cell, judge, merit
from capsx.runner.results.manifest import OK, PENDING, Experiment
from capsx.stats.intervals import Estimate
from capsx.stats.means import simultaneous

#: With fewer independent units nothing is recommended, and with fewer than enough only tentatively.
FEWEST_UNITS, ENOUGH_UNITS = 10, 30

RECOMMENDED = "recommended"
NONE_BEATS = "none beats the controls"
NONE_SANE = "none passes the sanity checks"
UNCHECKED = "sanity checks missing"
TOO_FEW = "too few images"
NEAR_CHANCE = "model near chance"
NO_DECIDING_METRIC = "no deciding metric"
NOT_SCORED = "not scored"


@dataclass(eq=False)
class Candidate:
    """An explainer, with the evidence for and against it."""

    cell: Cell  #: on the deciding metric
    lead: Estimate  #: over the best fixed guess; above zero is better
    checks: list[Cell]  #: its sanity checks, whatever their status
    #: Over another image's map; None if too few images have one.
    lead_over_borrowed: Estimate | None = None
    #: False in a folder that was begun before there were borrowed maps.
    must_beat_borrowed: bool = False

    @property
    def beats_fixed_guess(self) -> bool:
        return judge(self.lead) == BETTER

    @property
    def beats_borrowed(self) -> bool | None:
        if self.lead_over_borrowed is None:
            return None
        return judge(self.lead_over_borrowed) == BETTER

    @property
    def beats_controls(self) -> bool:
        # Both must hold, so neither interval needs correcting for the other.
        return all(judge(lead) == BETTER for lead in self._needed_leads)

    @property
    def _needed_leads(self) -> list[Estimate]:
        if self.must_beat_borrowed and self.lead_over_borrowed:
            return [self.lead, self.lead_over_borrowed]
        return [self.lead]

    @property
    def failed_checks(self) -> list[Cell]:
        return [check for check in self.checks if check.fails_check]

    @property
    def absent_checks(self) -> list[str]:
        """The required checks that are not among the run's metrics."""
        present = {Spec.name_in(check.metric.label) for check in self.checks}
        return [name for name in REQUIRED_CHECKS if name not in present]

    @property
    def unscored_checks(self) -> list[Cell]:
        return [check for check in self.checks if check.status != OK]

    @property
    def awaits_checks(self) -> bool:
        """Whether only a check that has not run keeps it from qualifying."""
        is_incomplete = bool(self.absent_checks or self.unscored_checks)
        return self.beats_controls and not self.failed_checks and is_incomplete

    @property
    def qualifies(self) -> bool:
        return self.beats_controls and not self.failed_checks and not self.awaits_checks

    @property
    def may_yet_qualify(self) -> bool:
        is_open = all(lead.high is not None and lead.high > 0 for lead in self._needed_leads)
        return is_open and not self.failed_checks


@dataclass
class Recommendation:
    """What the rule made of one model's cells."""

    subject: Experiment
    outcome: str
    column: list[Cell] = field(default_factory=list)  #: of the deciding metric
    control: Cell | None = None  #: the best fixed guess
    candidates: list[Candidate] = field(default_factory=list)  #: best first
    comparisons: int = 0
    #: The best that qualifies, followed by any with the same value on every image.
    winners: list[Candidate] = field(default_factory=list)
    #: The others that qualify, and cannot be told from the winner.
    tied: list[Candidate] = field(default_factory=list)
    borrowed: Cell | None = None  #: another image's map, whatever its status

    @property
    def leader(self) -> Candidate | None:
        """The one that a conclusion speaks of: the winner, or else the nearest to being one."""
        ahead = [one for one in self.candidates if one.beats_controls and not one.failed_checks]
        return next(iter(self.winners or ahead or self.halfway or self.candidates), None)

    @property
    def halfway(self) -> list[Candidate]:
        """If none beats both kinds of control, those that beat one and fail no check."""
        if self.outcome != NONE_BEATS:
            return []
        sane = [one for one in self.candidates if not one.failed_checks]
        return [one for one in sane if one.beats_fixed_guess or one.beats_borrowed]


def apply_rule(
    experiment: Experiment, columns: list[list[Cell]], is_near_chance: bool
) -> Recommendation:
    """`columns` has, for each metric, every explainer's cell for this model."""
    deciding = [column for column in columns if column and _decides(column[0])]
    # The first is fixed before any result is seen. Taking the kindest would be one more comparison.
    column = deciding[0] if deciding else []
    scored = sorted((cell for cell in column if cell.status == OK), key=merit, reverse=True)
    controls = [cell for cell in scored if cell.explainer.is_fixed_guess]
    explainers = [cell for cell in scored if not cell.explainer.control]
    # A control that is still to come may be the best, so the bar is not yet known.
    bars = [cell for cell in column if cell.explainer.is_fixed_guess or cell.explainer.decides]
    lacks_bar = any(cell.status == PENDING for cell in bars)
    if lacks_bar or not controls or not explainers:
        obstacle = NOT_SCORED if deciding else NO_DECIDING_METRIC
        outcome = NEAR_CHANCE if is_near_chance else obstacle
        return Recommendation(experiment, outcome, column)

    control, comparisons = controls[0], _count_distinct(explainers)
    borrowing = [c for c in column if c.explainer.control and c.explainer.borrows_from]
    borrowed = max(borrowing, key=merit, default=None)
    candidates = [
        Candidate(cell, _lead(cell, control, comparisons), _checks_of(cell, columns))
        for cell in explainers
    ]
    if borrowed and borrowed.status == OK and borrowed.units >= FEWEST_UNITS:
        for one in candidates:
            one.lead_over_borrowed = _lead(one.cell.on_images_of(borrowed), borrowed, comparisons)
            one.must_beat_borrowed = borrowed.explainer.decides
    outcome = NEAR_CHANCE if is_near_chance else _outcome(control, candidates)
    finding = Recommendation(
        experiment, outcome, column, control, candidates, comparisons, borrowed=borrowed
    )
    if outcome == RECOMMENDED:
        finding.winners, finding.tied = _winners_and_ties(candidates, comparisons)
    return finding


def differences(cell: Cell, other: Cell) -> np.ndarray:
    """For each image, how much better `cell` is."""
    ahead = cell.values.astype(np.float64) - other.values
    return ahead if cell.metric.higher_is_better else -ahead


def _decides(cell: Cell) -> bool:
    return cell.metric.decides and cell.metric.higher_is_better is not None


def _outcome(control: Cell, candidates: list[Candidate]) -> str:
    if control.units < FEWEST_UNITS:
        return TOO_FEW
    if any(candidate.qualifies for candidate in candidates):
        return RECOMMENDED
    if any(candidate.awaits_checks for candidate in candidates):
        return UNCHECKED
    return NONE_SANE if any(candidate.beats_controls for candidate in candidates) else NONE_BEATS


def _winners_and_ties(
    candidates: list[Candidate], comparisons: int
) -> tuple[list[Candidate], list[Candidate]]:
    qualified = [candidate for candidate in candidates if candidate.qualifies]
    best = qualified[0].cell
    winners = [candidate for candidate in qualified if _score_alike(candidate.cell, best)]
    # An explainer that chose the method for this model leads, since it will choose for the next too.
    winners.sort(key=lambda candidate: not candidate.cell.chosen_method)
    pairs = max(1, math.comb(comparisons, 2))  # any of them could have come first
    tied = [
        candidate
        for candidate in qualified
        if candidate not in winners and judge(_lead(best, candidate.cell, pairs)) != BETTER
    ]
    return winners, tied


def _lead(cell: Cell, other: Cell, comparisons: int) -> Estimate:
    if _score_alike(cell, other):  # a steady rounding error is no lead
        return Estimate(0.0, 0.0, 0.0)
    return simultaneous(
        differences(cell, other), cell.labels, comparisons, group_ids=cell.group_ids
    )


def _score_alike(cell: Cell, other: Cell) -> bool:
    return bool(np.allclose(cell.values, other.values, rtol=1e-5, atol=1e-6))


def _count_distinct(cells: list[Cell]) -> int:
    return sum(
        not any(_score_alike(cell, earlier) for earlier in cells[:place])
        for place, cell in enumerate(cells)
    )


def _checks_of(cell: Cell, columns: list[list[Cell]]) -> list[Cell]:
    return [
        check
        for column in columns
        for check in column
        if check.explainer is cell.explainer
        and check.metric.sanity_limit is not None
        and check.metric.protocol == cell.metric.protocol
    ]
