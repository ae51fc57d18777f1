"""From image files to figures and `maps.npz`."""

import io
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from capsx import api, registry
from capsx.core import Architecture, CapsxError
from capsx.core.options import Spec
from capsx.data.images import images_under, read_image
from capsx.data.polarity import warn_of_polarity
from capsx.report.drawing import save_figure
from capsx.report.heatmaps import explanation_figure
from capsx.runtime.atomic_files import make_folder, write_file
from capsx.runtime.progress import progress_bar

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
    methods = list(dict.fromkeys(methods))
    for method in methods:
        registry.create("explainer", Spec.parse(method))
    images = torch.stack([model.preprocessing(read_image(file)) for file in files])
    images = 1 - images if invert else images
    warn_of_polarity(model, images, [file.name for file in files], invert)
    results = [api.explain(model, images, method, target, seed=seed) for method in methods]
    votes = api.voters(model, images, target) if voters else None

    out = make_folder(out)
    arrays = io.BytesIO()
    maps: dict[str, Any] = {m: r.maps.numpy() for m, r in zip(methods, results, strict=True)}
    np.savez_compressed(arrays, **maps)
    write_file(out / "maps.npz", arrays.getvalue())
    names, first, lines = [file.name for file in files], results[0], []
    with progress_bar("Drawing", len(files)) as update:
        for row, file in enumerate(files):
            # The number keeps names apart, and an image's own name is never written to.
            stem = re.sub(r"[^\w .-]", "_", file.stem)[:60]
            figure = out / f"{row + 1:0{len(str(len(files)))}}-{stem}.{form}"
            save_figure(explanation_figure(results, [row], names), _spared(figure, files))
            if votes:
                save_figure(
                    votes.plot(row), _spared(figure.with_stem(f"{figure.stem}-voters"), files)
                )
            flat = [result.method for result in results if result.degenerate[row]]
            note = f"; constant map from {', '.join(flat)}" if flat else ""
            found = f"class {first.classes[int(first.targets[row])]}, score {first.scores[row]:.2f}"
            lines.append(f"{file}: {found}{note}")
            update(row + 1)
    shown = range(min(len(files), OVERVIEW_ROWS))
    overview = _spared(out / f"overview.{form}", files)
    save_figure(explanation_figure(results, shown, names, panels=False), overview)
    part = f" (the first {OVERVIEW_ROWS} images)" if len(files) > OVERVIEW_ROWS else ""
    return [*lines, f"Wrote a figure for each image, {overview.name}{part} and maps.npz in {out}"]


def image_files(paths: Sequence[Path], out: Path) -> list[Path]:
    """The files, with each folder replaced by its images, leaving out earlier figures."""
    files = []
    for path in paths:
        if not os.path.isdir(path):
            files.append(path)
            continue
        if path.resolve() == out.resolve():
            raise CapsxError(
                f"--out is the folder of images itself. Write to another, as {out / 'maps'}."
            )
        inside = out.resolve().is_relative_to(path.resolve())
        found = [
            f
            for f in images_under(path)
            if not (inside and f.resolve().is_relative_to(out.resolve()))
        ]
        if not found:
            raise CapsxError(f"There are no images in {path}.")
        files += found
    if len(files) > MAX_IMAGES:
        raise CapsxError(f"That is {len(files):,} images; the limit is {MAX_IMAGES:,} at a time.")
    return files


def _spared(figure: Path, inputs: Sequence[Path]) -> Path:
    """A name for the figure that is not one of the images themselves."""
    while figure.exists() and any(figure.samefile(file) for file in inputs):
        figure = figure.with_stem(f"{figure.stem}-explained")
    return figure
