"""A benchmark's tables."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

from capsx.drawing.tables import Table
from capsx.drawing.words import counted, listed
from capsx.runner.report.coverage import (
    describe_images,
    experiment_note,
    model_notes,
    why_fewer_are_shared,
)
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.report.glossary import INTERVALS, TREE_SCORE, metric_lines
from capsx.runner.results import Results
from capsx.runner.results.aggregation import MODEL_TABLE_HEADINGS
from capsx.runner.results.cells import BETTER, FAILS, SAME, WORSE, Cell, Comparison, estimate_text
from capsx.runner.results.manifest import FAILED, NOT_APPLICABLE, OK, PENDING, Entry, Experiment
from capsx.stats.intervals import Estimate
from capsx.stats.means import across_all_seeds
from capsx.stats.task_figures import FIGURES

MARKS = {BETTER: "+", SAME: "=", WORSE: "-"}
LEGEND = (
    "Against the best fixed guess, by a paired 95% interval: (+) better, (=) no different, (-) worse. "
    "Unlike the conclusion, these marks are not corrected for the number of comparisons."
)
_UNSCORED = {FAILED: "Failed", NOT_APPLICABLE: "Not applicable"}
_VERDICTS = {
    BETTER: "better than the fixed guesses",
    SAME: "no different",
    WORSE: "worse than the fixed guesses",
}


def with_one_name_column(table: Table) -> Table:
    """For a table that begins with the data set and the model. A page keeps one column in sight."""
    rows = [[f"{model} on {dataset}", *rest] for dataset, model, *rest in table.rows]
    return replace(table, headings=table.headings[1:], rows=rows)


def verdict_class(text: str) -> str:
    """The CSS class of a cell that holds a verdict."""
    if " and worse in " in text:
        return ""
    if text.endswith(("(+)", "(passes)")) or text.startswith((BETTER, "recommended")):
        return "better"
    return "worse" if text.endswith(("(-)", "(fails)")) or text.startswith((WORSE, FAILS)) else ""


def number(value: float) -> str:
    """Three significant digits, with at most three decimals."""
    size = abs(float(f"{value:.3g}"))  # 0.9999 is written like 1
    decimals = 2 - math.floor(math.log10(size)) if size else 0
    return f"{value:.{min(3, max(0, decimals))}f}"


def with_interval(found: Estimate | None, scale: float = 1) -> str:
    return estimate_text(found, lambda value: number(value * scale))


def _mean(cell: Cell) -> str:
    return number(cell.estimate.value) if cell.estimate else cell.status


def overview_tables(
    results: Results, experiment: Experiment, intervals: bool = False
) -> Iterator[Table]:
    """Explainers × metrics, one table for each protocol."""
    manifest, names = results.manifest, DisplayNames(results)
    for protocol in dict.fromkeys(metric.protocol for metric in manifest.metrics):
        metrics = _in_reading_order([m for m in manifest.metrics if m.protocol == protocol])
        columns = [results.column(experiment, metric) for metric in metrics]
        rows = []
        for cells in zip(*columns, strict=True):
            values = [_marked_value(results, cell, intervals) for cell in cells]
            name = names.explainer(cells[0].explainer, experiment)
            rows.append([name, *values, _degenerate_count(cells)])
        headings = ["explainer", *map(names.metric, metrics), "degenerate"]
        title = f"{names.experiment(experiment)}, {names(protocol)} protocol"
        yield Table(title, headings, rows, experiment_note(results, experiment, metrics))


def _in_reading_order(metrics: list[Entry]) -> list[Entry]:
    """Those that decide the conclusion; then one to be read beside another, and that other."""
    ordered = [metric for metric in metrics if metric.decides]
    if ordered:
        ordered += [metric for metric in metrics if metric.sanity_limit is not None]
    if leader := next((metric for metric in metrics if metric.read_beside), None):
        ordered += [leader, *(metric for metric in metrics if metric.label == leader.read_beside)]
    return list({metric.key: metric for metric in [*ordered, *metrics]}.values())


def _marked_value(results: Results, cell: Cell, intervals: bool) -> str:
    value = with_interval(cell.estimate) if intervals and cell.estimate else _mean(cell)
    if cell.estimate and cell.metric.sanity_limit is not None and not cell.explainer.control:
        return f"{value} ({'fails' if cell.fails_check else 'passes'})"
    comparison = results.against_controls.get(cell)
    return f"{value} ({MARKS[comparison.verdict]})" if comparison else value


def _degenerate_count(cells: Sequence[Cell]) -> str:
    """An explainer's cells share their maps, so any scored one can tell."""
    for cell in cells:
        if cell.status == OK:
            return f"{cell.degenerate} of {len(cell.values)}"
    return ""


def leaderboard(
    results: Results, experiment: Experiment, metric: Entry, versus: dict[Cell, Comparison] | None
) -> Table:
    """One metric, best first, beside the best fixed guess and perhaps one more explainer."""
    cells, names = results.ranked(experiment, metric), DisplayNames(results)
    headings = ["explainer", "mean [95% interval]"]
    rows = {
        cell: [
            names.explainer(cell.explainer, experiment),
            with_interval(cell.estimate) or cell.status,
        ]
        for cell in cells
    }
    beside = results.read_beside(experiment, metric)
    if beside:
        headings.append(names(beside[0].metric.label))
        for cell, neighbour in zip(results.column(experiment, metric), beside, strict=True):
            rows[cell].append(_mean(neighbour))
    for comparisons, wording in ((results.against_controls, _VERDICTS), (versus or {}, {})):
        compared = [comparisons[cell] for cell in cells if cell in comparisons]
        if compared:
            headings += [f"minus {names(compared[0].other.explainer.label)}", "verdict"]
            for cell in cells:
                rows[cell] += _difference_and_verdict(comparisons.get(cell), wording)
    title = (
        f"{names.metric(metric)}, {names(metric.protocol)} protocol: {names.experiment(experiment)}"
    )
    return Table(title, headings, list(rows.values()), about=_about(results, metric))


def _about(results: Results, metric: Entry) -> str:
    return "".join(metric_lines(results, [metric]).values())


def _difference_and_verdict(comparison: Comparison | None, wording: dict[str, str]) -> list[str]:
    if comparison is None:
        return ["", ""]
    verdict = wording.get(comparison.verdict, comparison.verdict)
    return [with_interval(comparison.difference), verdict]


def shares(results: Results, seeds: Sequence[Experiment]) -> dict[str, Estimate | None]:
    """Accuracy and what must stand beside it. None where an old run folder lacks one.

    The intervals are over the seeds, or for one seed over its independent units.
    """
    if len(seeds) == 1 and (figures := results.figures(seeds[0])):
        balanced: Estimate | None = figures.balanced_accuracy
        accuracy: Estimate | None = figures.accuracy
    else:
        balanced = across_all_seeds([experiment.balanced_accuracy for experiment in seeds])
        accuracy = across_all_seeds([experiment.accuracy for experiment in seeds])
    majority = across_all_seeds([seeds[0].majority_share])
    return {"balanced accuracy": balanced, "accuracy": accuracy, "majority": majority}


def auc_of(results: Results, seeds: Sequence[Experiment]) -> Estimate | None:
    """With an interval as in `shares`."""
    aucs = [found.auc if found else None for found in map(results.figures, seeds)]
    if len(aucs) == 1:
        return aucs[0]
    return across_all_seeds([auc.value if auc else None for auc in aucs])


def task_figures_of(results: Results, seeds: Sequence[Experiment]) -> dict[str, str]:
    """The run's `figure_names` as text, by their words. The intervals are as in `shares`."""
    by_seed = [found.figures if found else {} for found in map(results.figures, seeds)]
    texts = {}
    for name in results.figure_names:
        estimates = [figures.get(name) for figures in by_seed]
        found = estimates[0]
        if len(seeds) > 1:
            found = across_all_seeds([each.value if each else None for each in estimates])
        texts[FIGURES[name].words] = estimate_text(found, f"{{:{FIGURES[name].form}}}".format)
    return texts


def task_figures_table(results: Results) -> Table:
    """It has no rows unless a task of the run has figures of its own."""
    names, rows = DisplayNames(results), []
    for group, _, _ in results.across_seeds():
        if any(texts := task_figures_of(results, group).values()):
            rows.append([names(group[0].dataset), names.network(group[0]), *texts])
    headings = ["data set", "model", *(FIGURES[name].words for name in results.figure_names)]
    note = "class_figures.csv has the figures of each class." if rows else ""
    return Table("Figures of the task", headings, rows, note)


def models_table(results: Results) -> Table:
    names, rows = DisplayNames(results), []
    tree_scores = {id(found.subjects[0]): found.tree_score for found in results.routers}
    for group, _, seconds in results.across_seeds():
        first = group[0]
        name = names.architecture(first)
        percentages = [with_interval(found, 100) for found in shares(results, group).values()]
        auc = estimate_text(auc_of(results, group), "{:.3f}".format)
        sizes = [f"{first.images:,}", f"{first.parameters:,}", with_interval(seconds)]
        kind = [names(first.dataset), name, names(first.router), str(len(group))]
        tree_score = with_interval(tree_scores.get(id(first)))
        by_seed = [results.analyses.values(experiment) for experiment in group]
        analysed = [
            _significant(across_all_seeds([values[heading] for values in by_seed]))
            for heading in results.analyses.columns
        ]
        rows.append([*kind, *percentages, auc, tree_score, *sizes, *analysed])
    headings = [*MODEL_TABLE_HEADINGS, *results.analyses.columns]
    return Table("Models", headings, rows, _models_note(results))


def _significant(found: Estimate | None) -> str:
    """An analysis's numbers have any scale, so a tiny one must not be written as zero."""
    return estimate_text(found, "{:.4g}".format)


def _unit_counts(results: Results) -> list[str]:
    names = DisplayNames(results)
    sentences = (
        f"The {one.images:,} images of {names(one.dataset)} are {counted(units, 'independent unit')}."
        for one in results.manifest.subjects
        if (units := results.units_of(one))
    )
    return list(dict.fromkeys(sentences))


def _models_note(results: Results) -> str:
    classified = [
        experiment for experiment in results.manifest.subjects if experiment.accuracy is not None
    ]
    sentences = [*model_notes(results, results.manifest.subjects), *_unit_counts(results)]
    if folds := max((len(experiment.folds) for experiment in classified), default=0):
        sentences.append(
            f"Cross-validated over {folds} folds: each image is classified and explained by the "
            "model that did not train on it, and the folds are pooled."
        )
    if any(experiment.balanced_accuracy is None for experiment in classified):
        sentences.append(
            "This run folder does not hold the balanced accuracy. Run the benchmark again to add it."
        )
    if any(map(results.figures, classified)):
        sentences.append(INTERVALS)
    if any(one.status == OK and not results.classified(one) for one in classified):
        sentences.append(
            "This run folder lacks the scores behind the AUC, the predictions and the comparisons. "
            "Run the benchmark again to add them."
        )
    if any(found.tree_score for found in results.routers):
        sentences.append(TREE_SCORE)
    if results.lacks_tree_scores:
        sentences.append(
            "This run folder lacks some tree scores. Run the benchmark again to add them."
        )
    if columns := results.analyses.columns:
        analyses = listed(dict.fromkeys(label for label, _ in columns.values()))
        sentences.append(f"Measured by {analyses}, and averaged over seeds: {listed(columns)}.")
        if folds:
            sentences.append(
                "Each fold's model is measured on its own images. The table has the mean of the "
                "folds' values, not one measurement of all the images, and models.csv has each."
            )
    return " ".join(sentences)


def paper_table(results: Results, metric: Entry) -> Table:
    """The Caps-CAM paper's layout: a row for each data set and model, a column for each method."""
    manifest, names, shared = results.manifest, DisplayNames(results), results.shared_images()
    rows, images = [], {}
    for experiment in manifest.subjects:
        cells = shared.column(experiment, metric)
        rows.append([names(experiment.dataset), names.model(experiment), *map(_mean, cells)])
        own = results.column(experiment, metric)
        if scored := next((cell for cell in cells if cell.status == OK), None):
            images[experiment.dataset] = describe_images(scored)
        elif any(cell.status == OK for cell in own):
            images.setdefault(experiment.dataset, "no image")
    methods = [names.method(entry, *manifest.subjects) for entry in manifest.explainers]
    headings = ["data set", "model", *methods]
    notes = [f"On {names(dataset)}, the models share {text}." for dataset, text in images.items()]
    notes.append(why_fewer_are_shared(results, manifest.subjects))
    note = " ".join(notes).strip() if len(manifest.subjects) > len(images) else ""
    title = f"{names.metric(metric)}, {names(metric.protocol)} protocol"
    return Table(title, headings, rows, note, _about(results, metric))


def unscored_tables(results: Results) -> list[Table]:
    table_of = _unscored_cells_table if results.cells else _stopped_models_table
    tables = [table_of(results, status) for status in (NOT_APPLICABLE, FAILED)]
    return [table for table in tables if table.rows]


def unmeasured_tables(results: Results) -> Iterator[Table]:
    """The analyses that gave a model no columns."""
    for status, title in _UNSCORED.items():
        found = [one for one in results.analyses.measurements if one.status == status]
        if found:
            rows = [[one.title, one.reason] for one in found]
            yield Table(title, ["analysis", "reason"], rows)


def _pending_analyses(results: Results) -> list[str]:
    return [one.title for one in results.analyses.measurements if one.status == PENDING]


def _unscored_cells_table(results: Results, status: str) -> Table:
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
        [experiment.title, experiment.trouble[1]]
        for experiment in results.manifest.subjects
        if experiment.trouble and experiment.status == status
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
    statuses = {one.status for one in results.cells or results.manifest.subjects}
    return PENDING in statuses or bool(_pending_analyses(results))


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
    analyses = "\n".join(f"To do: the {title}." for title in _pending_analyses(results))
    blocks = [Table("", headings, rows).text(), analyses, *results.retrained, tally(results)]
    return "\n\n".join(filter(None, blocks))


def unscored_lines(results: Results) -> Iterator[str]:
    """For the terminal, a block of lines for each kind of cell that has no score."""
    for table in unscored_tables(results):
        lines = []
        for *what, reason in table.rows:
            which = f"{what[0]} cells of {what[1]}" if results.cells else what[0]
            lines.append(f"{table.title} ({which}): {reason}")
        yield "\n".join(lines)
    for table in unmeasured_tables(results):
        yield "\n".join(f"{table.title} ({title}): {reason}" for title, reason in table.rows)
