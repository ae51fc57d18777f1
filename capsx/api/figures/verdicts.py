"""What figures and printed lines say about the checks of maps."""

from collections.abc import Sequence

from capsx.core import Explanation
from capsx.core.options import Spec
from capsx.drawing.heatmaps import Caption
from capsx.drawing.words import counted, listed

_PASSED_COLOUR, _FAILED_COLOUR = "#0b5394", "#b3261e"
_CELLS = {1: "samples", 2: "pixels", 3: "voxels"}
_MEANING = (
    "Shift test: a map passes if hiding its top 5% of {cells} costs the class more than hiding that "
    "shape at each of 19 other places. A map placed at random passes up to 1 time in 20. A pass "
    "does not show that the map is complete or the model right. A failure can also mean that the "
    "evidence is spread out."
)


def verdict(result: Explanation, row: int) -> str:
    """As `passed, p = 0.05`, for a result that was checked."""
    assert result.passed is not None and result.p_values is not None
    return f"{'passed' if result.passed[row] else 'failed'}, p = {result.p_values[row]:.2f}"


def captions(result: Explanation, rows: Sequence[int]) -> list[Caption]:
    """The verdicts of these rows; none if the result was not checked."""
    if result.passed is None:
        return []
    colours = [_PASSED_COLOUR if result.passed[row] else _FAILED_COLOUR for row in rows]
    return [
        Caption(verdict(result, row), colour) for row, colour in zip(rows, colours, strict=True)
    ]


def tally(result: Explanation) -> str:
    assert result.passed is not None
    maps = counted(len(result.passed), "map")
    return f"{result.method}: {int(result.passed.sum()):,} of {maps} passed the check"


def meaning(results: Sequence[Explanation]) -> str:
    """What the verdicts do and do not say; empty if nothing was checked."""
    checked = [result for result in results if result.passed is not None]
    if not checked:
        return ""
    others = [Spec.name_in(each.method) for each in checked if not each.explainer.shows_evidence]
    sentences = _MEANING.format(cells=" or ".join(dict.fromkeys(map(_cells, checked))))
    if not all(each.explainer.map_domain.is_input_grid for each in checked):
        sentences += " In frequency, a map of the signal's loudest bands may pass as well."
    if not others:
        return sentences
    names = listed(dict.fromkeys(others))
    return (
        f"{sentences} Maps by {names} do not claim to be evidence for a class, and need not pass."
    )


def _cells(result: Explanation) -> str:
    on_grid = result.explainer.map_domain.is_input_grid
    return _CELLS[result.images.ndim - 2] if on_grid else "Fourier coefficients"
