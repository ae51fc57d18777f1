"""The shortcut section of an inspection: its conclusion, its tables and its examples."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from capsx.drawing.figures import PictureGrid, show_image, styled, wrapped
from capsx.drawing.fonts import drawn_names
from capsx.drawing.pages import embedded
from capsx.stats.paired_shares import in_points
from capsx.study.inspection.sample_text import sample
from capsx.study.inspection.shortcut_values import Shortcut, ShortcutExample

_MOST_CLASSES = 12
#: A stamp that is resized to less than this many pixels may be at the wrong scale.
_LEAST_SEEN_SIDE = 2
#: The test and its control, in a sentence and as a heading.
_SUBJECTS = {
    "stamp": ("The stamp", "a neutral patch of the same shape"),
    "region": ("Hiding the region", "hiding an equal region elsewhere"),
}
_HEADINGS = {"stamp": ("Stamp", "Neutral patch"), "region": ("Region hidden", "Other hidden")}


def shortcut_conclusion(found: Shortcut) -> list[str]:
    test, control = _SUBJECTS[found.kind]
    sentences = [
        _verdict(found),
        f"{test} changes {found.test.changes:,} of {found.images:,} predictions "
        f"({found.test.changed.value:.1%}), and {control} changes {found.control.changes:,} "
        f"({found.control.changed.value:.1%}): a difference of {in_points(found.excess)}.",
    ]
    if found.towards is not None and found.excess_towards and (found.excess_towards.low or 0) > 0:
        sentences.append(
            f"It moves them most towards {found.classes[found.towards]!r}: "
            f"{found.test.gained[found.towards]:,}, against the control's "
            f"{found.control.gained[found.towards]:,}."
        )
    elif found.matters:
        sentences.append("No one class is shown to gain from it.")
    elif (found.control.changed.low or 0) > 0.1:
        sentences.append("The control itself changes so many that it could hide a shortcut.")
    if found.kind == "stamp" and max(found.seen_size) < _LEAST_SEEN_SIDE:
        sentences.append(
            f"The model sees the stamp under {_LEAST_SEEN_SIDE} pixels long, so check that it is "
            "at the scale of the images' files."
        )
    return sentences


def _verdict(found: Shortcut) -> str:
    if found.kind == "stamp":
        if found.matters:
            return "The stamp sways the model."
        return "These images do not show that the stamp sways the model."
    if found.matters:
        return "The model relies on this region."
    return "These images do not show that the model relies on this region more than on others."


def shortcut_section(found: Shortcut) -> dict[str, Any]:
    test, control = found.test, found.control
    moves = np.sum([test.gained, test.lost, control.gained, control.lost], axis=0)
    moved = [label for label in np.argsort(-moves, kind="stable").tolist() if moves[label]]
    names = drawn_names(found.classes)
    return {
        "conclusion": " ".join(shortcut_conclusion(found)),
        "found": found,
        "sample": sample(found.images, found.of_images),
        "headings": _HEADINGS[found.kind],
        "labels": sorted(moved[:_MOST_CLASSES]),
        "left_out": len(moved[_MOST_CLASSES:]),
        "examples": [
            embedded(example_figure(found.kind, example, pictures, names))
            for example, pictures in zip(found.examples, found.pictures, strict=True)
        ],
    }


@styled
def example_figure(
    kind: str, example: ShortcutExample, pictures: Tensor, names: list[str]
) -> Figure:
    """One image unaltered, under the test and under the control, over its predicted classes."""
    height, width = pictures.shape[-2:]
    grid = PictureGrid(
        1, 3, height / width, left=0.06, top=0.46, right=0, caption=0.3, side=1.3, pixels=width
    )
    grid.title(f"Image {example.index}, labelled {wrapped(names[example.label], 30, lines=1)}")
    for column, heading in enumerate(("Unaltered", *_HEADINGS[kind])):
        predicted = example.predicted[column]
        axes = grid.cell(0, column, wrapped(f"→ {names[predicted]}", 18, lines=2))
        if predicted != example.predicted[0]:
            axes.texts[0].set(color="#b42318", fontweight="bold")
        grid.title_column(column, heading)
        show_image(axes, pictures[column])
    return grid.figure
