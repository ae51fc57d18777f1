"""Pictures that occur more than once, first those under different labels or in different splits."""

from pathlib import Path

from capsx.core import ANY_AXES, Analysis, AnalysisRun, Section
from capsx.toolkit import Duplicates, counted, find_conflicts, render_section

_MOST_PICTURES, _MOST_COPIES = 200, 10
_MOST_PRINTED_PICTURES, _MOST_PRINTED_COPIES = 10, 5


class DuplicatesAnalysis(Analysis):
    """The pictures that occur more than once, and whether their labels or splits differ."""

    needs_labels = False
    takes_several_labels = True
    spatial_axes = ANY_AXES

    def measure(self, run: AnalysisRun) -> Duplicates:
        return find_conflicts(run.data)

    def section(self, result: Duplicates) -> Section:
        pictures = [*result.conflicts, *result.agreeing]
        return render_section(
            "Duplicates",
            [_conclusion(result)],
            Path(__file__).with_suffix(".html"),
            splits=result.splits,
            pictures=pictures[:_MOST_PICTURES],
            left_out=len(pictures[_MOST_PICTURES:]),
            most_copies=_MOST_COPIES,
        )

    def printed_lines(self, result: Duplicates) -> list[str]:
        lines = [_conclusion(result)]
        mislabelled = [picture for picture in result.conflicts if picture.labels_differ]
        for picture in mislabelled[:_MOST_PRINTED_PICTURES]:
            copies = map(str, picture.copies[:_MOST_PRINTED_COPIES])
            lines.append(f"  One picture: {' = '.join(copies)}")
        if mislabelled[_MOST_PRINTED_PICTURES:]:
            lines.append("  The report lists the others.")
        return lines


def _conclusion(duplicates: Duplicates) -> str:
    count = duplicates.repeated_pictures
    if not count:
        return "No picture was found twice."
    occur = counted(count, "picture occurs", "pictures occur")
    pictures = (*duplicates.conflicts, *duplicates.agreeing)
    kinds = []
    if any(copy.label for picture in pictures for copy in picture.copies):
        kinds.append(f"{duplicates.with_different_labels:,} with different labels")
    if duplicates.splits:
        kinds.append(f"{duplicates.in_different_splits:,} in different splits")
    return f"{occur} more than once{': ' if kinds else ''}{', and '.join(kinds)}."
