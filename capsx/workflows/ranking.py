"""Study a data set and write its report."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsx.core import Architecture, CapsxError, CapsxWarning
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.inputs import class_index
from capsx.data.matching import for_model
from capsx.data.torch_datasets import as_dataset
from capsx.runtime.modes import check_model
from capsx.study import morph as morphing
from capsx.study.calibration import cross_fitted, isotonic
from capsx.study.measuring import measure
from capsx.study.ranking import Study
from capsx.training.accuracy import chance_warning

#: Unless classes are named, so many get a figure of their own.
CLASS_FIGURES = 26


def rank(
    model: Architecture,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    classes: Sequence[str | int] | str = (),
    calibrate: Any = False,
    morph: Any = None,
    morph_between: Sequence[Any] | None = None,
    invert: bool = False,
    page_images: int = 2500,
    seed: int = 0,
) -> Study:
    """Rank every image by the length of its labelled class's capsule.

    Args:
        model: from `build`, `load` or `wrap`.
        data: from `dataset`, or any map-style data set of (image, label).
        out: a folder for the CSV files, the figures and report.html.
        classes: those to draw a figure of; by default the first 26.
        calibrate: held-out images to fit an isotonic calibration on; or True, to calibrate each
            half of `data` by the other.
        morph: a folder of frames, or the frames themselves.
        morph_between: two images or class names, to cross-fade between.
        invert: swap dark and light in the morph's own images.
        page_images: the most images that report.html holds; its 20 MB may allow fewer.
        seed: for the halves of `calibrate=True`.

    Returns:
        A `Study`, with each image's lengths, its rank in its class, and its strongest rival.

    Raises:
        CapsxError: if the model does not know the data's classes, a named class does not exist,
            a morph's images cannot be read, or `out` cannot be written or is another command's.

    Warns:
        CapsxWarning: if the model is near chance or has no decoder, or a named class is empty.

    Example:
        >>> import warnings
        >>> import capsx
        >>> untrained = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> with warnings.catch_warnings():
        ...     warnings.simplefilter("ignore", capsx.CapsxWarning)  # it is at chance
        ...     study = capsx.rank(untrained, capsx.dataset("digits", limit=30))
        >>> study.lengths.shape
        (30, 10)
        >>> int(study.rank[study.typical("7")])
        1
    """
    data = for_model(as_dataset(data), check_model(model))
    in_range("page_images", page_images, 20)
    check_seed(seed)
    names = [classes] if isinstance(classes, str | int) else classes
    chosen = list(dict.fromkeys(class_index(name, data.classes) for name in names))
    if morph is not None and morph_between is not None:
        raise CapsxError("Give a morph's frames or its two ends, not both.")
    frames = ends = held_out = None
    if morph is not None:
        frames = morphing.read_frames(model, morph, invert)
    if morph_between is not None:
        ends = morphing.read_ends(model, data.classes, morph_between, invert)
    if not isinstance(calibrate, bool | None):
        held_out = for_model(as_dataset(calibrate), model)
    if calibrate is True and len(data) < 2:
        raise CapsxError("Calibrating one half of the images by the other needs at least two.")
    folder = None
    if out is not None:
        from capsx.workflows.ranking_files import ranking_folder

        with_morph = frames is not None or ends is not None
        folder = ranking_folder(
            out, data, with_morph, () if morph_between is None else morph_between
        )

    study = Study(model, data)
    if held_out is not None:
        lengths, _ = measure(model, held_out, decode=False)
        study.probabilities = isotonic(lengths, held_out.labels.numpy(), study.lengths)
    elif calibrate:
        study.probabilities = cross_fitted(study.lengths, study.labels, seed)
    if ends is not None:
        frames = morphing.fade(study, ends)
    if frames is not None:
        study.morph = morphing.follow(model, frames)

    near_chance = chance_warning(study.accuracy, len(study.classes), data.top_k, model.name)
    notes = [note for note in (near_chance, study.lacks) if note]
    for label in chosen:
        if not study.counts[label]:
            notes.append(f"The class {study.classes[label]!r} has no images.")
    for note in notes:
        warnings.warn(note, CapsxWarning, stacklevel=2)
    if folder:
        from capsx.workflows.ranking_files import write_study

        present = np.flatnonzero(study.counts).tolist()
        drawn = [label for label in chosen if study.counts[label]] or present[:CLASS_FIGURES]
        with folder.writing() as staging:
            write_study(study, staging, drawn, notes, page_images)
    return study
