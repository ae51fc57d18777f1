"""How well a model classifies a data set: overall, class by class, and in its confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from scipy.special import softmax
from sklearn.metrics import roc_auc_score, roc_curve
from torch import Tensor

from capsx.core import NOT_IN_JSON
from capsx.core.tasks.single_label import MULTICLASS
from capsx.core.tasks.task import Task
from capsx.stats import intervals
from capsx.stats.accuracy import AccuracySummary
from capsx.stats.calibration import bin_of_each, binned_curve
from capsx.stats.intervals import Estimate
from capsx.stats.units import count_units, ids_among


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


@dataclass(frozen=True)
class ConfidenceBin:
    images: int
    confidence: float  #: the mean of their highest scores
    accuracy: Estimate


@dataclass(frozen=True)
class Reliability:
    """Each image's highest score, read as the chance that its class is right."""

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
    #: Counts, with a row for each label and a column for each prediction.
    confusion_matrix: list[list[int]] = field(repr=False)
    calibration: Reliability = field(repr=False)
    #: `probabilities` if the scores sum to 1, `lengths` if they lie in [0, 1], and else `logits`.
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

    @property
    def present(self) -> list[ClassFigures]:
        """The classes that have images."""
        return [figures for figures in self.classes if figures.images]


def measure_classification(
    scores: np.ndarray,
    labels: np.ndarray,
    classes: Sequence[str],
    correct: np.ndarray | None = None,
    top_k: int = 1,
    group_ids: np.ndarray | None = None,
) -> Classification:
    """From (N, J) scores and (N,) labels. With `top_k` above 1, `correct` says which are right."""
    predicted = scores.argmax(axis=1)
    hits = predicted == labels if correct is None else correct
    summary = AccuracySummary.of(labels, predicted, classes, hits, top_k, group_ids)
    score_kind, confidences = _in_unit_range(scores.astype(np.float64))
    shares = _as_shares(confidences)
    present = np.unique(labels).tolist()
    rankable = present if len(present) > 1 else []
    class_aucs, auc, _ = _aucs(shares, labels, rankable, group_ids)
    matrix = np.zeros((len(classes), len(classes)), dtype=int)
    np.add.at(matrix, (labels, predicted), 1)
    return Classification(
        images=len(labels),
        units=count_units(len(labels), group_ids),
        accuracy=intervals.share_of(hits, group_ids),
        balanced_accuracy=intervals.balanced_share(hits, labels, group_ids),
        chance=summary.chance,
        near_chance=summary.is_near_chance,
        majority_share=summary.majority_share,
        auc=auc,
        classes=[
            _class_figures(
                name, labels == label, predicted == label, class_aucs.get(label), group_ids
            )
            for label, name in enumerate(classes)
        ],
        never_predicted=list(summary.never_predicted),
        confusion_matrix=matrix.tolist(),
        calibration=_reliability(confidences.max(axis=1), predicted == labels, group_ids),
        score_kind=score_kind,
        top_k=top_k,
        roc_curves={label: roc_curve(labels == label, shares[:, label])[:2] for label in rankable},
    )


def mean_auc(
    scores: np.ndarray, labels: np.ndarray, group_ids: np.ndarray | None = None
) -> tuple[Estimate, np.ndarray]:
    """`Classification.auc`, for two classes or more, and each image's term in its error."""
    shares = _as_shares(_in_unit_range(scores.astype(np.float64))[1])
    _, auc, influence = _aucs(shares, labels, np.unique(labels).tolist(), group_ids)
    assert auc is not None
    return auc, influence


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


def _in_unit_range(scores: np.ndarray) -> tuple[str, np.ndarray]:
    """What kind of scores these are, and their values in [0, 1]."""
    if scores.min() < 0 or scores.max() > 1 + 1e-4:
        return "logits", softmax(scores, axis=1)
    sum_to_one = np.allclose(scores.sum(axis=1), 1, rtol=0, atol=1e-4)
    return "probabilities" if sum_to_one else "lengths", scores.clip(0, 1)


def _as_shares(scores: np.ndarray) -> np.ndarray:
    """Each image's scores over their sum, so that a class's rivals count against it."""
    totals = scores.sum(axis=1, keepdims=True)
    return np.divide(
        scores, totals, out=np.full_like(scores, 1 / scores.shape[1]), where=totals > 0
    )


def _aucs(
    shares: np.ndarray, labels: np.ndarray, rankable: Sequence[int], group_ids: np.ndarray | None
) -> tuple[dict[int, Estimate], Estimate | None, np.ndarray]:
    """Each class's AUC against the rest, their mean, and each image's term in the mean's error."""
    aucs: dict[int, Estimate] = {}
    total_influence = np.zeros(len(labels))
    if not rankable:
        return aucs, None, total_influence
    for label in rankable:
        is_positive = labels == label
        auc = float(roc_auc_score(is_positive, shares[:, label]))
        influence = intervals.auc_influence(is_positive, shares[:, label])
        aucs[label] = intervals.auc_with_interval(auc, influence, is_positive, group_ids)
        total_influence += influence
    mean = float(np.mean([auc.value for auc in aucs.values()]))
    influence = total_influence / len(rankable)
    return aucs, intervals.auc_with_interval(mean, influence, labels, group_ids), influence


def _class_figures(
    name: str,
    is_labelled: np.ndarray,
    is_predicted: np.ndarray,
    auc: Estimate | None,
    group_ids: np.ndarray | None,
) -> ClassFigures:
    def share_among(hits: np.ndarray, chosen: np.ndarray) -> Estimate | None:
        if not chosen.any():
            return None
        return intervals.share_of(hits[chosen], ids_among(group_ids, chosen))

    images, predicted = int(is_labelled.sum()), int(is_predicted.sum())
    return ClassFigures(
        name=name,
        images=images,
        predicted=predicted,
        precision=share_among(is_labelled, is_predicted),
        recall=share_among(is_predicted, is_labelled),
        specificity=share_among(~is_predicted, ~is_labelled),
        f1=2 * int((is_labelled & is_predicted).sum()) / (images + predicted) if images else None,
        auc=auc,
        units=count_units(images, ids_among(group_ids, is_labelled)),
    )


def _reliability(
    confidence: np.ndarray, hits: np.ndarray, group_ids: np.ndarray | None
) -> Reliability:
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
