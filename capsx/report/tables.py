"""A benchmark's tables, for the terminal, HTML, Markdown and LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from tabulate import tabulate

from capsx.runner.results import Results
from capsx.runner.results.cells import BETTER, SAME, WORSE, Cell, Comparison
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK, PENDING, Entry, Subject
from capsx.runner.results.statistics import Estimate

MARKS = {BETTER: "+", SAME: "=", WORSE: "-"}
LEGEND = (
    "Against the best control, by a paired 95% interval: (+) better, (=) no different, (-) worse."
)
_VERDICTS = {
    BETTER: "better than the controls",
    SAME: "no different",
    WORSE: "worse than the controls",
}


@dataclass
class Table:
    title: str
    headings: list[str]
    rows: list[list[str]]

    def text(self, form: str = "simple") -> str:
        """In one of tabulate's formats."""
        headings, *rows = [self.headings, *self.rows]
        if form == "github":
            headings, *rows = [list(map(markdown_text, row)) for row in (headings, *rows)]
        return tabulate(rows, headings, tablefmt=form, disable_numparse=True)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_|<>&$])|(?<=\])(\()", r"\\\1\2", " ".join(text.split()))


def number(value: float | None) -> str:
    """Three significant digits, with at most three decimals."""
    if value is None:
        return ""
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{min(3, max(0, decimals))}f}"


def with_interval(found: Estimate | None, scale: float = 1) -> str:
    if found is None:
        return ""
    if found.low is None or found.high is None:
        return number(found.mean * scale)
    return (
        f"{number(found.mean * scale)} [{number(found.low * scale)}, {number(found.high * scale)}]"
    )


def metric_title(metric: Entry) -> str:
    return metric.label + {True: " ↑", False: " ↓", None: ""}[metric.higher_is_better]


def explainer_title(explainer: Entry) -> str:
    return explainer.label + " (control)" * explainer.control


def _mean(cell: Cell) -> str:
    return number(cell.estimate.mean) if cell.estimate else cell.status


def overview_tables(results: Results, subject: Subject, intervals: bool = False) -> Iterator[Table]:
    """Explainers × metrics, one table for each protocol."""
    manifest = results.manifest
    for protocol in dict.fromkeys(metric.protocol for metric in manifest.metrics):
        metrics = [metric for metric in manifest.metrics if metric.protocol == protocol]
        metrics.sort(key=lambda m: (m.label != "average-drop", m.label != "density"))
        rows = []
        for cells in zip(*(results.column(subject, metric) for metric in metrics), strict=True):
            shown = []
            for cell in cells:
                versus = results.against_controls.get(cell)
                value = with_interval(cell.estimate) if intervals and cell.estimate else _mean(cell)
                shown.append(value + (f" ({MARKS[versus.verdict]})" if versus else ""))
            counts = (f"{c.degenerate} of {len(c.values)}" for c in cells if c.status == OK)
            rows.append([explainer_title(cells[0].explainer), *shown, next(counts, "")])
        title = f"{subject.model} on {subject.dataset}, {protocol} protocol"
        yield Table(title, ["explainer", *map(metric_title, metrics), "degenerate"], rows)


def leaderboard(
    results: Results, subject: Subject, metric: Entry, versus: dict[Cell, Comparison] | None
) -> Table:
    """One metric, best first, beside the best control and perhaps one more explainer."""
    cells = results.ranked(subject, metric)
    controls = next(filter(None, map(results.against_controls.get, cells)), None)
    other = next(filter(None, map((versus or {}).get, cells)), None)
    density = results.density(subject, metric) if metric.label.startswith("average-") else []
    headings = ["explainer", "mean [95% interval]", *["density"] * bool(density)]
    for comparison in filter(None, (controls, other)):
        headings += [f"minus {comparison.other.explainer.label}", "verdict"]
    rows = []
    for cell in cells:
        row = [explainer_title(cell.explainer), with_interval(cell.estimate) or cell.status]
        row += [_mean(beside) for beside in density if beside.explainer is cell.explainer]
        if controls:
            found = results.against_controls.get(cell)
            row += (
                [with_interval(found.difference), _VERDICTS[found.verdict]] if found else ["", ""]
            )
        if other and versus:
            found = versus.get(cell)
            row += [with_interval(found.difference), found.verdict] if found else ["", ""]
        rows.append(row)
    title = (
        f"{metric_title(metric)}, {metric.protocol} protocol: {subject.model} on {subject.dataset}"
    )
    return Table(title, headings, rows)


def models_table(results: Results) -> Table:
    rows = []
    for group, accuracy, seconds in results.across_seeds():
        first = group[0]
        name = first.architecture if first.checkpoint else first.model
        size = f"{first.parameters:,}"
        measured = [with_interval(accuracy, 100), f"{first.images:,}", size, with_interval(seconds)]
        rows.append([first.dataset, name, first.router, str(len(group)), *measured])
    headings = ["data set", "model", "router", "seeds", "accuracy %", "images", "parameters"]
    return Table("Models", [*headings, "training s"], rows)


def paper_table(results: Results, metric: Entry) -> Table:
    """The Caps-CAM paper's layout: a row for each data set and model, a column for each method."""
    manifest = results.manifest
    rows = [[s.dataset, s.model, *map(_mean, results.column(s, metric))] for s in manifest.subjects]
    headings = ["data set", "model", *(entry.label for entry in manifest.explainers)]
    return Table(f"{metric_title(metric)}, {metric.protocol} protocol", headings, rows)


def troubles(results: Results, status: str) -> Table:
    """The cells of one status, grouped by their reason."""
    reasons: dict[str, list[Cell]] = {}
    for cell in results.with_status(status):
        reasons.setdefault(cell.reason, []).append(cell)

    def some(cells: list[Cell], axis: str) -> str:
        names = list(dict.fromkeys(cell.names[axis] for cell in cells))
        return ", ".join(names) if len(names) <= 4 else f"{len(names)} of them"

    rows = [
        [str(len(cells)), *(some(cells, axis) for axis in ("model", "explainer", "metric")), reason]
        for reason, cells in reasons.items()
    ]
    title = "Failed" if status == FAILED else "Not applicable"
    return Table(title, ["cells", "models", "explainers", "metrics", "reason"], rows)


def tally(results: Results) -> str:
    counts = Counter(cell.status for cell in results.cells)
    words = {OK: "done", NOT_APPLICABLE: "not applicable", FAILED: "failed", PENDING: "to do"}
    parts = (f"{counts[status]:,} {word}" for status, word in words.items() if counts[status])
    return f"{len(results.cells):,} cells: {', '.join(parts)}."


def plan_table(results: Results) -> str:
    words = {OK: "done", PENDING: "to do", FAILED: "failed", NOT_APPLICABLE: "n/a"}
    rows = [[*cell.names.values(), words[cell.status], cell.reason] for cell in results.cells]
    headings = ["dataset", "model", "explainer", "metric", "protocol", "status", "reason"]
    return f"{Table('', headings, rows).text()}\n\n{tally(results)}"


def summary(results: Results, versus: str | None = None) -> str:
    """What the terminal shows at the end of a run."""
    manifest = results.manifest
    scored = [subject for subject in manifest.subjects if subject.shards]
    tables = [models_table(results), *(t for s in scored for t in overview_tables(results, s))]
    if versus:
        compared = results.against(versus)
        tables += [leaderboard(results, s, m, compared) for s in scored for m in manifest.metrics]
    blocks = [f"{table.title}\n{table.text()}" for table in tables if table.rows]
    blocks += [LEGEND] * bool(results.against_controls)
    for table in (troubles(results, NOT_APPLICABLE), troubles(results, FAILED)):
        lines = [f"{table.title} ({row[0]} cells of {row[1]}): {row[-1]}" for row in table.rows]
        blocks += ["\n".join(lines)] * bool(lines)
    return "\n\n".join([*blocks, tally(results)])
