"""Measure a model on a data set, and write the report."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from capsx import __version__
from capsx.api.fold_models import FoldModels
from capsx.core import CapsxError, CapsxWarning
from capsx.core.options import in_range
from capsx.core.seeds import check_seed
from capsx.drawing.paper.folder import write_methods
from capsx.drawing.paper.vector_figures import VectorFigures
from capsx.runtime.atomic_files import make_folder
from capsx.runtime.output_folders import OutputFolder
from capsx.runtime.progress import tracked
from capsx.stats.accuracy import AccuracySummary
from capsx.study.inspection.choosing import Analyses, choose_analyses
from capsx.study.inspection.outcomes import Outcomes
from capsx.study.inspection.report import NUMBERS, PAGE, write_inspection
from capsx.study.inspection.result import Inspection, attributes_of
from capsx.study.inspection.run import StreamingRun
from capsx.study.methods.analyses import inspection_words
from capsx.study.methods.scoring import study_methods
from capsx.study.opening import Models, open_study, unseen_study
from capsx.study.provenance import checkpoints_of, provenance

#: The confusion matrix grows with the square of this.
MAX_CLASSES = 2000


def inspect(
    model: Models,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    analyses: Analyses | None = None,
    duplicates: bool = True,
    evidence: bool = True,
    routing: bool = True,
    viewpoint_images: int = 300,
    tree_image: int | None = None,
    capsule_types: bool = True,
    dimensions: bool = True,
    robustness: bool = True,
    robustness_images: int | None = None,
    shortcut: Any = None,
    shortcut_region: Sequence[float] | str | None = None,
    seed: int = 0,
    include_seen: bool = False,
    format: str = "png",
) -> Inspection:
    """Measure how well a model classifies, what it has learnt and what its routing does.

    Args:
        model: from `build`, `load` or `wrap`. Or the folds of one training, as a list of models
            or checkpoints or as the path that named them: their own data is then scored out of fold,
            and other data by their mean.
        data: labelled images: a data set or a DataLoader of (image, label), a pair (images,
            labels), or a name or a path as for `dataset`. A data set that was opened with
            `labelled=False` gets only the analyses that need no labels.
        out: a folder for report.html and inspect.json.
        analyses: only these, in this order: names with any options, such as `viewpoint:images=50`,
            or instances. By default all that apply, with those of other packages. The keywords
            below switch built-in ones off, or give them options.
        duplicates: search the data, with its other splits, for pictures that occur more than once.
        evidence: group the places that the model looks at, and name likely shortcuts.
        routing: measure each routed layer, the ablation, the viewpoint test and the reconstructions.
        viewpoint_images: the size of the viewpoint test's sample; 0 leaves that test out.
        tree_image: the image whose parse tree is drawn, with its class's, by its index in the whole
            split. By default it is the first of the largest class.
        capsule_types: find the images that excite each type of the first capsule layer most.
        dimensions: show what each dimension of a class capsule encodes.
        robustness: measure accuracy under noise, blur, lower contrast and rotation; for
            signals, under noise, smoothing, a lower amplitude and a shift in time.
        robustness_images: the size of the sample for that and for the shortcut test. By default
            it is 1,000, but 300 for the robustness of a model of more than 64 × 64 pixels.
        shortcut: a stamp, such as a caliper, whose effect on the predictions is set beside a
            neutral patch's: a file, a Pillow image, or a (C, H, W) tensor whose second or fourth
            channel is alpha. It is put on each image before that is resized for the model.
        shortcut_region: left, top, right and bottom, as shares of the image. The stamp is put
            there. With no stamp, the region is hidden, beside an equal one elsewhere.
        seed: for the analyses' samples and noise.
        include_seen: score the images that the model has seen too. By default they are set apart.
        format: `pdf` or `svg` also writes every figure in that form, to `paper/figures/`.

    Returns:
        An `Inspection`, with each analysis's result in `results`, and a built-in's as an attribute.

    Raises:
        CapsxError: for an unknown analysis or a bad option,
            if the model does not know the data's classes or has more than 2,000, or if
            `out` cannot be written or is another command's, or if folds are given with other data
            than they were made of; or if its training did not finish, or it has seen every image.

    Warns:
        CapsxWarning: if the model has seen some of these images, never predicts some class, or is
            near chance; and if an analysis from another package fails, which loses no other section.
    """
    check_seed(seed)
    vectors = VectorFigures(format)
    in_range("viewpoint_images", viewpoint_images, 0)
    if robustness_images is not None:
        in_range("robustness_images", robustness_images, 1)
    has_shortcut = shortcut is not None or shortcut_region is not None
    is_wanted = {
        "duplicates": duplicates,
        "evidence": evidence,
        "routing": routing,
        "viewpoint": viewpoint_images and (routing or analyses is not None),
        "capsule-types": capsule_types,
        "dimensions": dimensions,
        "robustness": robustness,
        "shortcut": has_shortcut or analyses is not None,
    }
    options: dict[str, dict[str, Any]] = {
        "routing": {"tree_image": tree_image},
        "viewpoint": {"images": viewpoint_images},
        "robustness": {"images": robustness_images},
        "shortcut": {"stamp": shortcut, "region": shortcut_region, "images": robustness_images},
    }
    chosen = choose_analyses(analyses, [name for name in is_wanted if not is_wanted[name]], options)
    if has_shortcut and "shortcut" not in chosen:
        raise CapsxError("A stamp or a region is given, but the analysis 'shortcut' is not chosen.")

    # Whoever names a data set, as a command does, knows its images by their place in the whole split.
    is_named = isinstance(data, str | os.PathLike) or isinstance(model, FoldModels)
    models, data = open_study(model, data)
    given_indices = data.source_indices.numpy() if is_named else np.arange(len(data))
    model = models.models[0]
    if model.num_classes > MAX_CLASSES:
        raise CapsxError(
            f"The model has {model.num_classes:,} classes; the limit is {MAX_CLASSES:,}."
        )
    scorers, unseen = unseen_study(models, data, include_seen)
    run = StreamingRun(scorers, unseen.data, seed, given_indices=given_indices[unseen.kept])
    outcomes = Outcomes(run, StreamingRun(models, data, seed, given_indices=given_indices))
    ready = outcomes.prepare(chosen)
    folder = None
    if out is not None:
        folder = OutputFolder(out, "inspect").check([PAGE, NUMBERS])
        make_folder(folder.path)

    notes = [unseen.note] if unseen.note else []
    concerns = [*(notes if unseen.seen else []), *_concerns(run)]
    for name, analysis in tracked(ready.items(), "Analyses"):
        with vectors.collecting():
            outcomes.measure(name, analysis, draw=folder is not None)
    reasons = [f"Not measured: {name}: {reason}" for name, reason in outcomes.not_measured.items()]
    headlines = [each.text for found in outcomes.headlines.values() for each in found]
    inspection = Inspection(
        model=model.name,
        dataset=data.name,
        split=data.split_name or None,
        checkpoints=checkpoints_of(models.models),
        capsx_version=__version__,
        folds=len(models.models) if models.are_folds else None,
        warnings=[*concerns, *outcomes.failed.values()],
        headlines=headlines,
        failed=outcomes.failed,
        results=outcomes.results,
        printed_lines=[*headlines, *notes, *outcomes.printed_lines, *reasons],
        seen_images=unseen.seen,
        include_seen=include_seen,
        seen_note=unseen.note,
        **attributes_of(outcomes.results, outcomes.not_measured),
    )
    if folder:
        measured = inspection_words(outcomes.results, seed, run.task.figure_names)
        methods = study_methods([scorers], run.data, run.group_ids, unseen.note, measured)
        with folder.writing() as staging, vectors.collecting():
            write_methods(staging, methods)
            write_inspection(
                inspection,
                outcomes.sections,
                outcomes.headlines,
                outcomes.not_measured,
                provenance(models.models, unseen.data),
                staging,
            )
    for warning in inspection.warnings:
        warnings.warn(warning, CapsxWarning, stacklevel=2)
    return inspection


def _concerns(run: StreamingRun) -> list[str]:
    """What bears on every section."""
    if not run.data.labelled:
        return []
    data, scores, name = run.data, run.scores, run.models[0].name
    are_folds = len(run.models) > 1

    def summary(rows: np.ndarray | slice) -> AccuracySummary:
        labels, group_ids = data.labels[rows], run.group_ids[rows]
        task = run.task.of_images(rows)
        return AccuracySummary.of_scores(
            scores[rows], labels, data.classes, data.top_k, group_ids, task=task
        )

    concerns = [summary(slice(None)).chance_warning(name)]
    # Each model is judged alone, since pooled scores would hide one fold that has collapsed.
    for fold in np.unique(run.folds):
        whose = f"fold {fold + 1} of {name}" if are_folds else name
        concerns.append(summary(np.flatnonzero(run.folds == fold)).warning(whose))
    return [concern for concern in concerns if concern]
