"""Everything that a benchmark writes for people."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from capsx import registry
from capsx.api.protocols import PROTOCOLS
from capsx.core import CapsxWarning, Section
from capsx.data.splits.fold_lists import write_fold_list
from capsx.drawing.csv_files import write_csv
from capsx.drawing.latex import latex_text
from capsx.drawing.pages import write_page
from capsx.drawing.paper.folder import write_methods
from capsx.drawing.tables import Table
from capsx.runner.report import glossary, tables
from capsx.runner.report.about import about
from capsx.runner.report.charts import FigureGroup, figure_groups
from capsx.runner.report.conclusions import conclusion_terms, shown_conclusions
from capsx.runner.report.coverage import model_notes
from capsx.runner.report.display_names import DisplayNames
from capsx.runner.report.fold_names import fold_lists
from capsx.runner.report.journal_table import journal_table
from capsx.runner.report.methods import benchmark_methods
from capsx.runner.report.pair_tables import PAIR_COLUMNS, pair_rows, pair_sentences, pairs_table
from capsx.runner.report.router_tables import ROUTER_COLUMNS, router_rows, routers_table
from capsx.runner.results import Results
from capsx.runner.results.aggregation import RESULT_COLUMNS
from capsx.runner.results.cells import Cell, Comparison, estimate_columns
from capsx.runner.results.classifiers import PREDICTION_COLUMNS, score_columns
from capsx.runner.results.manifest import Experiment
from capsx.runtime.atomic_files import write_file
from capsx.runtime.progress import tracked

#: Only so many models get figures, which keeps the page small and quick to build.
MAX_ILLUSTRATED = 24
_VALUE_COLUMNS = (*RESULT_COLUMNS[:5], "index", "label", "value")


def output_names(versus: str | None) -> list[str]:
    names = ["report.html", "conclusions.csv", "routers.csv", "results.csv", "models.csv"]
    names += [
        "predictions.csv",
        "comparisons.csv",
        "class_figures.csv",
        "values.csv",
        "tables.md",
        "tables.tex",
        "table.tex",
    ]
    return [*names, "versus.csv"] if versus else names


def write(
    results: Results,
    out: Path,
    versus: str | None = None,
    extra: Sequence[Section] = (),
    links: Mapping[str, str] | None = None,
) -> None:
    manifest, names = results.manifest, DisplayNames(results)
    compared = results.against(versus) if versus else None
    write_csv(out / "conclusions.csv", (found.row() for found in results.conclusions))
    write_csv(out / "results.csv", results.rows, RESULT_COLUMNS)
    write_csv(out / "models.csv", results.models)
    if results.figure_names:
        write_csv(out / "class_figures.csv", _class_rows(results))
    write_csv(out / "routers.csv", router_rows(results), ROUTER_COLUMNS)
    write_csv(out / "values.csv", _per_image_rows(results), _VALUE_COLUMNS)
    _write_predictions(results, out / "predictions.csv")
    write_csv(out / "comparisons.csv", pair_rows(results.comparisons), PAIR_COLUMNS)
    for name, experiment in fold_lists(results).items():
        write_fold_list(out / name, (fold.checkpoint for fold in experiment.folds))
    if compared:
        write_csv(out / "versus.csv", _comparison_rows(compared))

    scored = [
        experiment for experiment in manifest.subjects if experiment.shards and manifest.metrics
    ]
    # The first seed of every kind of model is illustrated before any second seed.
    illustrated = sorted(scored, key=lambda experiment: experiment.seed or 0)[:MAX_ILLUSTRATED]
    parts: list[dict[str, Any]] = [
        {
            "title": names.experiment(experiment),
            "overviews": list(tables.overview_tables(results, experiment, intervals=True)),
            "leaderboards": [
                tables.leaderboard(results, experiment, m, compared) for m in manifest.metrics
            ],
            "figures": _figures(results, experiment) if experiment in illustrated else [],
        }
        for experiment in tracked(scored, "Drawing each model's results")
    ]
    models, routers = tables.models_table(results), routers_table(results)
    pairs, task_figures = pairs_table(results), tables.task_figures_table(results)
    by_metric = [tables.paper_table(results, metric) for metric in manifest.metrics]
    per_model = [
        table for part in parts for key in ("overviews", "leaderboards") for table in part[key]
    ]
    every = [
        models,
        *(table for table in (task_figures, pairs, routers) if table.rows),
        *by_metric,
        *per_model,
    ]
    write_file(out / "tables.md", "\n".join(table.markdown() for table in every))
    notes = model_notes(results, manifest.subjects)
    paragraphs = [f"{latex_text(note)}\n" for note in notes]
    write_file(out / "tables.tex", "\n".join([*map(_latex_with_note, every), *paragraphs]))
    write_file(out / "table.tex", journal_table(results))
    write_methods(out, benchmark_methods(results))

    write_page(
        out / "report.html",
        Path(__file__).parent / "templates/benchmark.html",
        title="capsx benchmark",
        about=about(results),
        links=links or {},
        conclusions=shown_conclusions(results),
        notes=notes,
        conclusion_terms=conclusion_terms(results),
        table_terms=glossary.metric_lines(results, manifest.metrics)
        | glossary.method_lines(results, manifest.explainers)
        | {"control": glossary.CONTROL, **glossary.TABLE_TERMS},
        tally=tables.tally(results),
        unfinished=tables.is_unfinished(results),
        labelled={experiment.labelled for experiment in manifest.subjects},
        accuracy_notes={one.task.accuracy_note for one in manifest.subjects if one.labelled},
        has_cells=bool(results.cells),
        warnings=[*results.warnings, *results.retrained],
        protocols={names(m.protocol): PROTOCOLS[m.protocol].description for m in manifest.metrics},
        verdict_class=tables.verdict_class,
        legend=tables.LEGEND,
        models=tables.with_one_name_column(models),
        task_figures=tables.with_one_name_column(task_figures),
        routers=tables.with_one_name_column(routers),
        pairs=tables.with_one_name_column(pairs),
        pair_sentences=pair_sentences(results),
        parts=parts,
        versus=versus and names(manifest.explainer_named(versus).label),
        by_metric=list(map(tables.with_one_name_column, by_metric)),
        troubles=[*tables.unscored_tables(results), *tables.unmeasured_tables(results)],
        sections=[*extra, *_hook_sections(results)],
        settings={**manifest.settings, **manifest.environment},
    )


def _write_predictions(results: Results, path: Path) -> None:
    models = list(filter(None, map(results.classified, results.manifest.subjects)))
    scores = dict.fromkeys(name for model in models for name in score_columns(model.subject))
    rows = (row for model in models for row in model.rows())
    unknown = ["unknown"] if any(model.has_unknown_labels for model in models) else []
    write_csv(path, rows, [*PREDICTION_COLUMNS, *scores, "path", *unknown])


def _class_rows(results: Results) -> Iterator[dict[str, Any]]:
    for experiment in results.manifest.subjects:
        figures = results.figures(experiment)
        for each in figures.classes if figures else ():
            row = {"dataset": experiment.dataset, "model": experiment.model, "class": each.name}
            estimates = {
                "auc": each.auc,
                "average_precision": each.average_precision,
                "sensitivity": each.recall,
                "specificity": each.specificity,
            }
            columns: dict[str, Any] = {"images": each.images, "units": each.units}
            for name, found in estimates.items():
                columns |= estimate_columns(found, name, name)
            yield row | columns | {"thresholds": "; ".join(f"{t:.8g}" for t in each.thresholds)}


def _latex_with_note(table: Table) -> str:
    return table.latex() + (f"% {latex_text(table.note)}\n" if table.note else "")


def _figures(results: Results, experiment: Experiment) -> list[FigureGroup]:
    return [group for group in figure_groups(results, experiment) if group.figures]


def _per_image_rows(results: Results) -> Iterator[dict[str, Any]]:
    for cell in results.cells:
        names, classes = cell.names, cell.subject.classes
        for index, label, value in zip(
            cell.indices, cell.labels, cell.values.tolist(), strict=True
        ):
            name = classes[label] if cell.subject.labelled else None
            yield {**names, "index": index, "label": name, "value": value}


def _comparison_rows(compared: dict[Cell, Comparison]) -> Iterator[dict[str, Any]]:
    for cell, found in compared.items():
        difference = estimate_columns(found.difference, "difference", "difference")
        yield {
            **cell.names,
            "versus": found.other.explainer.label,
            **difference,
            "verdict": found.verdict,
        }


def _hook_sections(results: Results) -> Iterator[Section]:
    for section in registry.call_hooks("capsx_report_section", rows=results.rows):
        if isinstance(section, Section):
            yield section
        else:
            message = (
                f"A report hook returned a {type(section).__name__}, not a capsx.core.Section."
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)
