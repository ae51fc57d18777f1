"""A finding in words: which explainer to use, how far to trust it, and on how many images."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from capsx.drawing.words import counted, listed, the_classes
from capsx.runner.results import rule
from capsx.runner.results.answers import accuracy_figures
from capsx.runner.results.cells import (
    BETTER,
    REQUIRED_CHECKS,
    Cell,
    estimate_columns,
    estimate_text,
    judge,
)
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK, PENDING
from capsx.runner.results.rule import Candidate, Recommendation
from capsx.stats.intervals import Estimate
from capsx.stats.means import effective_size

FIRM, TENTATIVE = "firm", "tentative"
_MOST_CLASSES_NAMED = 4
_FIXED, _LENT = "the best fixed guess", "another image's map"
_HEADLINES = {
    rule.NONE_BEATS: "None beats the controls.",
    rule.NONE_SANE: "None both beats the controls and passes the sanity checks.",
    rule.UNCHECKED: "Run the sanity checks before choosing an explainer.",
    rule.TOO_FEW: "There are too few images to recommend an explainer.",
    rule.NEAR_CHANCE: "Improve the model before choosing an explainer.",
    rule.NO_DECIDING_METRIC: "This run cannot recommend an explainer.",
    rule.NOT_SCORED: "This run cannot recommend an explainer.",
}


@dataclass(frozen=True, kw_only=True)
class Conclusion:
    """Which explainer to use for one model on one data set. `print` it to read it.

    Attributes:
        outcome: `recommended`, or why no explainer is, such as `none beats the controls`.
        explainer: the one to use, or None.
        same: those with the same value as `explainer` on every image.
        tied: the others that qualify, and cannot be told from it.
        trust: `firm` or `tentative`; None if the run allows no comparison.
        images: how many the comparison rests on.
        units: how many independent patients or groups of copies those are; None if the run
            folder does not say.
        metric: the one that decided.
        best_control: the best fixed guess: of the controls but `borrowed`, that with the best mean.
        leader: `explainer`, or else the one that came nearest. The next four are about it.
        lead: over the best fixed guess, with its corrected interval.
        beats_fixed_guess: whether that interval is above zero.
        lead_over_borrowed: likewise, over another image's map; None if too few images have one.
        beats_borrowed: whether that interval is above zero.
        headline: the answer, in a sentence.
        reasons: the evidence for it.
        cautions: what weakens it.
    """

    dataset: str
    model: str
    outcome: str
    explainer: str | None
    same: list[str]
    tied: list[str]
    trust: str | None
    images: int
    units: int | None
    metric: str | None
    best_control: str | None
    leader: str | None
    lead: Estimate | None
    beats_fixed_guess: bool | None
    lead_over_borrowed: Estimate | None
    beats_borrowed: bool | None
    headline: str
    reasons: list[str] = field(repr=False)
    cautions: list[str] = field(repr=False)

    @property
    def confidence(self) -> str:
        """How far to trust it, in a sentence."""
        if self.trust is None:
            return ""
        sample = images_and_units(self.images, self.units)
        return f"This conclusion is {self.trust}, and rests on {sample}."

    @property
    def sentences(self) -> list[str]:
        return list(filter(None, [self.headline, self.confidence, *self.reasons, *self.cautions]))

    def __str__(self) -> str:
        return " ".join(self.sentences)

    def row(self) -> dict[str, Any]:
        """A row of conclusions.csv."""
        return {
            "dataset": self.dataset,
            "model": self.model,
            "outcome": self.outcome,
            "explainer": self.explainer,
            "same": "; ".join(self.same),
            "tied": "; ".join(self.tied),
            "trust": self.trust,
            "images": self.images,
            "metric": self.metric,
            "best_control": self.best_control,
            **estimate_columns(self.lead, "lead", "lead"),
            "text": str(self),
            "units": self.units,
            "leader": self.leader,
            "beats_fixed_guess": self.beats_fixed_guess,
            **estimate_columns(self.lead_over_borrowed, "lead_over_borrowed", "lead_over_borrowed"),
            "beats_borrowed": self.beats_borrowed,
        }


def _rows_of(cell: Cell) -> str:
    return "images" if cell.images == len(cell.values) else "maps"


def conclude(finding: Recommendation, shown_as: Callable[[str], str] = str) -> Conclusion:
    """`shown_as` gives the name that the sentences use for a label."""
    words = _Wording(finding, shown_as)
    is_compared = finding.outcome in (rule.RECOMMENDED, rule.NONE_BEATS, rule.NONE_SANE)
    cautions = words.cautions() if is_compared else []
    trust = TENTATIVE if cautions else FIRM
    winners = [winner.cell.explainer.label for winner in finding.winners]
    leader, control = finding.leader, finding.control
    return Conclusion(
        dataset=finding.subject.dataset,
        model=finding.subject.model,
        outcome=finding.outcome,
        explainer=winners[0] if winners else None,
        same=winners[1:],
        tied=[other.cell.explainer.label for other in finding.tied],
        trust=trust if is_compared else None,
        images=control.images if control else 0,
        units=control.known_units if control else None,
        metric=finding.column[0].metric.label if finding.column else None,
        best_control=control.explainer.label if control else None,
        leader=leader.cell.explainer.label if leader else None,
        lead=leader.lead if leader else None,
        beats_fixed_guess=leader.beats_fixed_guess if leader else None,
        lead_over_borrowed=leader.lead_over_borrowed if leader else None,
        beats_borrowed=leader.beats_borrowed if leader else None,
        headline=words.headline(),
        reasons=words.comparison() if is_compared else words.obstacles(),
        cautions=cautions,
    )


def images_and_units(images: int, units: int | None) -> str:
    """As `60 images (20 independent units)`."""
    text = counted(images, "image")
    return text if units is None else f"{text} ({counted(units, 'independent unit')})"


def lead_text(lead: Estimate | None) -> str:
    return estimate_text(lead, "{:.3f}".format)


def _classes(names: list[str]) -> str:
    if len(names) > _MOST_CLASSES_NAMED:
        return f"{len(names):,} of the classes"
    return the_classes(names)


def _advice_to_add(metrics: list[str]) -> str:
    noun = "metric" if len(metrics) == 1 else "metrics"
    return f"Add the {noun} {listed(metrics)}, and run the benchmark again. Finished work is kept."


def _why_unscored(cell: Cell) -> str:
    return "the run is not finished" if cell.status == PENDING else cell.reason.rstrip(".")


class _Wording:
    def __init__(self, finding: Recommendation, shown_as: Callable[[str], str]) -> None:
        self._finding, self._shown_as = finding, shown_as

    def headline(self) -> str:
        if halfway := self._finding.halfway:
            who = self._explainers([halfway[0].cell])
            if halfway[0].beats_fixed_guess:
                return f"None beats both kinds of control: {who} beats {_FIXED}, but not {_LENT}."
            if any(one.beats_fixed_guess for one in self._finding.candidates):
                return f"None beats both kinds of control: {who} beats {_LENT}, but not {_FIXED}."
            return f"None beats {_FIXED}, but {who} beats {_LENT}."
        if not self._finding.winners:
            return _HEADLINES[self._finding.outcome]
        first, *others = (winner.cell for winner in self._finding.winners)
        chosen = first.chosen_method
        text = f"Use {self._explainers([first])}"
        if chosen:
            text += f", which chooses {self._shown_as(chosen)} for this model"
        if alike := [cell for cell in others if cell.explainer.label != chosen]:
            text += f" (or {self._explainers(alike, 'or')}, with the same score on every image)"
        return f"{text}."

    def obstacles(self) -> list[str]:
        """Why no explainer could be chosen, and what to do."""
        if self._finding.outcome != rule.UNCHECKED:
            return [self._obstacle()]
        waiting = [one for one in self._finding.candidates if one.awaits_checks]
        sentences = [
            f"No explainer is recommended until it passes the sanity checks. Although "
            f"{self._explainers([waiting[0].cell])} beats the controls, so can a map that ignores "
            "the model."
        ]
        if absent := waiting[0].absent_checks:
            sentences.append(_advice_to_add(absent))
        return sentences + self._unscored_checks(waiting) + self._leads()

    def _unscored_checks(self, candidates: list[Candidate]) -> list[str]:
        return [
            f"The sanity check {self._metrics([check])} has no score for "
            f"{self._explainers([check])}: {_why_unscored(check)}."
            for candidate in candidates
            for check in candidate.unscored_checks
        ]

    def _obstacle(self) -> str:
        finding = self._finding
        if finding.outcome == rule.NEAR_CHANCE:
            return (
                f"On {counted(finding.subject.images or 0, 'image')} it is near chance, or cannot be "
                f"told from it ({accuracy_figures(finding.subject)}), so no explanation of it means much."
            )
        if finding.outcome == rule.NO_DECIDING_METRIC:
            return (
                "Add the metric relevance-gain, on which a conclusion rests, with the sanity checks "
                f"{listed(REQUIRED_CHECKS)}, and run the benchmark again. Finished work is kept."
            )
        if control := finding.control:
            kind = (
                "independent, correctly classified" if finding.subject.labelled else "independent"
            )
            return (
                f"A conclusion needs at least {rule.FEWEST_UNITS} {kind} "
                f"images, and this run scored {images_and_units(control.images, control.known_units)}."
            )
        explainers = [cell for cell in finding.column if not cell.explainer.control]
        if not explainers:
            return "It has only controls. Add the explainers to choose among."
        has_explainer = any(cell.status == OK for cell in explainers)
        if has_explainer and any(c.explainer.control and c.status == OK for c in finding.column):
            return "Some controls have no score yet, since the run is not finished."
        missing = next(
            (c for c in finding.column if c.status != OK and c.explainer.control == has_explainer),
            None,
        )
        kind = "control" if has_explainer else "explainer"
        text = f"No {kind} has a score on {self._metrics(explainers)}"
        if missing is None:
            return f"{text}."
        return f"{text}: {_why_unscored(missing)}."

    def comparison(self) -> list[str]:
        finding = self._finding
        sentences = self._leads()
        if finding.winners:
            sentences.append(self._passed_checks())
            if finding.tied:
                tied = self._explainers(other.cell for other in finding.tied)
                sentences.append(f"These images cannot tell it from {tied}.")
            elif len(finding.candidates) > len(finding.winners):
                sentences.append("Every other explainer is clearly behind it, or does not qualify.")
        elif finding.halfway and finding.halfway[0].beats_borrowed:
            sentences.append(
                "So its maps say something of their own image, but are not shown to find the "
                "evidence better than a fixed guess does."
            )
        elif finding.halfway:
            sentences.append(
                "So its maps may show where the evidence lies in a class, but are not shown to say "
                "anything of their own image."
            )
        elif finding.outcome == rule.NONE_BEATS:
            sentences.append("Do not read these maps as evidence of what the model uses.")
        return sentences + self._disqualified()

    def cautions(self) -> list[str]:
        finding, experiment = self._finding, self._finding.subject
        assert finding.control
        sentences = self._few_images(finding.control)
        if experiment.never_predicted:
            sentences.append(f"The model never predicts {_classes(experiment.never_predicted)}.")
        counts = finding.control.class_counts
        unused = experiment.never_predicted or []
        if absent := [name for name, count in counts.items() if not count and name not in unused]:
            sentences.append(f"No image of {_classes(absent)} was scored.")
        for status, what in ((FAILED, "failed"), (PENDING, "is not finished")):
            if cells := [cell for cell in finding.column if cell.status == status]:
                sentences.append(
                    f"Scoring {what} for {self._explainers(cells)}, which could change the answer."
                )
        borrowed, leader = finding.borrowed, finding.candidates[0]
        if borrowed and borrowed.status in (OK, NOT_APPLICABLE) and not leader.lead_over_borrowed:
            why = borrowed.reason or f"fewer than {rule.FEWEST_UNITS} independent units have one"
            sentences.append(f"No explainer was compared with {_LENT}: {why.rstrip('.')}.")
        if finding.winners:
            sentences += self._doubts_of(finding.winners[0])
        elif open_cases := [one.cell for one in finding.candidates if one.may_yet_qualify]:
            sentences.append(
                f"More images could still show a lead for {self._explainers(open_cases, 'or')}."
            )
        return sentences

    def _few_images(self, cell: Cell) -> list[str]:
        count, worth = cell.images, effective_size(cell.labels, cell.group_ids)
        advice = f"A firm conclusion needs {rule.ENOUGH_UNITS}"
        if cell.units < rule.ENOUGH_UNITS:
            few = f"{count} images" if cell.units == count else f"{cell.units} independent units"
            return [f"{few} are few. {advice}: raise limit= if the data have more."]
        if worth < rule.ENOUGH_UNITS:
            uneven = "classes" if cell.units == count else "classes or units"
            return [f"The {uneven} are so uneven that the images count as {int(worth)}. {advice}."]
        return []

    def _doubts_of(self, winner: Candidate) -> list[str]:
        candidates = self._finding.candidates
        ahead = candidates[: candidates.index(winner)]
        sentences = self._unscored_checks([one for one in ahead if one.awaits_checks])
        if blank := winner.cell.degenerate:
            sentences.append(
                f"Its map is constant, and shows nothing, on {blank:,} of the {_rows_of(winner.cell)}."
            )
        return sentences

    def _leads(self) -> list[str]:
        """The leader's score, and a sentence for each of the two things that it has to beat."""
        finding, leader = self._finding, self._finding.leader
        assert leader and finding.control
        cell, who = leader.cell, self._explainers([leader.cell])
        if finding.winners:
            who = "It"
        elif leader is finding.candidates[0]:
            who = f"The best explainer, {who},"
        else:
            who = f"The explainer {who}"
        sentences = [
            f"{who} scores {cell.mean:.3f} on {self._metrics([cell])}.",
            self._lead_over(_FIXED, finding.control, cell, leader.lead),
        ]
        if finding.borrowed and (lead := leader.lead_over_borrowed):
            own = cell.on_images_of(finding.borrowed)
            sentences.append(self._lead_over(_LENT, finding.borrowed, own, lead))
            if not leader.must_beat_borrowed:
                sentences.append("This run was begun under a rule that does not ask for that lead.")
        return sentences

    def _lead_over(self, kind: str, control: Cell, cell: Cell, lead: Estimate) -> str:
        count, ahead = self._finding.comparisons, int((rule.differences(cell, control) > 0).sum())
        correction = f", corrected for {count} comparisons" if count > 1 else ""
        verb = "beats" if judge(lead) == BETTER else "is not shown to beat"
        return (
            f"It {verb} {kind}, {self._explainers([control])}, which scores {control.mean:.3f}: the "
            f"lead is {lead_text(lead)} (95% interval{correction}), and it is ahead on {ahead:,} "
            f"of the {len(cell.values):,} {_rows_of(cell)}{self._that_have_a_lender(control)}."
        )

    def _that_have_a_lender(self, control: Cell) -> str:
        is_short = control.explainer.borrows_from and control.left_out
        return " that have another to borrow from" if is_short else ""

    def _passed_checks(self) -> str:
        return f"It passes the sanity checks {self._metrics(self._finding.winners[0].checks)}."

    def _disqualified(self) -> list[str]:
        """Those that a sanity check keeps from being the answer."""
        finding = self._finding
        assert finding.control
        ahead = finding.candidates
        if finding.winners:
            ahead = ahead[: ahead.index(finding.winners[0])]
        return [
            f"Although {self._explainers([candidate.cell])} beats {_FIXED}, "
            f"{self._explainers([finding.control])}, it fails the sanity check "
            f"{self._metrics(candidate.failed_checks)}."
            for candidate in ahead
            if candidate.beats_controls and candidate.failed_checks
        ]

    def _explainers(self, cells: Iterable[Cell], last: str = "and") -> str:
        names = dict.fromkeys(self._shown_as(cell.explainer.label) for cell in cells)
        return listed(names, last_word=last)

    def _metrics(self, cells: Iterable[Cell]) -> str:
        return listed(dict.fromkeys(self._shown_as(cell.metric.label) for cell in cells))
