"""The rule that picks an explainer for one model. docs/reports.md states it in words."""

import math
from dataclasses import dataclass, field

import numpy as np

from capsx.runner.results.cells import BETTER, Cell, judge, merit
from capsx.runner.results.manifest import OK, Experiment
from capsx.stats import accuracy
from capsx.stats.intervals import Estimate
from capsx.stats.means import simultaneous

#: With fewer images nothing is recommended, and with fewer than enough only tentatively.
FEWEST_IMAGES, ENOUGH_IMAGES = 10, 30

RECOMMENDED = "recommended"
NONE_BEATS = "none beats the controls"
NONE_SANE = "none passes the sanity checks"
TOO_FEW = "too few images"
NEAR_CHANCE = "model near chance"
NO_DECIDING_METRIC = "no deciding metric"
NOT_SCORED = "not scored"


@dataclass(eq=False)
class Candidate:
    """An explainer, with the evidence for and against it."""

    cell: Cell  #: on the deciding metric
    lead: Estimate  #: over the best control; above zero is better
    checks: list[Cell]  #: its sanity checks, whatever their status

    @property
    def beats_controls(self) -> bool:
        return judge(self.lead) == BETTER

    @property
    def failed_checks(self) -> list[Cell]:
        return [check for check in self.checks if fails_check(check)]

    @property
    def qualifies(self) -> bool:
        return self.beats_controls and not self.failed_checks

    @property
    def may_yet_qualify(self) -> bool:
        return self.lead.high is not None and self.lead.high > 0 and not self.failed_checks


@dataclass
class Recommendation:
    """What the rule made of one model's cells."""

    subject: Experiment
    outcome: str
    column: list[Cell] = field(default_factory=list)  #: of the deciding metric
    control: Cell | None = None
    candidates: list[Candidate] = field(default_factory=list)  #: best first
    comparisons: int = 0
    #: The best that qualifies, followed by any with the same value on every image.
    winners: list[Candidate] = field(default_factory=list)
    #: The others that qualify, and cannot be told from the winner.
    tied: list[Candidate] = field(default_factory=list)


def is_near_chance(experiment: Experiment) -> bool:
    if experiment.accuracy is None:
        return False
    chance = experiment.top_k / len(experiment.classes)
    return accuracy.is_near_chance(experiment.accuracy, experiment.balanced_accuracy, chance)


def chance_figures(experiment: Experiment) -> str:
    """The figures that show it, as far as the run folder holds them."""
    shares = {
        "accuracy": experiment.accuracy,
        "balanced accuracy": experiment.balanced_accuracy,
        "majority's share": experiment.majority_share,
        "chance": experiment.top_k / len(experiment.classes),
    }
    return ", ".join(f"{name} {share:.1%}" for name, share in shares.items() if share is not None)


def near_chance_warning(experiment: Experiment) -> str | None:
    if not is_near_chance(experiment):
        return None
    return accuracy.chance_warning(experiment.title, chance_figures(experiment))


def fails_check(cell: Cell) -> bool:
    limit = cell.metric.sanity_limit
    return limit is not None and cell.estimate is not None and cell.estimate.value > limit


def apply_rule(experiment: Experiment, columns: list[list[Cell]]) -> Recommendation:
    """`columns` has, for each metric, every explainer's cell for this model."""
    deciding = [column for column in columns if column and _decides(column[0])]
    # The first is fixed before any result is seen. Taking the kindest would be one more comparison.
    column = deciding[0] if deciding else []
    scored = sorted((cell for cell in column if cell.status == OK), key=merit, reverse=True)
    controls = [cell for cell in scored if cell.explainer.control]
    explainers = [cell for cell in scored if not cell.explainer.control]
    if not controls or not explainers:
        obstacle = NOT_SCORED if deciding else NO_DECIDING_METRIC
        outcome = NEAR_CHANCE if is_near_chance(experiment) else obstacle
        return Recommendation(experiment, outcome, column)

    control, comparisons = controls[0], _count_distinct(explainers)
    candidates = [
        Candidate(cell, _lead(cell, control, comparisons), _checks_of(cell, columns))
        for cell in explainers
    ]
    outcome = _outcome(experiment, control, candidates)
    finding = Recommendation(experiment, outcome, column, control, candidates, comparisons)
    if outcome == RECOMMENDED:
        finding.winners, finding.tied = _winners_and_ties(candidates, comparisons)
    return finding


def differences(cell: Cell, other: Cell) -> np.ndarray:
    """For each image, how much better `cell` is."""
    ahead = cell.values.astype(np.float64) - other.values
    return ahead if cell.metric.higher_is_better else -ahead


def _decides(cell: Cell) -> bool:
    return cell.metric.decides and cell.metric.higher_is_better is not None


def _outcome(experiment: Experiment, control: Cell, candidates: list[Candidate]) -> str:
    if is_near_chance(experiment):
        return NEAR_CHANCE
    if len(control.values) < FEWEST_IMAGES:
        return TOO_FEW
    if any(candidate.qualifies for candidate in candidates):
        return RECOMMENDED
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
    return simultaneous(differences(cell, other), cell.labels, comparisons)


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
