"""Dividing recordings, whose windows are too alike to lie on both sides of a split."""

from capsx.core.errors import CapsxError
from capsx.data.splits.even_parts import groups_per_class
from capsx.data.splits.splitter import Part
from capsx.data.views import underlying
from capsx.drawing.words import listed


def are_recordings(data: Part) -> bool:
    """Whether the items are windows, and their groups are recordings or stretches of them."""
    return data.labelled and getattr(underlying(data), "are_windows", False)


def check_recordings(data: Part) -> None:
    """Refuse to divide data in which some class has one recording."""
    if not are_recordings(data):
        return
    lone = [data.classes[label] for label in (groups_per_class(data) == 1).nonzero()[0]]
    if lone:
        raise CapsxError(
            f"{data.name} has only one recording of {listed(lone, 10)}, so none can be held out. A "
            "split by time would learn from some stretches of a recording and score others. That "
            "shows whether a model knows the recording again, and often gives nearly 100% where "
            "a new recording gives far less. Test on other recordings if you have any; or allow "
            "it with the data set's option split_by_time=true."
        )
