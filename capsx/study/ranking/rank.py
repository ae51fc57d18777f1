"""Study a data set and write its report."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from capsx.api.fold_models import FoldModels
from capsx.api.inputs import as_dataset
from capsx.core import CapsxError, CapsxWarning, Dataset
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.data.matching import for_model
from capsx.data.splits.duplicate_report import report_duplicates
from capsx.data.splits.seen import seen_flags
from capsx.data.splits.splitter import overlap
from capsx.data.tensors import class_index
from capsx.data.views import chosen_images
from capsx.drawing.paper.vector_figures import VectorFigures
from capsx.stats.calibration import cross_fitted, isotonic
from capsx.study.opening import Models, open_study, unseen_study
from capsx.study.ranking import morph as morphing
from capsx.study.ranking.measuring import measure
from capsx.study.ranking.study import Study

#: Unless classes are named, so many get a figure of their own.
CLASS_FIGURES = 26


def rank(
    model: Models,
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
    duplicates: bool | None = None,
    links: Mapping[str, str] | None = None,
    include_seen: bool = False,
    format: str = "png",
) -> Study:
    """Rank every image by the length of its labelled class's capsule.

    An image with several labels is ranked in each of its classes.

    Args:
        model: from `build`, `load` or `wrap`. Or the folds of one training, as a list of models
            or checkpoints or as the path that named them: their own data is then scored out of fold,
            and other data by their mean.
        data: labelled images: a data set or a DataLoader of (image, label), a pair (images,
            labels), or a name or a path as for `dataset`.
        out: a folder for the CSV files, the figures and report.html.
        classes: those to draw a figure of; by default the first 26.
        calibrate: held-out images to fit an isotonic calibration on; or True, to calibrate each
            half of `data` by the other. A path gives its validation split, or all of data that
            has no splits. Images that the model has seen, or that are ranked, are set apart.
        morph: a folder of frames, or the frames themselves.
        morph_between: two images or class names, to cross-fade between.
        invert: swap dark and light in the morph's own images.
        page_images: the most images that report.html holds; its 20 MB may allow fewer.
        seed: for the halves of `calibrate=True`.
        duplicates: search for pictures that occur more than once. By default only with `out`.
        links: other pages to link to at the top of report.html, as text to relative address.
        include_seen: use the images that the model has seen too. By default they are set apart.
        format: `pdf` or `svg` also writes every figure in that form, to `paper/figures/`.

    Returns:
        A `Study`, with each image's lengths, its rank in its class, and its strongest rival.

    Raises:
        CapsxError: if the model does not know the data's classes, a named class does not exist,
            a morph's images cannot be read, or `out` cannot be written or is another command's;
            or if folds are given with other data than they were made of; or if its training did
            not finish, or it has seen every image.

    Warns:
        CapsxWarning: if the model has seen some of these images, is near chance, never predicts a
            class or has no decoder, or a named class is empty.
    """
    vectors = VectorFigures(format)
    scorers, given = open_study(model, data)
    given.require_labels("Ranking the images of each true class")
    scorers, unseen = unseen_study(scorers, given, include_seen)
    data = unseen.data
    if not data.task.present(data.labels, len(data.classes)).any():
        raise CapsxError(f"No image of {data.name} is labelled with any class, so none has a rank.")
    model = scorers.models[0]
    in_range("page_images", page_images, 20)
    check_seed(seed)
    if not isinstance(links, Mapping | None):
        raise CapsxError(f"links= must be a dict from a link's text to its address, got {links!r}.")
    names = [classes] if isinstance(classes, str | int) else classes
    chosen = list(dict.fromkeys(class_index(name, data.classes) for name in names))
    if morph is not None and morph_between is not None:
        raise CapsxError("Give a morph's frames or its two ends, not both.")
    frames = ends = held_out = calibration_note = None
    if morph is not None:
        frames = morphing.read_frames(model, morph, invert)
    if morph_between is not None:
        ends = morphing.read_ends(model, data.classes, morph_between, invert)
    if not isinstance(calibrate, bool | None):
        held_out, calibration_note = _calibration_images(calibrate, scorers, data, include_seen)
    folder = cards = None
    if out is not None:
        from capsx.study.ranking.card_pictures import CardPictures
        from capsx.study.ranking.files import ranking_folder

        with_morph = frames is not None or ends is not None
        end_files = () if morph_between is None else morph_between
        folder = ranking_folder(out, given, with_morph, end_files)
        cards = CardPictures(scorers, data, page_images)

    study = Study(model, data, scorers if scorers.are_folds else None)
    study.seen_images, study.seen_note, study.include_seen = unseen.seen, unseen.note, include_seen
    if duplicates or (duplicates is None and folder):
        study.duplicates = report_duplicates(given)
    if held_out is not None:
        lengths = [
            measure(each, for_model(held_out, each), decode=False)[0]
            for each in study.scorers.models
        ]
        labels = np.concatenate([held_out.labels.numpy()] * len(lengths))
        study.probabilities = isotonic(np.concatenate(lengths), labels, study.lengths)
    elif calibrate:
        study.probabilities = cross_fitted(study.lengths, study.labels, seed, study.group_ids)
    if ends is not None:
        frames = morphing.fade(study, ends)
    if frames is not None:
        study.morph = morphing.follow(model, frames)

    notes = [note for note in (unseen.note if unseen.seen else None, calibration_note) if note]
    notes += _notes(study)
    for label in chosen:
        if not study.counts[label]:
            notes.append(f"The class {study.classes[label]!r} has no images.")
    for note in notes:
        warnings.warn(note, CapsxWarning, stacklevel=2)
    if folder and cards:
        from capsx.study.ranking.files import write_study

        present = np.flatnonzero(study.counts).tolist()
        drawn = [label for label in chosen if study.counts[label]] or present[:CLASS_FIGURES]
        if unseen.note and unseen.note not in notes:
            notes.insert(0, unseen.note)
        with folder.writing() as staging, vectors.collecting():
            write_study(study, staging, drawn, notes, cards, links or {})
    return study


def _calibration_images(
    given: Any, scorers: FoldModels, ranked: Dataset, include_seen: bool
) -> tuple[Dataset, str | None]:
    """Those that are neither ranked nor seen, and a sentence on the others."""
    data = for_model(as_dataset(given, "validation", scorers.models[0]), scorers.models[0])
    seen = np.zeros(len(data), dtype=bool)
    for model in scorers.models:
        if (flags := seen_flags(model, for_model(data, model))) is not None:
            seen |= flags
    unfit = overlap(ranked, data) | (seen & (not include_seen))
    if unfit.all():
        raise CapsxError(
            f"calibrate= needs held-out images, but those of {data.name} are the ones being ranked, "
            "or the model has seen them. Give other images, or calibrate=True to calibrate each "
            "half by the other."
        )
    sentences = []
    if unfit.any():
        sentences.append(
            f"{unfit.sum():,} of the {len(data):,} calibration images are ranked or were seen by "
            "the model, and are set apart."
        )
    if included := (seen & ~unfit).sum():
        sentences.append(f"As asked, the calibration includes seen images: {included:,}.")
    return chosen_images(data, np.flatnonzero(~unfit).tolist()), " ".join(sentences) or None


def _notes(study: Study) -> list[str]:
    """What a reader should know before trusting the lists."""
    model = study.model
    notes = [study.accuracy_summary.chance_warning(model.name)]
    if study.folds is None:
        notes.append(study.accuracy_summary.warning(model.name))
    else:
        for fold, summary in enumerate(study.fold_summaries, start=1):
            notes.append(summary.warning(f"fold {fold} of {model.name}"))
    return [note for note in (*notes, study.lacks) if note]
