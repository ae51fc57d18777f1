"""The shortcut section: its conclusion, its tables and its examples."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from capsx.core import Analysis, AnalysisRun, NotApplicable, Section
from capsx.plugins.analyses.altered_images import describe_sample
from capsx.plugins.analyses.image_classes import short_names, with_known_labels
from capsx.plugins.analyses.shortcut.measuring import Shortcut, ShortcutExample, measure_shortcut
from capsx.plugins.analyses.shortcut.regions import read_region
from capsx.plugins.analyses.shortcut.trials import Hiding, Stamping
from capsx.toolkit import (
    PictureGrid,
    drawn_names,
    in_points,
    in_range,
    read_stamp,
    render_section,
    show_image,
    styled,
    underlying,
)

_MOST_CLASSES = 12
#: A stamp that is resized to less than this many pixels may be at the wrong scale.
_LEAST_SEEN_SIDE = 2
#: The test and its control, in a sentence and as a heading.
_SUBJECTS = {
    "stamp": ("The stamp", "a neutral patch of the same shape"),
    "region": ("Hiding the region", "hiding an equal region elsewhere"),
}
_HEADINGS = {"stamp": ("Stamp", "Neutral patch"), "region": ("Region hidden", "Other hidden")}


class ShortcutAnalysis(Analysis):
    """The predictions that a stamp or a hidden region changes, beside a control's.

    Args:
        stamp: a file, a Pillow image, or a (C, H, W) tensor whose second or fourth channel is alpha.
        region: left, top, right and bottom, as shares of the image. The stamp is put there. With
            no stamp, the region is hidden.
        images: the size of the sample.
    """

    takes_several_labels = True

    def __init__(self, stamp: Any = None, region: Any = None, images: int = 1000) -> None:
        self.stamp, self.images = stamp, in_range("images", images, 1)
        self.region = None if region is None else read_region(region)

    def trial(self, run: AnalysisRun) -> Stamping | Hiding:
        data, indices = run.data, with_known_labels(run.data, run.sample(self.images))
        if self.stamp is not None:
            pixel_range = getattr(underlying(data).preprocessing, "pixel_range", None)
            stamp = read_stamp(self.stamp, pixel_range)
            return Stamping(data, indices, run.seed, stamp, self.region)
        if self.region is None:
            raise NotApplicable("The shortcut test needs a stamp or a region.")
        return Hiding(data, indices, run.seed, self.region)

    def check(self, run: AnalysisRun) -> None:
        self.trial(run)

    def measure(self, run: AnalysisRun) -> Shortcut:
        return measure_shortcut(run, self.trial(run))

    def section(self, result: Shortcut) -> Section:
        test, control = result.test, result.control
        moves = np.sum([test.gained, test.lost, control.gained, control.lost], axis=0)
        moved = [label for label in np.argsort(-moves, kind="stable").tolist() if moves[label]]
        return render_section(
            "Shortcut",
            conclusion(result),
            Path(__file__).with_name("shortcut.html"),
            found=result,
            sample=describe_sample(result.images, result.of_images, result.units),
            headings=_HEADINGS[result.kind],
            labels=sorted(moved[:_MOST_CLASSES]),
            left_out=len(moved[_MOST_CLASSES:]),
        )

    def figures(self, result: Shortcut) -> dict[str, Figure]:
        names = drawn_names(result.classes)
        return {
            f"Image {example.index} unaltered, under the test and under the control": example_figure(
                result, example, pictures, names
            )
            for example, pictures in zip(result.examples, result.pictures, strict=True)
        }

    def printed_lines(self, result: Shortcut) -> list[str]:
        return conclusion(result)


def conclusion(found: Shortcut) -> list[str]:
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


@styled
def example_figure(
    found: Shortcut, example: ShortcutExample, pictures: Tensor, names: list[str]
) -> Figure:
    """One image unaltered, under the test and under the control, over its predicted classes."""
    height, width = pictures.shape[-2:]
    captions = [short_names(found.task, each, names, 16) for each in example.predicted]
    room = 0.2 + 0.14 * (max(map(len, captions)) - 1)
    grid = PictureGrid(
        1, 3, height / width, left=0.06, top=0.46, right=0, caption=room, side=1.3, pixels=width
    )
    count = len(short_names(found.task, example.label, names, 30))
    label = " + ".join(short_names(found.task, example.label, names, 30 // count))
    grid.title(f"Image {example.index}, labelled {label}")
    for column, heading in enumerate(("Unaltered", *_HEADINGS[found.kind])):
        axes = grid.cell(0, column, "→ " + "\n".join(captions[column]))
        if example.predicted[column] != example.predicted[0]:
            axes.texts[0].set(color="#b42318", fontweight="bold")
        grid.title_column(column, heading)
        show_image(axes, pictures[column])
    return grid.figure
