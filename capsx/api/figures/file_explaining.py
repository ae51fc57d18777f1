"""From image files, or images of a data set, to figures and `maps.npz`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from capsx import api, registry
from capsx.api.class_rows import sources_by_class
from capsx.api.figures import verdicts
from capsx.api.figures.cells import bias_words
from capsx.api.figures.explanation_files import (
    explain_folder,
    noun_of,
    overview_rows,
    window_of,
    write_explanations,
)
from capsx.api.figures.map_columns import rows_of_image
from capsx.api.held_out import models_and_inputs
from capsx.api.marking import CANNOT_TELL, UNFINISHED
from capsx.core import Architecture, Dataset, Explanation
from capsx.core.options import Spec
from capsx.core.source import Source
from capsx.data.folders.file_finding import FileFinder, FoundFile, check_count
from capsx.data.pixel_range import PixelRange
from capsx.data.polarity import check_invertible, warn_of_polarity
from capsx.drawing.style import Style


def explain_files(
    model: Architecture,
    files: Sequence[Path | FoundFile] | Dataset,
    methods: Sequence[str],
    out: Path,
    target: str | None = None,
    invert: bool = False,
    form: str = "png",
    seed: int = 0,
    voters: bool = False,
    style: Style | None = None,
    pixel_range: PixelRange | None = None,
    check: bool = True,
) -> list[str]:
    """Returns a line about each map. Nothing is written until every map is made."""
    methods = list(dict.fromkeys(methods))
    for method in methods:
        registry.create("explainer", Spec.parse(method))
    check_invertible(model, invert)
    models, inputs = models_and_inputs(model, files, pixel_range, FileFinder(out), invert=invert)
    check_count(len(inputs))
    images, sources = inputs.read_all(), sources_by_class(inputs, models.models[0])
    folder = explain_folder(out, [source.file for source in sources if source.file])
    if invert:
        images, sources = 1 - images, [replace(source, inverted=True) for source in sources]
    names = [source.file or f"index {source.index}" for source in sources]
    warn_of_polarity(model, images, [Path(name).name for name in names], invert)
    results = {
        method: _with_sources(
            api.explain(models, images, method, target, check=check, seed=seed), sources
        )
        for method in methods
    }
    votes = api.voters(models, images, target) if voters else None

    voters_figure = votes.per_class.plot if votes else None
    overview = write_explanations(folder, results, form, style or Style(), None, voters_figure)
    made = list(results.values())
    places = [
        ", ".join(filter(None, [name, window_of(made[0], row)])) for row, name in enumerate(names)
    ]
    per_class = [result.per_class for result in made]
    lines = [
        f"{place}: {_finding(per_class, row)}"
        for image, place in enumerate(places)
        for row in rows_of_image(made[0], image)
    ]
    lines += [_how_made(result.method, result.details) for result in per_class if result.details]
    if votes:
        lines.append(_how_made("voters", votes.details))
    if check:
        lines += [*map(verdicts.tally, per_class), verdicts.meaning(made)]
    if models.sentence:
        lines.append(models.sentence)
    if made[0].seen is None:
        lines.append(CANNOT_TELL)
    if made[0].unfinished:
        lines.append(UNFINISHED)
    noun, most = noun_of(made[0]), overview_rows(made[0])
    part = f" (the first {most} {noun}s)" if len(names) > most else ""
    return [*lines, f"Wrote a figure for each {noun}, {overview}{part} and maps.npz in {out}"]


def _with_sources(result: Explanation, sources: Sequence[Source]) -> Explanation:
    own = [sources[image] for image in result.image_indices.tolist()]
    per_class = None if result.per_class is result else _with_sources(result.per_class, sources)
    return replace(result, sources=own, _per_class=per_class)


def _how_made(method: str, details: dict[str, str | bool | float]) -> str:
    facts = [
        f"{'' if value else 'not '}{name}" if isinstance(value, bool) else f"{name}: {value}"
        for name, value in details.items()
    ]
    return f"{method} ({'; '.join(facts)})"


def _finding(results: Sequence[Explanation], row: int) -> str:
    first = results[0]
    finding = f"class {first.classes[int(first.targets[row])]}, score {first.scores[row]:.2f}"
    if first.thresholds is not None:
        finding += f", threshold {first.thresholds[row]:.2f}"
    if first.none_predicted is not None and first.none_predicted[row]:
        finding = f"no class is predicted; the map is of {finding}"
    if (label := first.sources[row].label) is not None:
        finding += f", true class {label}"
    if first.scored_by:
        finding += f", {first.scored_by[row]}"
    if first.seen is not None and first.seen[row]:
        finding += ", seen in training"
    if first.passed is not None:
        checks = [f"{result.method} {verdicts.verdict(result, row)}" for result in results]
        finding = "; ".join([finding, *checks])
    if share := bias_words(first, row):
        finding += f"; {share}" if len(results) == 1 else f"; for {first.method}, {share}"
    constant = [result.method for result in results if result.degenerate[row]]
    return f"{finding}; constant map from {', '.join(constant)}" if constant else finding
