"""The figures and the `maps.npz` of one or more explanations of the same images."""

import io
import math
import os
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from capsx.api.figures import verdicts
from capsx.api.figures.cells import figure_of_cells
from capsx.api.figures.map_columns import are_side_by_side, columns_of, rows_of_image
from capsx.api.figures.originals import picture_of
from capsx.core import CapsxError, CapsxWarning, Explanation, input_noun
from capsx.core.options import Spec, in_range
from capsx.core.source import Source
from capsx.data.folders.file_finding import check_count
from capsx.data.formats.kinds import stem_of
from capsx.data.masks.given import masks_for
from capsx.data.volumes.map_files import map_as_nifti
from capsx.drawing.figures import save_figure
from capsx.drawing.fonts import can_draw, drawn_names
from capsx.drawing.heatmaps import MapColumn, pictures_figure, target_titles
from capsx.drawing.large_images import free_if_large
from capsx.drawing.pictures import Picture, scaled_map
from capsx.drawing.style import Style
from capsx.runtime.atomic_files import write_file
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import progress_bar
from capsx.runtime.text_output import readable

FORMATS = ("png", "pdf", "svg")
#: Signals and volumes take far more room in the overview than images.
OVERVIEW_ROWS, OVERVIEW_ROWS_OF_CELLS = 40, 12
#: The most pixels along one picture, and in all the pictures of a figure.
LONGEST_SIDE, MOST_PIXELS = 4096, 50_000_000


class _Sheet:
    """Figures with a row for each image, and columns for each result."""

    def __init__(self, results: Sequence[Explanation], style: Style, masks: Any) -> None:
        self._results, self._style = results, style
        self.sources = _sources(results[0])
        self._masks: list[Any] = [False if masks is False else None] * len(self.sources)
        if masks is not None and not isinstance(masks, bool):
            self._masks = masks_for(masks, self.sources, results[0].images.ndim - 2)
        self._titles, self.noun = _titles(results), noun_of(results[0])
        self.overview_rows = overview_rows(results[0])

    def figure(self, rows: Sequence[int], with_panels: bool = True) -> Figure:
        titles, inputs = [self._titles[row] for row in rows], self._results[0].images
        maps = columns_of(self._results, rows)
        panels = [column.result.panels if with_panels else {} for column in maps]
        pixels_each = MOST_PIXELS / (len(rows) * (len(maps) + sum(map(len, panels)) + 1))

        @cache
        def whole(place: int) -> Picture:
            return self._picture(rows[place], self.sources[rows[place]], pixels_each)

        def picture_for(place: int, target: int) -> Picture:
            source = self.sources[rows[place]]
            if source.has_mask_of(target):
                return whole(place)
            return self._picture(rows[place], source.of_class(target), pixels_each)

        if inputs.ndim != 4:
            return figure_of_cells(maps, picture_for, titles, self._style, with_panels)
        columns: list[MapColumn] = []
        for column, own_panels in zip(maps, panels, strict=True):
            result, filled = column.result, [row or 0 for row in column.rows]
            beneath = [
                None if row is None else picture_for(place, int(result.targets[row]))
                for place, row in enumerate(column.rows)
            ]
            raw, signed = result.raw[filled], result.explainer.signed
            columns.append(MapColumn(result.method, raw, signed, column.captions(), beneath))
            for title, panel in own_panels.items():
                columns.append(MapColumn(title, panel[filled], pictures=beneath))
        pictures = [whole(place) for place in range(len(rows))]
        return pictures_figure(
            pictures, titles, columns, self._style, verdicts.meaning(self._results)
        )

    def stem(self, row: int) -> str:
        """Of its files. The number keeps apart inputs of the same name."""
        source = self.sources[row]
        name = stem_of(Path(source.file)) if source.file else _name(source) or self.noun
        return f"{row + 1:0{len(str(len(self.sources)))}}-" + re.sub(r"[^\w .-]", "_", name)[:60]

    def stems_of_maps(self, result: Explanation, row: int) -> Iterator[tuple[str, int]]:
        """For each of an image's rows in `result.per_class`, the stem of its files and that row."""
        for own in rows_of_image(result, row):
            ending = ""
            if result.per_class is not result:
                target = int(result.per_class.targets[own])
                ending = f"-{target}-" + re.sub(r"[^\w.-]", "_", result.classes[target])[:40]
            yield self.stem(row) + ending, own

    def _picture(self, row: int, source: Source, most_pixels: float) -> Picture:
        picture = picture_of(self._results[0].images[row], source, self._masks[row])
        if picture.pixels.ndim != 3:
            return picture
        short, long = sorted(picture.pixels.shape[1:])
        return picture.within(min(LONGEST_SIDE, int(math.sqrt(most_pixels * long / short))))


def noun_of(result: Explanation) -> str:
    return input_noun(result.images.ndim - 2)


def window_of(result: Explanation, row: int) -> str:
    """Which signal it is, if it came from a file, since a file holds many; otherwise empty."""
    source = _sources(result)[row]
    is_window = result.images.ndim == 3 and source.file and source.index is not None
    return f"index {source.index}" if is_window else ""


def overview_rows(result: Explanation) -> int:
    return OVERVIEW_ROWS if result.images.ndim == 4 else OVERVIEW_ROWS_OF_CELLS


def plot(result: Explanation, limit: int, masks: Any, **style: Any) -> Figure:
    in_range("limit", limit, 1)
    return _Sheet([result], Style(**style), masks).figure(range(min(limit, len(result.maps))))


def save(
    result: Explanation, out: str | os.PathLike[str], form: str, masks: Any, **style: Any
) -> Path:
    files = [source.file for source in result.sources if source.file]
    folder = explain_folder(out, files)
    write_explanations(folder, {result.method: result}, form, Style(**style), masks)
    return folder.path


def explain_folder(
    out: str | os.PathLike[str], inputs: Sequence[str | os.PathLike[str]]
) -> OutputFolder:
    return OutputFolder(out, "explain", inputs).check(["maps.npz"])


def write_explanations(
    folder: OutputFolder,
    results: dict[str, Explanation],
    form: str,
    style: Style,
    masks: Any = None,
    voters_figure: Callable[[int], Figure] | None = None,
) -> str:
    """`results` are named as in maps.npz, and `voters_figure` takes a row of their `per_class`.

    Returns the overview's file name.
    """
    if form not in FORMATS:
        raise CapsxError(f"format= must be one of {', '.join(FORMATS)}, but got {form!r}.")
    sheet = _Sheet(list(results.values()), style, masks)
    check_count(len(sheet.sources))
    with folder.writing() as staging:
        buffer = io.BytesIO()
        np.savez_compressed(buffer, **_arrays(results))
        write_file(staging / "maps.npz", buffer.getvalue())
        for stem, content in _scan_maps(sheet, list(results.values())):
            write_file(staging / _free_name(folder, stem, "nii.gz"), content)
        for stem, figure in _figures(sheet, next(iter(results.values())), voters_figure):
            name = _free_name(folder, stem, form)
            save_figure(figure, staging / name)
            free_if_large(figure)
    return name


def _scan_maps(sheet: _Sheet, results: Sequence[Explanation]) -> Iterator[tuple[str, bytes]]:
    """Each map of a scan as NIfTI, with the stem of its file."""
    for row, source in enumerate(sheet.sources):
        if source.extent is None or source.file is None:
            continue
        for number, result in enumerate(results, start=1):
            method = re.sub(r"[^\w.-]", "_", Spec.name_in(result.method))[:40]
            ending = method if len(results) == 1 else f"{number}-{method}"
            try:
                for stem, own in sheet.stems_of_maps(result, row):
                    shown = scaled_map(result.per_class.raw[own], result.explainer.signed)
                    yield f"{stem}-{ending}", map_as_nifti(shown, source.file)
            except CapsxError as error:  # the figures and maps.npz are still of use
                message = f"The map of {_name(source)} is not saved as NIfTI. {error}"
                warnings.warn(message, CapsxWarning, stacklevel=1)


def _figures(
    sheet: _Sheet, first: Explanation, voters_figure: Callable[[int], Figure] | None
) -> Iterator[tuple[str, Figure]]:
    """Each figure with the stem of its file. The overview comes last."""
    count = len(sheet.sources)
    with progress_bar("Drawing", count) as update:
        for row in range(count):
            yield sheet.stem(row), sheet.figure([row])
            if voters_figure:
                for stem, own in sheet.stems_of_maps(first, row):
                    yield f"{stem}-voters", voters_figure(own)
            update(row + 1)
    yield "overview", sheet.figure(range(min(count, sheet.overview_rows)), with_panels=False)


def _arrays(results: dict[str, Explanation]) -> dict[str, Any]:
    arrays = _arrays_of_rows(results)
    first = next(iter(results.values()))
    # These are there whenever an image could have several classes, and not only if one has.
    if first.thresholds is not None:
        per_class = _arrays_of_rows({name: result.per_class for name, result in results.items()})
        per_class["image_indices"] = first.per_class.image_indices.numpy()
        arrays |= {f"per_class/{key}": values for key, values in per_class.items()}
        if first.none_predicted is not None:
            arrays["none_predicted"] = first.none_predicted.cpu().numpy()
    return arrays


def _arrays_of_rows(results: dict[str, Explanation]) -> dict[str, Any]:
    first = next(iter(results.values()))
    sources = _sources(first)
    facts = {
        "files": np.array([source.file or "" for source in sources], dtype=str),
        "targets": first.targets.cpu().numpy(),
        "scores": first.scores.cpu().numpy(),
        "classes": np.array(list(first.classes), dtype=str),
    }
    if all(source.index is not None for source in sources):
        facts["indices"] = np.array([source.index for source in sources])
        facts["labels"] = np.array([source.label for source in sources], dtype=str)
    if first.seen is not None:
        facts["seen"] = first.seen.cpu().numpy()
    if first.thresholds is not None:
        facts["thresholds"] = first.thresholds.cpu().numpy()
    if first.scored_by:
        facts["scored_by"] = np.array(first.scored_by, dtype=str)
    if first.sample_rate:
        facts["sample_rate"] = np.array(first.sample_rate)
    if first.unfinished:
        facts["training"] = np.array("unfinished")
    for method, result in results.items():
        if not result.targets.equal(first.targets):
            facts[f"targets/{method}"] = result.targets.cpu().numpy()
        if not result.scores.allclose(first.scores, atol=1e-6):
            facts[f"scores/{method}"] = result.scores.cpu().numpy()
        if result.p_values is not None and result.passed is not None:
            facts[f"p_values/{method}"] = result.p_values.cpu().numpy()
            facts[f"passed/{method}"] = result.passed.cpu().numpy()
        if result.images.ndim != 4:
            facts |= {f"{name}/{method}": values for name, values in _terms(result).items()}
        if result.stand_ins:
            used = [result.stand_ins.get(row, result.method) for row in range(len(result.maps))]
            facts[f"methods/{method}"] = np.array(used, dtype=str)
    arrays = {method: result.maps.cpu().numpy() for method, result in results.items()}
    return arrays | {f"images/{key}" if key in arrays else key: facts[key] for key in facts}


def _terms(result: Explanation) -> dict[str, np.ndarray]:
    """What it takes to plot a signal's terms again, and the biases' share."""
    found = {
        "raw": result.raw if result.images.ndim == 3 else None,
        "times": result.times,
        "frequencies": result.frequencies,
        "bias_share": result.extras.get("bias_share"),
    }
    return {name: values.cpu().numpy() for name, values in found.items() if values is not None}


def _sources(result: Explanation) -> Sequence[Source]:
    return result.sources or [Source()] * len(result.maps)


def _name(source: Source) -> str:
    if source.file:
        return readable(Path(source.file).name)
    return "" if source.index is None else f"index {source.index}"


def _titles(results: Sequence[Explanation]) -> list[str]:
    result = results[0]
    targets = target_titles(result.classes, result.targets, result.scores)
    drawn = dict(zip(result.classes, drawn_names(result.classes), strict=True))
    titles = []
    for row, (source, target) in enumerate(zip(_sources(result), targets, strict=True)):
        name = _name(source) if can_draw(_name(source)) else f"{noun_of(result)} {row + 1}"
        label = "" if source.label is None else f"true {_drawn_label(source.label, drawn)}"
        none = result.none_predicted is not None and result.none_predicted[row]
        seen = "seen in training" if result.seen is not None and result.seen[row] else ""
        unfinished = "unfinished model" if result.unfinished else ""
        used = [each.stand_ins[row] for each in results if row in each.stand_ins]
        if are_side_by_side(results):  # then each map's caption has these
            target, used = "", []
        stand_ins = [f"map by {Spec.name_in(method)}" for method in used]
        scored_by = result.scored_by[row] if result.scored_by else ""
        lines = [
            name,
            window_of(result, row),
            label,
            "no class predicted" if none else "",
            target,
            scored_by,
            *stand_ins,
            seen,
            unfinished,
        ]
        titles.append("\n".join(filter(None, lines)))
    return titles


def _drawn_label(label: str, drawn: dict[str, str]) -> str:
    """Each of several classes gets a line."""
    names = [label] if label in drawn else label.split(" + ")
    return "\n+ ".join(drawn.get(name, name) for name in names)


def _free_name(folder: OutputFolder, stem: str, form: str) -> str:
    """A name for a figure that neither an image nor any other file of the user's has."""
    while not folder.is_free(f"{stem}.{form}"):
        stem += "-explained"
    return f"{stem}.{form}"
