"""The section that shows what a model has learnt, and its likely shortcuts in words."""

from functools import partial
from pathlib import Path

import numpy as np

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Headline, Section
from capsx.plugins.analyses.evidence.figure import evidence_figure
from capsx.plugins.analyses.evidence.grouping import PEAKS_PER_GROUP
from capsx.plugins.analyses.evidence.measuring import measure_evidence
from capsx.plugins.analyses.evidence.result import Evidence, Group
from capsx.toolkit import counted, cut_name, for_paper, in_range, render_section, thumbnail

_MOST_HEADLINES, _LONGEST_NAME, _MOST_DOTS = 5, 60, 100
_NINTHS = (
    ("at the top left", "at the top", "at the top right"),
    ("on the left", "in the middle", "on the right"),
    ("at the bottom left", "at the bottom", "at the bottom right"),
)


class EvidenceAnalysis(Analysis):
    """The kinds of place that the model looks at for each class, and which are likely shortcuts.

    The peaks of `auto`'s maps are grouped by the trunk's features there. Its relatives are
    [SpRAy](https://doi.org/10.1038/s41467-019-08987-4) and [CRAFT](https://arxiv.org/abs/2211.10154).

    Args:
        images: the size of the sample, which is shared evenly among the predicted classes. By
            default it is 2,000, or 300 if a map takes many passes, as under EM routing.
    """

    needs_labels = False
    spatial_axes = ANY_AXES
    takes_several_labels = True

    def __init__(self, images: int | None = None) -> None:
        self.images = None if images is None else in_range("images", images, 1, 100_000)

    def measure(self, run: AnalysisRun) -> Evidence:
        return measure_evidence(run, self.images)

    def headlines(self, result: Evidence) -> list[Headline]:
        found = [
            Headline(shortcut_sentence(result, label, number), anchor(label, number))
            for label, number in result.shortcuts
        ]
        if len(found) <= _MOST_HEADLINES:
            return found
        shown = found[: _MOST_HEADLINES - 1]
        return [*shown, Headline(f"{len(found) - len(shown):,} more groups are likely shortcuts.")]

    def printed_lines(self, result: Evidence) -> list[str]:
        return [f"Evidence: {' '.join(conclusion(result))}"]

    def section(self, result: Evidence) -> Section:
        drawn = {
            label: each
            for label, each in enumerate(result.classes)
            if each.groups and each.groups[0].crops
        }
        for label, each in drawn.items():
            for_paper(f"evidence {label} {each.name}", partial(evidence_figure, result, label))
        return render_section(
            "Evidence",
            conclusion(result),
            Path(__file__).with_name("evidence.html"),
            found=result,
            drawn=drawn,
            predicted_classes=sum(bool(each.groups) for each in result.classes),
            most_dots=_MOST_DOTS,
            too_few=2 * PEAKS_PER_GROUP,
            anchor=anchor,
            counted=counted,
            thumbnail=thumbnail,
            where=where,
        )


def anchor(label: int, number: int) -> str:
    return f"evidence-{label}-{number + 1}"


def where(found: Evidence, group: Group) -> str:
    """The ninth of the picture that holds most of its peaks, in words."""
    if len(found.input_size) != 2:
        return _in_numbers(group)
    height, width = found.input_size
    if group.at_one_place:
        row, column = group.centre
        return f"at one place {_NINTHS[int(3 * row / height)][int(3 * column / width)]}"
    places = (member.position for member in group.members)
    ninths = [_NINTHS[3 * row // height][3 * column // width] for row, column in places]
    commonest = max(ninths, key=ninths.count)
    return f"mostly {commonest}" if 2 * ninths.count(commonest) > len(ninths) else "in many places"


def _in_numbers(group: Group) -> str:
    """For a signal or a volume, which has no top or left."""
    positions = np.array([member.position for member in group.members])
    if positions.shape[1] == 1:
        first, last = np.quantile(positions, [0.1, 0.9], method="nearest").tolist()
        return (
            f"mostly at sample {first}" if first == last else f"mostly at samples {first} to {last}"
        )
    voxel = f"voxel ({', '.join(f'{place:.0f}' for place in group.centre)})"
    return f"at one place, near {voxel}" if group.at_one_place else f"with its median at {voxel}"


def shortcut_sentence(found: Evidence, label: int, number: int) -> str:
    of_class = found.classes[label]
    group, name = of_class.groups[number], cut_name(of_class.name, label, _LONGEST_NAME)
    place = where(found, group)
    doubt = ""
    if group.outside_masks:
        place = f"outside the masks, {place}"
        if not found.labelled:
            doubt = f" It is none if {name!r} means that nothing is there, which only labels tell."
    return (
        f"Likely shortcut: in {group.share:.0%} of the {found.noun}s that it calls {name!r} "
        f"({len(group.members):,} of {of_class.images:,}), the model relies on something that lies "
        f"{place} (group {number + 1}).{doubt}"
    )


def conclusion(found: Evidence) -> list[str]:
    groups = [group for each in found.classes for group in each.groups]
    if not groups:
        return ["Every map is blank, so nothing can be said of where the model looks."]
    sentences = [
        f"The places that the model looks at most in {counted(found.images, found.noun)} fall into "
        f"{counted(len(groups), 'group')}."
    ]
    if found.fold:
        sentences.append(
            f"The folds share no frozen trunk, so these are fold {found.fold}'s {found.noun}s alone."
        )
    if found.unread_masks:
        sentences.append(f"The masks were not used. {found.unread_masks}")
    if count := len(found.shortcuts):
        verdict = "is a likely shortcut" if count == 1 else "are likely shortcuts"
        return [
            *sentences,
            f"Of these, {count:,} {verdict}. Look at the crops before you conclude.",
        ]
    has_masks = any(group.masked_images for group in groups)
    if len(found.input_size) == 1 and not has_masks:
        return [
            *sentences,
            "With no masks, none can be called a shortcut, since a signal's true evidence often "
            "has a fixed time too. Look at the crops.",
        ]
    sentences.append(
        "None was shown to be a likely shortcut, which does not prove that there is none."
    )
    if has_masks:
        missed = "one inside the masks, such as calipers"
    else:
        missed = "one that moves about or lies on the subject, since there are no masks"
    return [*sentences, f"A rare or faint one is missed, and so is {missed}. Look at the crops."]
