"""Which groups are likely shortcuts. Lengths are in shares of the image's sides."""

from collections.abc import Sequence

import numpy as np

#: How many of a group's peaks must lie at one place.
MOST = 2 / 3
#: Peaks that are on average nearer to the masks than this may be on the lesions' edges.
CLEAR_OF_MASK = 0.05
#: Peaks this near to their median are at one place, and those of a scattered group are far beyond.
NEAR, SCATTERED = 0.08, 0.2
#: A centred subject keeps within this distance of the middle.
SUBJECT_REACH = 0.45
FEWEST_UNITS = 5
#: Reliance on less than this share of the margin is too slight to name, however certain it is.
LEAST_RELIANCE = 0.1


def spread(places: np.ndarray) -> float:
    """The distance from their median within which most of some (N, axes) places lie."""
    distances = np.linalg.norm(places - np.median(places, axis=0), axis=1)
    return float(np.quantile(distances, MOST, method="inverted_cdf"))


def at_one_place(groups: Sequence[np.ndarray]) -> list[bool]:
    """For the (N, axes) places of each group of every class.

    In aligned pictures, such as centred digits, each part of the subject has its usual place. So a
    place counts only at the rim of the picture, or if the groups are otherwise scattered. In signals
    it never counts: the true evidence in a heartbeat or a trial has its own time, even at the ends.
    """
    if not groups or groups[0].shape[1] == 1:
        return [False] * len(groups)
    spreads = [spread(places) for places in groups]
    is_aligned = np.median(np.repeat(spreads, [len(places) for places in groups])) < SCATTERED

    def is_at_rim(places: np.ndarray) -> bool:
        return bool(np.linalg.norm(np.median(places, axis=0) - 0.5) > SUBJECT_REACH)

    return [
        len(places) >= FEWEST_UNITS and own <= NEAR and (not is_aligned or is_at_rim(places))
        for places, own in zip(groups, spreads, strict=True)
    ]


def is_outlined(distances: np.ndarray) -> bool:
    """Whether these images' masks mostly mark something. Those of healthy scans are empty."""
    return bool(np.isfinite(distances).sum() > np.isinf(distances).sum())


def outside_masks(distances: np.ndarray) -> bool | None:
    """For a group's distances to the masks that mark something. None if they are too few to tell.

    A shortcut that may lie anywhere often falls on a large lesion, so a bare majority is enough.
    """
    if len(distances) < FEWEST_UNITS:
        return None
    return bool(np.median(distances) > 0 and distances.mean() > CLEAR_OF_MASK)


def is_relied_on(reliance: float, lowest: float | None, margin: float) -> bool:
    return lowest is not None and lowest > 0 and reliance >= LEAST_RELIANCE * margin
