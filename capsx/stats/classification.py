"""How well a model classifies a data set: overall, class by class, and in its confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from sklearn.metrics import roc_curve
from torch import Tensor

from capsx.core import NOT_IN_JSON
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task
from capsx.stats import intervals
from capsx.stats.accuracy import AccuracySummary, task_labels
from capsx.stats.calibration import bin_of_each, binned_curve
from capsx.stats.intervals import Estimate
from capsx.stats.scored_images import ScoredImages
from capsx.stats.task_figures import IN_JSON_IF_ANY, described, measured_figures
from capsx.stats.units import count_units, ids_among, unit_ids


@dataclass(frozen=True)
class ClassFigures:
    """One class against the rest. A figure that no image defines is None."""

    name: str
    images: int  #: how many have this label
    predicted: int  #: how many the model gives to this class
    precision: Estimate | None
    recall: Estimate | None  #: also called sensitivity
    specificity: Estimate | None
    f1: float | None
    auc: Estimate | None
    units: int  #: how many independent units have an image with this label
    #: Where the task reports its mean.
    average_precision: Estimate | None = field(default=None, metadata=IN_JSON_IF_ANY)
    #: How many images are left out, since it is not known whether they have the class.
    unknown: int | None = field(default=None, metadata=IN_JSON_IF_ANY)
    #: The scores from which it is predicted: one, or several if folds differ.
    thresholds: list[float] = field(default_factory=list, metadata=IN_JSON_IF_ANY)
    #: Its place in the classes' order, from 0, if they have one.
    grade: int | None = field(default=None, metadata=IN_JSON_IF_ANY)


@dataclass(frozen=True)
class ConfidenceBin:
    images: int
    confidence: float  #: the mean of their scores
    accuracy: Estimate


@dataclass(frozen=True)
class Reliability:
    """Scores read as chances: each image's highest, or all if it may have several classes."""

    #: The expected calibration error. Few images inflate it, so it has no interval.
    ece: Estimate
    mean_confidence: float
    bins: list[ConfidenceBin]  #: of ten equal bins, those that have images


@dataclass(frozen=True)
class Classification:
    """A classifier's figures on labelled images, with 95% intervals."""

    images: int
    accuracy: Estimate
    balanced_accuracy: Estimate  #: the mean recall of the classes that have images
    majority_share: float
    #: The mean of the classes' AUCs, each against the rest. None if only one class has images.
    auc: Estimate | None
    classes: list[ClassFigures]
    never_predicted: list[str]
    #: Counts, with a row for each label and a column for each prediction, both in the order of
    #: `classes`. It is empty where an image may have several classes.
    confusion_matrix: list[list[int]] = field(repr=False)
    calibration: Reliability = field(repr=False)
    #: `probabilities` if the scores sum to 1, `lengths` if they lie in [0, 1], and else `logits`.
    #: Where the classes do not compete, it is `independent` or `independent logits`.
    score_kind: str
    #: For both accuracies, an image is right if its label is among this many top classes.
    top_k: int
    #: By class index, the false and the true positive rates.
    roc_curves: dict[int, tuple[np.ndarray, np.ndarray]] = field(
        repr=False, compare=False, metadata=NOT_IN_JSON
    )
    #: Which images these are, in words such as `of the test split`.
    scope: str = field(default="", compare=False, metadata=NOT_IN_JSON)
    units: int = 0  #: how many independent ones, such as patients, the intervals rest on
    chance: float = 0.0  #: the balanced accuracy of guessing
    near_chance: bool = False  #: whether the model is not shown to beat that, or beats it by little
    #: The task's own figures, such as `mean_average_precision` or `kappa`.
    figures: dict[str, Estimate] = field(default_factory=dict, metadata=IN_JSON_IF_ANY)
    #: What the two accuracies mean, where the task has to say so.
    definition: str | None = field(default=None, metadata=IN_JSON_IF_ANY)

    @property
    def present(self) -> list[ClassFigures]:
        """The classes that have images."""
        return [figures for figures in self.classes if figures.images]

    @property
    def described_figures(self) -> dict[str, str]:
        """`figures` in words, under their headings."""
        return described(self.figures)

    @property
    def order(self) -> list[int]:
        """The classes' indices, from the lowest grade up if they have grades."""
        return sorted(range(len(self.classes)), key=lambda index: self.classes[index].grade or 0)


def measure_classification(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    correct: np.ndarray | None = None,
    top_k: int = 1,
    group_ids: np.ndarray | None = None,
    *,
    task: Task = MULTICLASS,
) -> Classification:
    """From (N, J) scores and their labels. With `top_k` above 1, `correct` says which are right."""
    values, truth = torch.tensor(scores, device="cpu"), task_labels(labels, task)
    flags = None if correct is None else torch.tensor(correct, dtype=torch.bool, device="cpu")
    scored = ScoredImages(values, truth, classes, task, group_ids, flags)
    answers, predicted, auc = scored.answers, task.decide(values), scored.mean_auc()
    summary = AccuracySummary.of(truth, predicted, classes, flags, top_k, group_ids, task=task)
    counted, thresholds = answers.counted, task.class_thresholds(values)
    figures = {name: each.estimate for name, each in measured_figures(scored).items()}
    return Classification(
        images=int(counted.sum()),
        units=count_units(int(counted.sum()), answers.ids_of(counted)),
        accuracy=intervals.share_of(answers.correct[counted], answers.ids_of(counted)),
        balanced_accuracy=answers.balanced_accuracy(),
        chance=summary.chance,
        near_chance=summary.is_near_chance,
        majority_share=summary.majority_share,
        auc=auc.estimate if auc else None,
        classes=[_class_figures(scored, index, thresholds) for index in range(len(classes))],
        never_predicted=list(summary.never_predicted),
        confusion_matrix=task.confusions(predicted, truth, len(classes)),
        calibration=_reliability(scored),
        score_kind=scored.reading.kind,
        top_k=top_k,
        roc_curves={index: roc_curve(*scored.of_class(index)[:2])[:2] for index in scored.rankable},
        figures=figures,
        definition=task.accuracy_note or None,
    )


def why_not_learnt(
    scores: Tensor,
    labels: Tensor,
    top_k: int = 1,
    group_ids: np.ndarray | None = None,
    *,
    task: Task = MULTICLASS,
) -> str | None:
    """A clause, unless the (N, J) scores show that the model tells the images' classes apart."""
    if len(labels.unique(dim=0)) == 1:
        return "all the images are of one class"
    predicted = task.decide(scores)
    if len(predicted.unique(dim=0)) == 1:
        return "the model gives every image the same class"
    names, correct = list(map(str, range(scores.shape[1]))), task.correct(scores, labels, top_k)
    summary = AccuracySummary.of(labels, predicted, names, correct, top_k, group_ids, task=task)
    if summary.is_near_chance:
        return "these images do not show that the model does clearly better than guessing"
    return None


def _class_figures(scored: ScoredImages, index: int, thresholds: Tensor | None) -> ClassFigures:
    is_labelled, _, group_ids = scored.of_class(index)
    is_predicted = scored.given[scored.known[:, index], index]
    is_ranked, grades = index in scored.aucs, scored.task.grades(scored.classes)
    has_precision = is_ranked and "mean_average_precision" in scored.task.figure_names

    def share_among(hits: np.ndarray, chosen: np.ndarray) -> Estimate | None:
        if not chosen.any():
            return None
        return intervals.share_of(hits[chosen], ids_among(group_ids, chosen))

    images, predicted = int(is_labelled.sum()), int(is_predicted.sum())
    return ClassFigures(
        name=scored.classes[index],
        images=images,
        predicted=predicted,
        precision=share_among(is_labelled, is_predicted),
        recall=share_among(is_predicted, is_labelled),
        specificity=share_among(~is_predicted, ~is_labelled),
        f1=2 * int((is_labelled & is_predicted).sum()) / (images + predicted) if images else None,
        auc=scored.aucs[index].estimate if is_ranked else None,
        units=count_units(images, ids_among(group_ids, is_labelled)),
        average_precision=scored.average_precisions[index].estimate if has_precision else None,
        unknown=len(scored.known) - len(is_labelled) or None,
        thresholds=[] if thresholds is None else thresholds[:, index].unique().tolist(),
        grade=None if grades is None else grades[index],
    )


def _reliability(scored: ScoredImages) -> Reliability:
    cells = scored.reading.claimed & scored.known
    confidence, hits = scored.reading.chances[cells], scored.present[cells]
    group_ids = unit_ids(len(cells), scored.group_ids)[np.nonzero(cells)[0]]
    confidences, _, counts, ece = binned_curve(hits, confidence)
    bin_of_image = bin_of_each(confidence)
    members = [bin_of_image == number for number in np.unique(bin_of_image)]
    bins = [
        ConfidenceBin(
            int(count), float(mean), intervals.share_of(hits[each], ids_among(group_ids, each))
        )
        for count, mean, each in zip(counts, confidences, members, strict=True)
    ]
    return Reliability(Estimate(ece), float(confidence.mean()), bins)
