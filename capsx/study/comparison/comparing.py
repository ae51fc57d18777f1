"""Score two models on the same images, and test their differences."""

import os
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import class_scores
from capsx.core import CapsxWarning, input_noun
from capsx.data.class_names import match_names
from capsx.data.views import View
from capsx.drawing.paper.folder import write_methods
from capsx.drawing.paper.methods import Methods
from capsx.drawing.paper.vector_figures import VectorFigures
from capsx.drawing.words import listed, the_classes
from capsx.runtime.atomic_files import make_folder
from capsx.runtime.output_folders import OutputFolder
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.difference_words import conclusion
from capsx.stats.differences import compare_classes, compare_scored, scored_side
from capsx.stats.intervals import share_of
from capsx.stats.scored_images import ScoredImages
from capsx.stats.task_figures import FIGURES
from capsx.stats.units import count_units, ids_among
from capsx.study.comparison import report
from capsx.study.comparison.result import ClassRecalls, Comparison
from capsx.study.comparison.sides import SharedImages, Side, Sides, open_sides, shared_images
from capsx.study.methods.scoring import study_methods
from capsx.study.methods.statistics import interval_words, paired_test_words
from capsx.study.opening import Models

#: With fewer units than this in a class, the reader is told that the tests are weak.
_FEW_UNITS = 10


def compare(
    first: Models,
    second: Models,
    data: Any,
    out: str | os.PathLike[str] | None = None,
    *,
    include_seen: bool = False,
    format: str = "png",
) -> Comparison:
    """Compare two models on the images that neither has seen. Differences are first minus second.

    The intervals and tests count independent units: a group's images, or a picture's copies, are
    one. With none, they are McNemar's exact test and DeLong's. They allow for the luck of the
    images, and not for that of the training.

    Args:
        first: a model or its checkpoint, or the folds of one training, as for `inspect`.
        second: likewise. Its input size and its order of classes may be other than the first's.
        data: labelled images, as for `inspect`.
        out: a folder for report.html, compare.json and predictions.csv.
        include_seen: score the images that a model has seen too, which flatters that model.
        format: `pdf` or `svg` also writes every figure in that form, to `paper/figures/`.

    Returns:
        A `Comparison`. Its `accuracy`, `balanced_accuracy` and `auc` each have a `difference`,
        `low`, `high` and `p_value`, and its `conclusion` is one sentence. Its `figures` are the
        task's own, such as `kappa`. With several labels, `by_class` tests each class.

    Raises:
        CapsxError: if the data has no labels, or classes that a model does not know; if no image is
            new to both; or if `out` cannot be written or is another command's.

    Warns:
        CapsxWarning: if a model has seen some of the images or cannot tell, is near chance or never
            predicts some class, or if a class has fewer than ten independent units.
    """
    return compare_sides(open_sides(first, second, data), out, include_seen, format)


def compare_sides(
    sides: Sides, out: str | os.PathLike[str] | None, include_seen: bool, form: str
) -> Comparison:
    """`compare`, for a command that has opened the models and the data."""
    vectors = VectorFigures(form)
    shared, both = shared_images(sides, include_seen), (sides.first, sides.second)
    folder = None
    if out is not None:
        folder = OutputFolder(out, "compare").check(report.FILES)
        make_folder(folder.path)
    data = sides.first.data
    scores = [
        class_scores(side.models, side.data, shared.indices, title=f"Predicting with {side.name}")
        for side in both
    ]
    scored = [_scored(side, each, shared) for side, each in zip(both, scores, strict=True)]
    first, second = _with_the_same_questions(*scored)
    differences = compare_scored(first, second)
    classes = _recalls(first, second)
    found = Comparison(
        **vars(differences),
        first_name=sides.first.name,
        second_name=sides.second.name,
        dataset=data.name,
        split=data.split_name or None,
        conclusion=conclusion(differences, sides.first.name, sides.second.name),
        classes=classes,
        set_apart=len(data) - len(shared.indices),
        warnings=[
            *shared.notes,
            *_concerns(sides.first, first),
            *_concerns(sides.second, second),
            *_few_units(classes),
        ],
        indices=sides.given_indices[shared.indices],
        by_class=compare_classes(first, second),
        definition=first.task.accuracy_note or None,
    )
    if folder:
        with folder.writing() as staging, vectors.collecting():
            write_methods(staging, _methods(found, sides, shared))
            report.write_comparison(found, sides, shared, scored, staging)
    for warning in found.warnings:
        warnings.warn(warning, CapsxWarning, stacklevel=3)
    return found


def _methods(found: Comparison, sides: Sides, shared: SharedImages) -> Methods:
    both, has_auc = (sides.first, sides.second), found.auc is not None
    noun = input_noun(sides.first.models.models[0].num_axes)
    own_figures = sides.first.models.task_on(sides.first.data).figure_names
    tests = paired_test_words(found.units < found.images, has_auc, noun)
    return study_methods(
        [FoldModels(side.models.models, side.models.of_image[shared.indices]) for side in both],
        View(sides.first.data, torch.from_numpy(shared.indices)),
        shared.group_ids,
        " ".join(shared.notes),
        [*interval_words(has_auc, own_figures), *tests, *_task_test_words(found)],
        names=[side.name for side in both],
    )


def _task_test_words(found: Comparison) -> list[str]:
    words = [f"{found.definition} "] if found.definition else []
    if found.figures:
        names = listed(FIGURES[name].words for name in found.figures)
        words.append(
            f"Differences in {names} were tested by the delta method and by a sign-flip test over "
            "the units, and the larger p-value is given. "
        )
    if found.by_class:
        words.append(
            f"The tests of each class were corrected for the {len(found.by_class):,} classes by "
            "Bonferroni's rule. "
        )
    return words


def _scored(side: Side, scores: Tensor, shared: SharedImages) -> ScoredImages:
    data, rows = side.data, torch.from_numpy(shared.indices)
    task = side.models.task_on(data).of_images(rows)
    return scored_side(scores, data.labels[rows], data.classes, task, shared.group_ids, data.top_k)


def _with_the_same_questions(
    first: ScoredImages, second: ScoredImages
) -> tuple[ScoredImages, ScoredImages]:
    """The second's answers in the first's order, since models may number their classes apart."""
    ours, theirs = (each.answers.truth.T for each in (first, second))
    if len(ours) == len(theirs) == 1:
        return first, second
    matched = match_names(first.classes, second.classes)
    pairs = []
    for one in np.flatnonzero(first.answers.known.any(axis=0)).tolist():
        # Names come first, since two classes may have the same images.
        name = matched.get(first.classes[one])
        alike = np.flatnonzero((theirs == ours[one]).all(axis=1)).tolist()
        pairs.append((one, min(alike, key=lambda k: (second.classes[k] != name, k != one))))
    own, others = zip(*pairs, strict=True)
    return first.of_classes(own), second.of_classes(others)


def _recalls(first: ScoredImages, second: ScoredImages) -> list[ClassRecalls]:
    recalls = []
    for index in np.flatnonzero(first.present.any(axis=0)).tolist():
        members = first.present[:, index]
        ids, images = ids_among(first.group_ids, members), int(members.sum())
        question = first.question_of(index)
        one, other = (share_of(each.right[members, question], ids) for each in (first, second))
        name = str(first.classes[index])
        recalls.append(ClassRecalls(name, images, count_units(images, ids), one, other))
    return recalls


def _concerns(side: Side, scored: ScoredImages) -> list[str]:
    """Beating a model that has not learnt says little."""
    summary = AccuracySummary.of(
        scored.labels,
        scored.predicted,
        scored.classes,
        scored.answers.correct,
        side.data.top_k,
        scored.group_ids,
        task=scored.task,
    )
    return list(filter(None, [summary.chance_warning(side.name), summary.warning(side.name)]))


def _few_units(classes: list[ClassRecalls]) -> list[str]:
    names = [each.name for each in classes if each.units < _FEW_UNITS]
    if not names:
        return []
    return [
        f"There are fewer than {_FEW_UNITS} independent images or groups of "
        f"{the_classes(names, 5)}, so only a large difference can be shown, and the AUC's test is "
        "rough."
    ]
