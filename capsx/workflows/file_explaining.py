"""From image files to figures and `maps.npz`."""

import io
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure

from capsx import api, registry
from capsx.api.voting import Voters
from capsx.core import Architecture, CapsxError, Explanation
from capsx.core.options import Spec
from capsx.data.images import read_all_prepared
from capsx.data.mask_pairing import images_without_masks
from capsx.data.polarity import warn_of_polarity
from capsx.report.drawing import save_figure
from capsx.report.fonts import can_draw
from capsx.report.heatmaps import Column, method_columns, rows_figure, target_titles
from capsx.runtime.atomic_files import write_file
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import progress_bar
from capsx.runtime.text_output import readable

MAX_IMAGES = 10_000
OVERVIEW_ROWS = 40


def explain_files(
    model: Architecture,
    files: Sequence[Path],
    methods: Sequence[str],
    out: Path,
    target: str | None = None,
    invert: bool = False,
    form: str = "png",
    seed: int = 0,
    voters: bool = False,
) -> list[str]:
    """Returns a line about each image. Nothing is written until every map is made."""
    folder = OutputFolder(out, "explain", files).check(["maps.npz"])
    methods = list(dict.fromkeys(methods))
    for method in methods:
        registry.create("explainer", Spec.parse(method))
    images = torch.stack(read_all_prepared(files, model.preprocessing))
    images = 1 - images if invert else images
    warn_of_polarity(model, images, [file.name for file in files], invert)
    results = [api.explain(model, images, method, target, seed=seed) for method in methods]
    votes = api.voters(model, images, target) if voters else None

    with folder.writing() as staging:
        _write_maps(staging / "maps.npz", dict(zip(methods, results, strict=True)))
        for stem, figure in _figures(files, results, votes):
            name = _free_name(folder, stem, form)
            save_figure(figure, staging / name)
    lines = [f"{file}: {_finding(results, row)}" for row, file in enumerate(files)]
    lines += [_how_made(result.method, result.details) for result in results if result.details]
    if votes:
        lines.append(_how_made("voters", votes.details))
    part = f" (the first {OVERVIEW_ROWS} images)" if len(files) > OVERVIEW_ROWS else ""
    return [*lines, f"Wrote a figure for each image, {name}{part} and maps.npz in {out}"]


def _figures(
    files: Sequence[Path], results: Sequence[Explanation], votes: Voters | None
) -> Iterator[tuple[str, Figure]]:
    """Each figure with the stem of its file. The overview comes last."""
    first = results[0]
    targets = target_titles(first.classes, first.targets, first.scores)
    names = [readable(file.name) for file in files]
    titles = [
        f"{name if can_draw(name) else f'image {row + 1}'}\n{targets[row]}"
        for row, name in enumerate(names)
    ]
    columns = _columns(results, with_panels=True)
    digits = len(str(len(files)))
    with progress_bar("Drawing", len(files)) as update:
        for row, file in enumerate(files):
            # The number keeps apart files of the same name.
            stem = f"{row + 1:0{digits}}-" + re.sub(r"[^\w .-]", "_", file.stem)[:60]
            yield stem, rows_figure(first.images, titles, columns, [row])
            if votes:
                yield f"{stem}-voters", votes.plot(row)
            update(row + 1)
    shown = range(min(len(files), OVERVIEW_ROWS))
    yield "overview", rows_figure(first.images, titles, _columns(results, with_panels=False), shown)


def _write_maps(path: Path, results: dict[str, Explanation]) -> None:
    maps: dict[str, Any] = {method: result.maps.numpy() for method, result in results.items()}
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **maps)
    write_file(path, buffer.getvalue())


def _columns(results: Sequence[Explanation], with_panels: bool) -> list[Column]:
    columns = []
    for result in results:
        panels = result.panels if with_panels else {}
        columns += method_columns(result.method, result.raw, result.explainer.signed, panels)
    return columns


def _how_made(method: str, details: dict[str, str | bool | float]) -> str:
    facts = [
        f"{'' if value else 'not '}{name}" if isinstance(value, bool) else f"{name}: {value}"
        for name, value in details.items()
    ]
    return f"{method} ({'; '.join(facts)})"


def _finding(results: Sequence[Explanation], row: int) -> str:
    first = results[0]
    finding = f"class {first.classes[int(first.targets[row])]}, score {first.scores[row]:.2f}"
    constant = [result.method for result in results if result.degenerate[row]]
    return f"{finding}; constant map from {', '.join(constant)}" if constant else finding


def image_files(paths: Sequence[Path], out: Path) -> list[Path]:
    """The files, with each folder replaced by its images, leaving out earlier figures."""
    files = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        if path.resolve() == out.resolve():
            raise CapsxError(
                f"out= is the folder of images itself. Write to another, as {out / 'maps'}."
            )
        found, masks = images_without_masks(path)
        if masks:
            logging.getLogger("capsx").info(f"{path}: passed over masks ({masks:,}).")
        if out.resolve().is_relative_to(path.resolve()):
            found = [file for file in found if not file.resolve().is_relative_to(out.resolve())]
        if not found:
            raise CapsxError(f"There are no images in {path}.")
        files += found
    if len(files) > MAX_IMAGES:
        raise CapsxError(f"That is {len(files):,} images; the limit is {MAX_IMAGES:,} at a time.")
    return files


def _free_name(folder: OutputFolder, stem: str, form: str) -> str:
    """A name for a figure that neither an image nor any other file of the user's has."""
    while not folder.is_free(f"{stem}.{form}"):
        stem += "-explained"
    return f"{stem}.{form}"
