"""The images on which the models of one data set can be compared."""

from collections import defaultdict

from capsx.runner.results.cells import Cell
from capsx.runner.results.manifest import OK, Experiment


def shared_indices(subjects: list[Experiment], cells: list[Cell]) -> dict[int, set[int]]:
    """By its position, for each subject that scored more than the shared images: their indices."""
    scored: dict[int, set[int]] = defaultdict(set)
    for cell in cells:
        if cell.status == OK:
            scored[id(cell.subject)].update(cell.indices.tolist())
    own = {position: scored[id(s)] for position, s in enumerate(subjects) if id(s) in scored}

    narrowed: dict[int, set[int]] = {}
    for group in _comparable({position: subjects[position] for position in own}):
        shared = set.intersection(*(own[position] for position in group))
        narrowed |= {position: shared for position in group if own[position] != shared}
    return narrowed


def _comparable(subjects: dict[int, Experiment]) -> list[list[int]]:
    """The positions of subjects that number the same images in the same way.

    The first release numbered a held-out part's images within that part. Such a subject has no
    `indices`, and classified fewer images than a given model did.
    """
    sizes: dict[str, set[int | None]] = defaultdict(set)
    for subject in subjects.values():
        if not subject.indices:
            sizes[subject.dataset].add(subject.images)
    groups: dict[tuple[str, int | None], list[int]] = defaultdict(list)
    for position, subject in subjects.items():
        size = subject.images if len(sizes[subject.dataset]) > 1 else None
        groups[subject.dataset, size].append(position)
    return list(groups.values())
