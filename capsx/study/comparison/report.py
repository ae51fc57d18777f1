"""A comparison's tables, figure, page and files."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from matplotlib.figure import Figure

from capsx.data.views import View
from capsx.drawing.csv_files import write_csv
from capsx.drawing.figures import new_figure, styled, wrapped
from capsx.drawing.pages import embedded, write_page
from capsx.drawing.tables import Table
from capsx.drawing.words import counted
from capsx.runtime.atomic_files import write_file
from capsx.stats.difference_words import is_in_points, named_differences, p_text, signed
from capsx.stats.differences import Difference
from capsx.stats.scored_images import ScoredImages
from capsx.study.comparison.result import Comparison
from capsx.study.comparison.sides import SharedImages, Sides
from capsx.study.inspection.result import as_json
from capsx.study.provenance import provenance

FORMAT_VERSION = 1
FILES = PAGE, NUMBERS, PREDICTIONS = "report.html", "compare.json", "predictions.csv"


def _cells(found: Difference, figure: str) -> list[str]:
    """Each model's own figure, the difference, its interval and its p-value."""
    form = ".1%" if is_in_points(figure) else ".3f"
    interval = p_value = "–"
    if found.low is not None and found.high is not None and found.p_value is not None:
        interval = f"{signed(found.low, figure)} to {signed(found.high, figure)}"
        p_value = p_text(found.p_value)
    own = (f"{side.value:{form}}" for side in (found.first, found.second))
    return [*own, signed(found.difference, figure), interval, p_value]


def differences_table(found: Comparison) -> Table:
    rows = [[name, *_cells(each, name)] for name, each in named_differences(found).items()]
    headings = ["Measure", found.first_name, found.second_name, "Difference", "95% interval", "p"]
    note = (
        f"Each difference is {found.first_name} minus {found.second_name}, in percentage points for "
        f"the percentages. {counted(found.images, 'image')} count as "
        f"{counted(found.units, 'independent unit')}. Only {found.first_name} is right on "
        f"{found.only_first_right:,}, and only {found.second_name} on {found.only_second_right:,}."
    )
    return Table("Differences", headings, rows, " ".join(filter(None, [note, found.definition])))


def class_tables(found: Comparison) -> list[Table]:
    """One for each figure, with the AUC's first; none unless each class is tested."""
    if not found.by_class:
        return []
    models = [found.first_name, found.second_name]
    headings = ["Class", "Images", *models, "Difference", "Interval", "Corrected p"]
    tables = []
    for figure in ("AUC", "average precision", "sensitivity", "specificity"):
        key = figure.lower().replace(" ", "_")
        rows = [
            [each.name, f"{each.images:,}", *_cells(getattr(each, key), figure)]
            for each in found.by_class
        ]
        note = (
            f"The {figure} of each class. The intervals hold together at 95%, and the p-values are "
            f"multiplied by the number of classes, {len(rows):,} (Bonferroni)."
        )
        tables.append(Table(f"{figure[0].upper()}{figure[1:]} by class", headings, rows, note))
    return tables


def _recalls_table(found: Comparison) -> Table:
    rows = [
        [
            each.name,
            f"{each.images:,}",
            f"{each.units:,}",
            each.first.describe(),
            each.second.describe(),
        ]
        for each in found.classes
    ]
    headings = ["Class", "Images", "Units", found.first_name, found.second_name]
    note = "The share of each class's images that a model has right, with its 95% interval."
    return Table("Recall by class", headings, rows, note)


@styled
def _differences_figure(found: Comparison) -> Figure:
    named = named_differences(found)
    figure = new_figure(5.5, max(2.0, 1.1 + 0.3 * len(named)))
    axes = figure.subplots()
    axes.axvline(0, color="#57606a", linewidth=0.8)
    for row, each in enumerate(named.values()):
        if each.low is not None and each.high is not None:
            axes.plot([100 * each.low, 100 * each.high], [row, row], color="C0")
        axes.plot(100 * each.difference, row, "o", color="C0")
    axes.set_yticks(
        range(len(named)), [name if is_in_points(name) else f"{name} × 100" for name in named]
    )
    axes.set_ylim(len(named) - 0.5, -0.5)
    label = f"{found.first_name} minus {found.second_name}, in points, with 95% intervals"
    axes.set_xlabel(wrapped(label, 45 if found.figures else 65))
    return figure


def _about(sides: Sides, shared: SharedImages) -> dict[str, str]:
    about, scored = {}, View(sides.first.data, torch.from_numpy(shared.indices))
    for label, side in (("First", sides.first), ("Second", sides.second)):
        # A side's checkpoints come first in its provenance, and the rest is the same for both.
        (_, checkpoints), *rest = provenance(side.models.models, scored).items()
        scoring = f" ({side.models.scoring})" if side.models.scoring else ""
        about[label] = checkpoints + scoring
    return about | dict(rest)


def _prediction_rows(
    sides: Sides, shared: SharedImages, scored: Sequence[ScoredImages]
) -> Iterator[dict[str, Any]]:
    data = sides.first.data
    first, second = (
        [each.task.label_name(row, each.classes) for row in torch.from_numpy(each.predicted)]
        for each in scored
    )
    for row, index in enumerate(shared.indices.tolist()):
        yield {
            "index": int(sides.given_indices[index]),
            "unit": int(shared.group_ids[row]),
            "label": data.label_name(index),
            "first": first[row],
            "second": second[row],
            "path": data.path(index),
        }


def write_comparison(
    found: Comparison, sides: Sides, shared: SharedImages, scored: Sequence[ScoredImages], out: Path
) -> None:
    about = _about(sides, shared)
    numbers = {"format_version": FORMAT_VERSION, "about": about, **as_json(found)}
    write_file(out / NUMBERS, json.dumps(numbers, indent=1, allow_nan=False))
    write_csv(out / PREDICTIONS, _prediction_rows(sides, shared, scored))
    write_page(
        out / PAGE,
        Path(__file__).parent / "templates/comparison.html",
        title=f"{found.first_name} and {found.second_name} on {found.dataset}: capsx compare",
        about=about,
        warnings=found.warnings,
        found=found,
        differences=differences_table(found),
        by_class=class_tables(found) or [_recalls_table(found)],
        figure=embedded(_differences_figure(found)),
        has_folds=sides.first.models.are_folds or sides.second.models.are_folds,
        top_k=sides.first.data.top_k,
    )
