"""Which map goes in which cell of a figure that has a row for each image."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from capsx.api.figures import verdicts
from capsx.core import Explanation
from capsx.core.options import Spec
from capsx.drawing.fonts import drawn_names
from capsx.drawing.heatmaps import Caption

_PLAIN = Caption("", "0.25")


@dataclass(frozen=True, eq=False)
class Column:
    """One method's maps: for each image, that of its first class, or of its second, and so on."""

    result: Explanation
    #: For each image of the figure, its row in `result`; None if it has no more classes.
    rows: Sequence[int | None]
    #: Whether each caption names its class, which the title of a row of several maps cannot.
    names_classes: bool

    def captions(self) -> list[Caption]:
        if self.result.passed is None and not self.names_classes:
            return []
        return [_PLAIN if row is None else self._caption(row) for row in self.rows]

    def _caption(self, row: int) -> Caption:
        result = self.result
        check = (verdicts.captions(result, [row]) or [_PLAIN])[0]
        if not self.names_classes:
            return check
        name = drawn_names(result.classes)[int(result.targets[row])]
        lines = [f"class {name}", f"score {result.scores[row]:.2f}", check.text]
        if row in result.stand_ins:
            lines.append(f"map by {Spec.name_in(result.stand_ins[row])}")
        return Caption("\n".join(filter(None, lines)), check.colour)


def are_side_by_side(results: Sequence[Explanation]) -> bool:
    """Whether any image has more than one map by a method."""
    return any(result.per_class is not result for result in results)


def rows_of_image(result: Explanation, image: int) -> list[int]:
    """The rows in `result.per_class` of the image in row `image` of `result`."""
    if result.per_class is result:
        return [image]
    return (result.per_class.image_indices == image).nonzero()[:, 0].tolist()


def columns_of(results: Sequence[Explanation], images: Sequence[int]) -> list[Column]:
    """For each result, as many columns as the most classes that one of these images has."""
    return [
        Column(result.per_class, rows, are_side_by_side(results))
        for result in results
        for rows in zip_longest(*(rows_of_image(result, image) for image in images))
    ]
