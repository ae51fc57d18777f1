"""The section that shows what each dimension of a class capsule encodes."""

from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import cast

from matplotlib.figure import Figure

from capsx.core import Analysis, AnalysisRun, CapsxError, Section
from capsx.plugins.analyses.dimensions.figure import class_figure
from capsx.plugins.analyses.dimensions.measuring import (
    DEFAULT_CLASSES,
    FEWEST_UNITS,
    MOST_DIMENSIONS,
    Dimensions,
    measure_dimensions,
)
from capsx.toolkit import class_index, counted, drawn_names, in_range, listed, render_section

MOST_CLASSES, MOST_ROWS = 48, 320
#: Dimensions are said to move together if one direction holds this share of their variance. Few
#: units lie near a line by chance.
_MOSTLY, _UNITS_TO_JUDGE = 0.75, 12
_NAMES_LISTED = 6


class DimensionsAnalysis(Analysis):
    """What each dimension of a class capsule encodes: its two ends, and the decoder's sweep.

    The sweep is that of Figure 4 in <https://arxiv.org/abs/1710.09829>, over the range that real
    images reach.

    Args:
        classes: a class's name or index, or a list of up to 48. By default the ten largest.
        dimensions: how many of each class's dimensions are drawn, up to 64, from the one that
            varies most. By default the classes share 48 rows.
    """

    requires = frozenset({"class-capsules"})
    takes_several_labels = True

    def __init__(
        self, classes: str | int | Sequence[str | int] | None = None, dimensions: int | None = None
    ) -> None:
        is_one = not isinstance(classes, list | tuple | range | None)
        self.classes = cast("Sequence[str | int] | None", [classes] if is_one else classes)
        if self.classes is not None and not 1 <= len(self.classes) <= MOST_CLASSES:
            raise CapsxError(
                f"classes must name 1 to {MOST_CLASSES} classes, but names {len(self.classes):,}."
            )
        if dimensions is not None:
            in_range("dimensions", dimensions, 1, MOST_DIMENSIONS)
        self.dimensions = dimensions

    def check(self, run: AnalysisRun) -> None:
        count = len(self._labels(run) or run.data.classes[:DEFAULT_CLASSES])
        if self.dimensions and count * self.dimensions > MOST_ROWS:
            raise CapsxError(
                f"{self.dimensions} dimensions of {count} classes are more than the {MOST_ROWS} "
                "rows that a page can hold. Give fewer dimensions, or choose with classes=."
            )

    def measure(self, run: AnalysisRun) -> Dimensions:
        return measure_dimensions(run, self._labels(run), self.dimensions)

    def _labels(self, run: AnalysisRun) -> list[int] | None:
        if self.classes is None:
            return None
        return list(dict.fromkeys(class_index(each, run.data.classes) for each in self.classes))

    def section(self, result: Dimensions) -> Section:
        return render_section(
            "Dimensions",
            _conclusion(result),
            Path(__file__).with_name("dimensions.html"),
            found=result,
            is_drawn=any(each.pictures for each in result.classes),
            left_out=_left_out(result),
        )

    def figures(self, result: Dimensions) -> dict[str, Figure]:
        names = drawn_names(result.class_names)
        return {
            f"The dimensions of class {each.label}, {each.name!r}": class_figure(
                each, names[each.label]
            )
            for each in result.classes
            if each.pictures
        }


def _conclusion(found: Dimensions) -> list[str]:
    if not found.classes:
        return ["There are too few images to show what the dimensions encode."]
    sentences = [f"A class capsule has {found.size} dimensions."]
    if varying := [each for each in found.classes if each.varying]:
        share = median(each.confidence_share for each in varying)
        whose = "the median class" if len(varying) > 1 else _named([varying[0].name])
        sentences.append(
            f"In {whose}, {share:.0%} of their variance merely follows the capsule's length and "
            "score. The figures show the rest."
        )
    if together := [
        each.name
        for each in varying
        if each.units >= _UNITS_TO_JUDGE and (each.main_share or 0) >= _MOSTLY
    ]:
        sentences.append(
            f"In {_named(together)}, one direction holds at least {_MOSTLY:.0%} of that rest, so "
            "the rows mostly show one property, and not one each."
        )
    sweeps = [row.decoded for each in varying for row in each.pictures if row.decoded is not None]
    if sweeps:
        change = median(float((each[-1] - each[0]).abs().max()) for each in sweeps)
        sentences.append(
            "From end to end of the median sweep, the decoder changes a pixel by at most "
            f"{change:.0%} of the range from black to white."
        )
    if flat := [each.name for each in found.classes if not each.varying]:
        sentences.append(
            f"In {_named(flat)}, nothing varies apart from the capsule's length and score, so "
            "there is nothing to draw."
        )
    return sentences


def _left_out(found: Dimensions) -> list[str]:
    sentences = []
    if cut := [len(each.pictures) for each in found.classes if len(each.pictures) < each.varying]:
        most = max(each.varying for each in found.classes)
        sentences.append(
            f"A figure has only the {counted(cut[0], 'dimension')} with the most variance, and the "
            "option dimensions= draws more. inspect.json lists the ends of "
            f"{'all' if most <= MOST_DIMENSIONS else f'the first {MOST_DIMENSIONS}'}."
        )
    if any(0 < each.varying < (found.size or 0) for each in found.classes):
        sentences.append("Dimensions in which nothing else varies are left out.")
    if found.not_chosen:
        sentences.append(
            f"The option classes= chooses the classes, by default the {DEFAULT_CLASSES} largest. "
            f"It leaves out {_named(found.not_chosen)}."
        )
    if found.too_small:
        sentences.append(
            f"It takes {FEWEST_UNITS} independent images of a class, which leaves out "
            f"{_named(found.too_small)}."
        )
    return sentences


def _named(names: Sequence[str]) -> str:
    noun = "class" if len(names) == 1 else "classes"
    return f"the {noun} {listed(map(repr, names), _NAMES_LISTED)}"
