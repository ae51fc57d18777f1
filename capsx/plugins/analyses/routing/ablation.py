"""The same images, scored with routing and with it switched off."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from capsx.plugins.analyses.altered_images import changed_from_first
from capsx.toolkit import Estimate, difference_of_shares, in_points, share_of


@dataclass(frozen=True)
class Ablation:
    """The same images, scored with routing and with uniform couplings."""

    images: int
    with_routing: Estimate  #: the accuracy
    without_routing: Estimate
    gain: Estimate  #: the first accuracy less the second, with a paired interval
    changed_images: int  #: those whose prediction differs
    changed: Estimate  #: their share
    #: The labelled class whose share of changes has the highest lower bound; None if none change.
    most_changed_class: str | None
    changed_in_that_class: Estimate | None


def compare_predictions(
    predicted: np.ndarray,
    correct: np.ndarray,
    present: np.ndarray,
    classes: Sequence[str],
    group_ids: np.ndarray,
) -> Ablation:
    """`predicted` and `correct` have a row with routing, and one without. `present` is (N, J) bool."""
    is_changed = changed_from_first(predicted)[1]
    by_class = {
        classes[label]: share_of(is_changed[present[:, label]], group_ids[present[:, label]])
        for label in np.flatnonzero(present[is_changed].any(axis=0)).tolist()
    }
    most = max(by_class, key=lambda name: by_class[name].low or 0, default=None)
    return Ablation(
        images=len(present),
        with_routing=share_of(correct[0], group_ids),
        without_routing=share_of(correct[1], group_ids),
        gain=difference_of_shares(correct[0], correct[1], group_ids=group_ids),
        changed_images=int(is_changed.sum()),
        changed=share_of(is_changed, group_ids),
        most_changed_class=most,
        changed_in_that_class=None if most is None else by_class[most],
    )


def ablation_figures(ablation: Ablation, top_k: int) -> dict[str, str]:
    accuracy = f"Accuracy (top {top_k})" if top_k > 1 else "Accuracy"
    figures = {
        f"{accuracy} with routing": ablation.with_routing.describe(),
        f"{accuracy} without routing": ablation.without_routing.describe(),
        "Gain from routing": in_points(ablation.gain),
        "Predictions that change": ablation.changed.describe(),
    }
    if in_class := ablation.changed_in_that_class:
        figures[f"Predictions that change in {ablation.most_changed_class!r}"] = in_class.describe()
    return figures
