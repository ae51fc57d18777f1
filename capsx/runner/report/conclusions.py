"""Each model's conclusion as a report shows it, with where every explainer stands."""

from dataclasses import dataclass

from capsx.drawing.tables import Table
from capsx.drawing.words import listed
from capsx.runner.report import glossary
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.results import Results
from capsx.runner.results.conclusion import Conclusion, conclude, lead_text
from capsx.runner.results.rule import NEAR_CHANCE, TOO_FEW, Candidate, Recommendation


@dataclass
class ShownConclusion:
    title: str
    conclusion: Conclusion
    standings: Table


def shown_conclusions(results: Results) -> list[ShownConclusion]:
    names = DisplayNames(results)
    return [
        ShownConclusion(
            names.experiment(finding.subject), conclude(finding, names), _standings(finding, names)
        )
        for finding in results.findings
    ]


def conclusion_terms(results: Results) -> dict[str, str]:
    """A line for each metric, leading explainer and control that the conclusions name."""
    compared = [finding for finding in results.findings if finding.control]
    if not compared:
        return {}
    cells = [cell for one in compared for cell in (one.column[0], *one.candidates[0].checks)]
    controls = [c.explainer for one in compared for c in (one.control, one.borrowed) if c]
    leaders = [one.leader.cell.explainer for one in compared if one.leader]
    return {
        **glossary.CONCLUSION_TERMS,
        **glossary.method_lines(results, [*leaders, *controls]),
        **glossary.metric_lines(results, [cell.metric for cell in cells]),
    }


def _standings(finding: Recommendation, names: DisplayNames) -> Table:
    if finding.control is None or finding.outcome in (NEAR_CHANCE, TOO_FEW):
        return Table("", [], [])
    rows = [
        [
            names.method(one.cell.explainer, finding.subject),
            _standing(one, finding, names),
            lead_text(one.lead),
        ]
        for one in finding.candidates
    ]
    headings = ["explainer", "standing", f"lead over {names(finding.control.explainer.label)}"]
    if finding.borrowed and finding.candidates[0].lead_over_borrowed:
        headings.append(f"lead over {names(finding.borrowed.explainer.label)}")
        for row, one in zip(rows, finding.candidates, strict=True):
            row.append(lead_text(one.lead_over_borrowed))
    return Table("Where each explainer stands", headings, rows)


def _standing(candidate: Candidate, finding: Recommendation, names: DisplayNames) -> str:
    if candidate in finding.winners:
        return "recommended"
    if candidate in finding.tied:
        return "cannot be told from the best"
    if not candidate.beats_controls:
        if candidate.beats_borrowed:
            return "beats another image's map, but not the best fixed guess"
        if candidate.beats_fixed_guess:
            return "beats the best fixed guess, but not another image's map"
        return "does not beat the controls"
    if failed := [names(check.metric.label) for check in candidate.failed_checks]:
        return f"beats the controls, but fails {listed(failed)}"
    if candidate.awaits_checks:
        return "beats the controls, but lacks a sanity check"
    return "beats the controls, but is behind the best"
