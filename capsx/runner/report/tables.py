"""A benchmark's tables, for the terminal, HTML, Markdown and LaTeX."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tabulate import tabulate

from capsx.runner.report.classification import shares
from capsx.runner.report.coverage import counted, describe_images, subject_note
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.report.glossary import TREE_SCORE, metric_lines
from capsx.runner.results import Results
from capsx.runner.results.cells import BETTER, SAME, WORSE, Cell, Comparison
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK, PENDING, Entry, Experiment
from capsx.runner.results.rule import fails_check
from capsx.stats.intervals import Estimate

MARKS = {BETTER: "+", SAME: "=", WORSE: "-"}
LEGEND = (
    "Against the best control, by a paired 95% interval: (+) better, (=) no different, (-) worse. "
    "Unlike the conclusion, these marks are not corrected for the number of comparisons."
)
_UNSCORED = {FAILED: "Failed", NOT_APPLICABLE: "Not applicable"}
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
    note: str = ""
    about: str = ""  #: what its metric measures

    def text(self, form: str = "simple") -> str:
        """In one of tabulate's formats."""
        headings, rows = self.headings, self.rows
        if form == "github":
            headings = [markdown_text(heading) for heading in headings]
            rows = [[markdown_text(value) for value in row] for row in rows]
        return tabulate(rows, headings, tablefmt=form, disable_numparse=True)


def with_one_name_column(table: Table) -> Table:
    """For a table that begins with the data set and the model. A page keeps one column in sight."""
    rows = [[f"{model} on {dataset}", *rest] for dataset, model, *rest in table.rows]
    return replace(table, headings=table.headings[1:], rows=rows)


def markdown_text(text: str) -> str:
    """On one line, with all escaped that Markdown would read as markup or as a link."""
    return re.sub(r"([\\`*_|<>&$])|(?<=\])(\()", r"\\\1\2", " ".join(text.split()))


def number(value: float | None) -> str:
    """Three significant digits, with at most three decimals."""
    if value is None:
        return ""
    size = abs(float(f"{value:.3g}"))  # 0.9999 is written like 1
    decimals = 2 - math.floor(math.log10(size)) if size else 0
    return f"{value:.{min(3, max(0, decimals))}f}"


def with_interval(found: Estimate | None, scale: float = 1) -> str:
    if found is None:
        return ""
    if found.low is None or found.high is None:
        return number(found.mean * scale)
    mean, low, high = (number(value * scale) for value in (found.mean, found.low, found.high))
    return f"{mean} [{low}, {high}]"


def _mean(cell: Cell) -> str:
    return number(cell.estimate.mean) if cell.estimate else cell.status


def overview_tables(
    results: Results, subject: Experiment, intervals: bool = False
) -> Iterator[Table]:
    """Explainers × metrics, one table for each protocol."""
    manifest, names = results.manifest, DisplayNames(results)
    for protocol in dict.fromkeys(metric.protocol for metric in manifest.metrics):
        metrics = _in_reading_order([m for m in manifest.metrics if m.protocol == protocol])
        columns = [results.column(subject, metric) for metric in metrics]
        rows = []
        for cells in zip(*columns, strict=True):
            values = [_marked_value(results, cell, intervals) for cell in cells]
            rows.append([names.explainer(cells[0].explainer), *values, _degenerate_count(cells)])
        headings = ["explainer", *map(names.metric, metrics), "degenerate"]
        title = f"{names.subject(subject)}, {names(protocol)} protocol"
        yield Table(title, headings, rows, subject_note(results, subject, metrics))


def _in_reading_order(metrics: list[Entry]) -> list[Entry]:
    """The first metric that is to be read beside another leads, with that other next to it."""
    leader = next((metric for metric in metrics if metric.read_beside), None)
    if leader is None:
        return metrics
    pair = [leader, *(m for m in metrics if m.label == leader.read_beside and m is not leader)]
    return pair + [metric for metric in metrics if metric not in pair]


def _marked_value(results: Results, cell: Cell, intervals: bool) -> str:
    value = with_interval(cell.estimate) if intervals and cell.estimate else _mean(cell)
    if cell.estimate and cell.metric.sanity_limit is not None and not cell.explainer.control:
        return f"{value} ({'fails' if fails_check(cell) else 'passes'})"
    comparison = results.against_controls.get(cell)
    return f"{value} ({MARKS[comparison.verdict]})" if comparison else value


def _degenerate_count(cells: Sequence[Cell]) -> str:
    """An explainer's cells share their maps, so any scored one can tell."""
    for cell in cells:
        if cell.status == OK:
            return f"{cell.degenerate} of {len(cell.values)}"
    return ""


def leaderboard(
    results: Results, subject: Experiment, metric: Entry, versus: dict[Cell, Comparison] | None
) -> Table:
    """One metric, best first, beside the best control and perhaps one more explainer."""
    cells, names = results.ranked(subject, metric), DisplayNames(results)
    headings = ["explainer", "mean [95% interval]"]
    rows = {
        cell: [names.explainer(cell.explainer), with_interval(cell.estimate) or cell.status]
        for cell in cells
    }
    beside = results.read_beside(subject, metric)
    if beside:
        headings.append(names(beside[0].metric.label))
        for cell, neighbour in zip(results.column(subject, metric), beside, strict=True):
            rows[cell].append(_mean(neighbour))
    for comparisons, wording in ((results.against_controls, _VERDICTS), (versus or {}, {})):
        compared = [comparisons[cell] for cell in cells if cell in comparisons]
        if compared:
            headings += [f"minus {names(compared[0].other.explainer.label)}", "verdict"]
            for cell in cells:
                rows[cell] += _difference_and_verdict(comparisons.get(cell), wording)
    title = f"{names.metric(metric)}, {names(metric.protocol)} protocol: {names.subject(subject)}"
    return Table(title, headings, list(rows.values()), about=_about(results, metric))


def _about(results: Results, metric: Entry) -> str:
    return "".join(metric_lines(results, [metric]).values())


def _difference_and_verdict(comparison: Comparison | None, wording: dict[str, str]) -> list[str]:
    if comparison is None:
        return ["", ""]
    verdict = wording.get(comparison.verdict, comparison.verdict)
    return [with_interval(comparison.difference), verdict]


def models_table(results: Results) -> Table:
    names, rows = DisplayNames(results), []
    tree_scores = {id(found.subjects[0]): found.tree_score for found in results.routers}
    for group, _, seconds in results.across_seeds():
        first = group[0]
        name = names.architecture(first)
        percentages = [with_interval(found, 100) for found in shares(group).values()]
        sizes = [f"{first.images:,}", f"{first.parameters:,}", with_interval(seconds)]
        kind = [names(first.dataset), name, names(first.router), str(len(group))]
        rows.append([*kind, *percentages, with_interval(tree_scores.get(id(first))), *sizes])
    headings = ["data set", "model", "router", "seeds", "balanced accuracy %", "accuracy %"]
    headings += ["majority %", "tree score", "images", "parameters", "training s"]
    return Table("Models", headings, rows, _models_note(results))


def _models_note(results: Results) -> str:
    classified = [subject for subject in results.manifest.subjects if subject.accuracy is not None]
    sentences = []
    if folds := max((len(subject.folds) for subject in classified), default=0):
        sentences.append(
            f"Cross-validated over {folds} folds: each image is classified and explained by the "
            "model that did not train on it, and the folds are pooled."
        )
    if any(subject.balanced_accuracy is None for subject in classified):
        sentences.append(
            "This run folder does not hold the balanced accuracy. Run the benchmark again to add it."
        )
    if any(found.tree_score for found in results.routers):
        sentences.append(TREE_SCORE)
    if results.lacks_tree_scores:
        sentences.append(
            "This run folder lacks some tree scores. Run the benchmark again to add them."
        )
    return " ".join(sentences)


def paper_table(results: Results, metric: Entry) -> Table:
    """The Caps-CAM paper's layout: a row for each data set and model, a column for each method."""
    manifest, names, shared = results.manifest, DisplayNames(results), results.shared_images()
    rows, images = [], {}
    for subject in manifest.subjects:
        cells = shared.column(subject, metric)
        rows.append([names(subject.dataset), names.model(subject), *map(_mean, cells)])
        own = results.column(subject, metric)
        if scored := next((cell for cell in cells if cell.status == OK), None):
            images[subject.dataset] = describe_images(scored.labels, subject.classes)
        elif any(cell.status == OK for cell in own):
            images.setdefault(subject.dataset, "no image")
    headings = ["data set", "model", *(names(entry.label) for entry in manifest.explainers)]
    notes = [f"On {names(dataset)}, the models share {text}." for dataset, text in images.items()]
    note = " ".join(notes) if len(manifest.subjects) > len(images) else ""
    title = f"{names.metric(metric)}, {names(metric.protocol)} protocol"
    return Table(title, headings, rows, note, _about(results, metric))


def unscored_tables(results: Results) -> list[Table]:
    table_of = unscored_table if results.cells else _stopped_models_table
    tables = [table_of(results, status) for status in (NOT_APPLICABLE, FAILED)]
    return [table for table in tables if table.rows]


def unscored_table(results: Results, status: str) -> Table:
    """The cells of one status, grouped by their reason."""
    reasons: dict[str, list[Cell]] = {}
    for cell in results.with_status(status):
        reasons.setdefault(cell.reason, []).append(cell)

    rows = []
    for reason, cells in reasons.items():
        names = [_names_or_count(cells, axis) for axis in ("model", "explainer", "metric")]
        rows.append([str(len(cells)), *names, reason])
    return Table(_UNSCORED[status], ["cells", "models", "explainers", "metrics", "reason"], rows)


def _stopped_models_table(results: Results, status: str) -> Table:
    """For a run with no cells."""
    rows = [
        [subject.title, subject.trouble[1]]
        for subject in results.manifest.subjects
        if subject.trouble and subject.status == status
    ]
    return Table(_UNSCORED[status], ["model", "reason"], rows)


def _names_or_count(cells: list[Cell], axis: str) -> str:
    names = list(dict.fromkeys(cell.names[axis] for cell in cells))
    return ", ".join(names) if len(names) <= 4 else f"{len(names)} of them"


def tally(results: Results) -> str:
    """Of the cells, or of the models if the run has none."""
    counts = Counter(one.status for one in results.cells or results.manifest.subjects)
    words = {OK: "done", NOT_APPLICABLE: "not applicable", FAILED: "failed", PENDING: "to do"}
    parts = (f"{counts[status]:,} {word}" for status, word in words.items() if counts[status])
    return f"{counted(counts.total(), 'cell' if results.cells else 'model')}: {', '.join(parts)}."


def is_unfinished(results: Results) -> bool:
    return any(one.status == PENDING for one in results.cells or results.manifest.subjects)


def plan_table(results: Results) -> str:
    words = {OK: "done", PENDING: "to do", FAILED: "failed", NOT_APPLICABLE: "n/a"}
    rows = [[*cell.names.values(), words[cell.status], cell.reason] for cell in results.cells]
    headings = ["dataset", "model", "explainer", "metric", "protocol", "status", "reason"]
    if not results.cells:
        headings = ["dataset", "model", "status", "reason"]
        rows = [
            [one.dataset, one.model, words[one.status], one.trouble[1] if one.trouble else ""]
            for one in results.manifest.subjects
        ]
    return "\n\n".join([Table("", headings, rows).text(), *results.retrained, tally(results)])


def unscored_lines(results: Results) -> Iterator[str]:
    """For the terminal, a block of lines for each kind of cell that has no score."""
    for table in unscored_tables(results):
        lines = []
        for *what, reason in table.rows:
            which = f"{what[0]} cells of {what[1]}" if results.cells else what[0]
            lines.append(f"{table.title} ({which}): {reason}")
        yield "\n".join(lines)
