"""An inspection in words: its conclusions, and the lines that the command prints."""

from pathlib import Path

from capsx.stats.classification import ClassFigures, Classification
from capsx.study.inspection import routing_text
from capsx.study.inspection.duplicate_conflicts import Copy, Duplicates
from capsx.study.inspection.result import Inspection
from capsx.study.inspection.robustness_section import robustness_conclusion
from capsx.study.inspection.shortcut_section import shortcut_conclusion

#: A class with fewer images than this is pointed out.
FEW_IMAGES = 10
_MOST_NAMED, _MOST_COPIES, _MOST_PICTURES = 3, 5, 10


def classification_conclusion(figures: Classification) -> list[str]:
    """Sentences on whether the model has learnt anything, and on where it is weakest."""
    present = figures.present
    if len(present) == 1:
        return [
            f"All the images are of the class {present[0].name!r}, so they cannot show whether the "
            f"model tells classes apart. It is right on {figures.accuracy.value:.1%} of them."
        ]
    sentences = [_against_guessing(figures)]
    weakest = min(present, key=_recall)
    if _recall(weakest) < max(map(_recall, present)):
        found = round(_recall(weakest) * weakest.images)
        sentences.append(
            f"It is weakest on {weakest.name!r}, where it finds {found:,} of {weakest.images:,}."
        )
    if absent := [each.name for each in figures.classes if not each.images]:
        sentences.append(
            f"There are no images of {_some_classes(absent)}, which averages leave out."
        )
    if few := [each.name for each in present if each.images < FEW_IMAGES]:
        sentences.append(
            f"The figures for {_some_classes(few)} rest on fewer than {FEW_IMAGES} images per class."
        )
    return sentences


def _against_guessing(figures: Classification) -> str:
    predicted = [each.name for each in figures.classes if each.predicted]
    balanced = figures.balanced_accuracy
    chance = min(1.0, figures.top_k / len(figures.present))
    if len(predicted) == 1:
        verdict = f"The model gives every image the class {predicted[0]!r}"
    elif balanced.low is not None and balanced.low > chance:
        is_near = balanced.value < chance + 0.2 * (1 - chance)  # a fifth of the way to perfect
        verdict = f"The model does {'only a little ' if is_near else ''}better than guessing"
    elif balanced.high is not None and balanced.high < chance:
        verdict = "The model does worse than guessing"
    else:
        verdict = "These images do not show that the model does better than guessing"
    return (
        f"{verdict}: its balanced accuracy is {balanced.value:.1%}, where guessing gives "
        f"{chance:.1%}."
    )


def _recall(figures: ClassFigures) -> float:
    return figures.recall.value if figures.recall else 0.0


def _some_classes(names: list[str]) -> str:
    return f"{len(names)} classes" if len(names) > _MOST_NAMED else " and ".join(map(repr, names))


def overall_figures(figures: Classification) -> dict[str, str]:
    """Each figure with its interval, by name."""
    top = f" (top {figures.top_k})" if figures.top_k > 1 else ""
    return {
        f"Accuracy{top}": figures.accuracy.describe(),
        f"Balanced accuracy{top}": figures.balanced_accuracy.describe(),
        "Majority's share": f"{figures.majority_share:.1%}",
        "AUC": figures.auc.describe(".3f") if figures.auc else "not defined",
        "Calibration error": figures.calibration.ece.describe(".3f"),
    }


def duplicates_conclusion(duplicates: Duplicates) -> str:
    count = duplicates.repeated_pictures
    if not count:
        return "No picture was found twice."
    occur = "1 picture occurs" if count == 1 else f"{count:,} pictures occur"
    kinds = f"{duplicates.with_different_labels:,} with different labels"
    if duplicates.splits:
        kinds += f", and {duplicates.in_different_splits:,} in different splits"
    return f"{occur} more than once: {kinds}."


def _describe_copy(copy: Copy) -> str:
    name = Path(copy.path).name if copy.path else f"image {copy.index}"
    return f"{name} [{copy.label}, {copy.split}]" if copy.split else f"{name} [{copy.label}]"


def scored_images(inspection: Inspection) -> str:
    """How many images were scored, and which."""
    facts = [f"{inspection.classification.images:,}"]
    if inspection.split:
        facts.append(f"of the {inspection.split} split")
    if inspection.folds:
        facts.append(f"scored out of fold ({inspection.folds} folds)")
    return " ".join(facts)


def summary(inspection: Inspection) -> list[str]:
    """The lines that `capsx inspect` prints."""
    figures, duplicates = inspection.classification, inspection.duplicates
    lines = [*classification_conclusion(figures), f"Images: {scored_images(inspection)}"]
    lines += [f"{name}: {value}" for name, value in overall_figures(figures).items()]
    lines += routing_text.summary(inspection)
    lines.append("The ranges are 95% confidence intervals.")
    if inspection.robustness:
        lines += robustness_conclusion(inspection.robustness)
    if inspection.shortcut:
        lines += shortcut_conclusion(inspection.shortcut)
    if duplicates:
        lines.append(duplicates_conclusion(duplicates))
        mislabelled = [picture for picture in duplicates.conflicts if picture.labels_differ]
        for picture in mislabelled[:_MOST_PICTURES]:
            copies = [_describe_copy(copy) for copy in picture.copies[:_MOST_COPIES]]
            lines.append(f"  One picture: {' = '.join(copies)}")
        if mislabelled[_MOST_PICTURES:]:
            lines.append("  The report lists the others.")
    return lines
