"""How well the model classifies: overall, class by class, and in its confidence."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Section
from capsx.toolkit import (
    Classification,
    cut_name,
    drawn_names,
    embedded,
    listed,
    measure_classification,
    new_figure,
    render_section,
    styled,
)

#: A class with fewer independent units than this is pointed out.
FEW_UNITS = 10
#: Beyond this many classes, colours repeat, and so the curves are not named.
MOST_NAMED_CURVES = 10
_MOST_NAMED, _MOST_MISTAKES, _MOST_CLASSES_IN_A_TABLE = 3, 10, 30
_UNIT_RANGE = (-0.02, 1.02)
_HIGHEST_SCORE = ("highest score", "share that is right")
#: By the kind of scores, where every score is read and not only the highest.
_CALIBRATION_AXES = {
    "independent": ("score of a class", "share that has the class"),
    "independent logits": ("sigmoid of a class's score", "share that has the class"),
}


class ClassificationAnalysis(Analysis):
    """Accuracy, AUC and calibration with their intervals, overall and for each class."""

    spatial_axes = ANY_AXES
    takes_several_labels = True

    def measure(self, run: AnalysisRun) -> Classification:
        data, scores = run.data, run.scores
        correct = run.task.correct(scores, data.labels, data.top_k)
        found = measure_classification(
            scores.numpy(),
            data.labels.numpy(),
            data.classes,
            correct.numpy(),
            data.top_k,
            run.group_ids,
            task=run.task,
        )
        scope = f" of the {data.split_name} split" if data.split_name else ""
        if len(run.models) > 1:
            scope += f" scored out of fold ({len(run.models)} folds)"
        return replace(found, scope=scope.strip())

    def section(self, result: Classification) -> Section:
        fits_a_table = len(result.confusion_matrix) <= _MOST_CLASSES_IN_A_TABLE
        return render_section(
            "Classification",
            _conclusion(result),
            Path(__file__).with_suffix(".html"),
            figures=result,
            overall=_overall(result),
            has_short_names=all(len(each.name) <= 12 for each in result.classes),
            confusion_chart=None if fits_a_table else embedded(confusion_figure(result)),
            mistakes=[] if fits_a_table else _commonest_mistakes(result),
            roc_chart=embedded(roc_figure(result)),
            reliability_chart=embedded(reliability_figure(result)),
        )

    def printed_lines(self, result: Classification) -> list[str]:
        overall = [f"{name}: {value}" for name, value in _overall(result).items()]
        notes = filter(None, [result.definition, "The ranges are 95% confidence intervals."])
        return [*_conclusion(result), *overall, *notes]


def _conclusion(figures: Classification) -> list[str]:
    """Sentences on whether the model has learnt anything, and on where it is weakest."""
    present = figures.present
    if len(present) == 1 and figures.auc is None and present[0].images == figures.images:
        return [
            f"All the images are of the class {present[0].name!r}, so they cannot show whether the "
            f"model tells classes apart. It is right on {figures.accuracy.value:.1%} of them."
        ]
    sentences = [_against_guessing(figures)]
    recalls = [each.recall.value if each.recall else 0.0 for each in present]
    if recalls and min(recalls) < max(recalls):
        weakest = present[recalls.index(min(recalls))]
        found = round(min(recalls) * weakest.images)
        sentences.append(
            f"It is weakest on {weakest.name!r}, where it finds {found:,} of {weakest.images:,}."
        )
    if absent := [each.name for each in figures.classes if not each.images]:
        sentences.append(
            f"There are no images of {_some_classes(absent)}, which averages leave out."
        )
    if unopposed := [each.name for each in present if each.specificity is None]:
        sentences.append(
            f"No image is known to lack {_some_classes(unopposed)}, which averages leave out."
        )
    if few := [each.name for each in present if each.units < FEW_UNITS]:
        noun = "images" if figures.units == figures.images else "independent units"
        sentences.append(
            f"The figures for {_some_classes(few)} rest on fewer than {FEW_UNITS} {noun} per class."
        )
    return sentences


def _against_guessing(figures: Classification) -> str:
    predicted = [each for each in figures.classes if each.predicted]
    balanced, chance = figures.balanced_accuracy, figures.chance
    if len(predicted) == 1 and predicted[0].predicted == figures.images:
        verdict = f"The model gives every image the class {predicted[0].name!r}"
    elif not figures.near_chance:
        verdict = "The model does better than guessing"
    elif balanced.low is not None and balanced.low > chance:
        verdict = "The model does only a little better than guessing"
    elif balanced.high is not None and balanced.high < chance:
        verdict = "The model does worse than guessing"
    else:
        verdict = "These images do not show that the model does better than guessing"
    return (
        f"{verdict}: its balanced accuracy is {balanced.value:.1%}, where guessing gives "
        f"{chance:.1%}."
    )


def _some_classes(names: list[str]) -> str:
    return f"{len(names)} classes" if len(names) > _MOST_NAMED else listed(map(repr, names))


def _overall(figures: Classification) -> dict[str, str]:
    """Each figure with its interval, by name."""
    top = f" (top {figures.top_k})" if figures.top_k > 1 else ""
    auc = {"AUC": figures.auc.describe(".3f") if figures.auc else "not defined"}
    return {
        "Images": f"{figures.images:,} {figures.scope}".strip(),
        "Independent units": f"{figures.units:,} (a patient's images, or copies, are one)",
        **figures.described_figures,
        f"Accuracy{top}": figures.accuracy.describe(),
        f"Balanced accuracy{top}": figures.balanced_accuracy.describe(),
        "Majority's share": f"{figures.majority_share:.1%}",
        **({} if "mean_auc" in figures.figures else auc),
        "Calibration error": figures.calibration.ece.describe(".3f"),
    }


def _commonest_mistakes(figures: Classification) -> list[tuple[str, str, int]]:
    """The label, the prediction and the number of images."""
    counts = np.array(figures.confusion_matrix)
    np.fill_diagonal(counts, 0)
    cells = sorted(np.argwhere(counts).tolist(), key=lambda cell: -counts[tuple(cell)])
    return [
        (figures.classes[label].name, figures.classes[predicted].name, counts[label, predicted])
        for label, predicted in cells[:_MOST_MISTAKES]
    ]


def _unit_square(across: str, up: str) -> tuple[Figure, Axes]:
    """With these labels on its axes, and a dotted diagonal."""
    figure = new_figure(3.8, 3.6)
    axes = figure.add_subplot(xlabel=across, ylabel=up, xlim=_UNIT_RANGE, ylim=_UNIT_RANGE)
    axes.plot([0, 1], [0, 1], ls=":", color="0.3")
    return figure, axes


@styled
def roc_figure(figures: Classification) -> Figure | None:
    if not figures.roc_curves:
        return None
    figure, axes = _unit_square("false positive rate", "recall")
    if len(figures.roc_curves) <= MOST_NAMED_CURVES:
        lines = [axes.plot(*rates, lw=1.2)[0] for rates in figures.roc_curves.values()]
        names = drawn_names([each.name for each in figures.classes])
        labels = [cut_name(names[label], label, 24) for label in figures.roc_curves]
        axes.legend(lines, labels, loc="lower right", fontsize=8)
    else:
        for rates in figures.roc_curves.values():
            axes.plot(*rates, lw=0.8, color="C0", alpha=0.3)
    return figure


@styled
def reliability_figure(figures: Classification) -> Figure:
    bins = figures.calibration.bins
    confidence = [each.confidence for each in bins]
    accuracy, low, high = np.array(
        [(each.accuracy.value, each.accuracy.low, each.accuracy.high) for each in bins]
    ).T
    figure, axes = _unit_square(*_CALIBRATION_AXES.get(figures.score_kind, _HIGHEST_SCORE))
    axes.vlines(confidence, low, high, lw=1)
    axes.plot(confidence, accuracy, marker="o", ms=4, lw=1.2)
    return figure


@styled
def confusion_figure(figures: Classification) -> Figure:
    """For more classes than a table can show."""
    counts = np.array(figures.confusion_matrix)[np.ix_(figures.order, figures.order)]
    by = "number" if figures.classes[0].grade is None else "place in their order"
    figure = new_figure(6, 5.2)
    axes = figure.add_subplot()
    shares = counts / counts.sum(axis=1, keepdims=True).clip(min=1)
    picture = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel=f"predicted class, by {by}", ylabel=f"labelled class, by {by}")
    figure.colorbar(picture, label="share of the labelled class", shrink=0.8)
    return figure
