"""The shortcut test: how many predictions a stamp or a region changes, beside a control."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.core import Dataset
from capsx.data.splits.sampling import stratified_order
from capsx.data.views import underlying
from capsx.stats import intervals
from capsx.stats.intervals import Estimate
from capsx.stats.paired_shares import difference_of_shares
from capsx.study.inspection.altered_images import Answers, classify_versions, sampled_indices
from capsx.study.inspection.regions import read_region
from capsx.study.inspection.shortcut_trials import Hiding, Stamping
from capsx.study.inspection.shortcut_values import Effect, Shortcut, ShortcutExample
from capsx.study.inspection.stamps import read_stamp

MOST_IMAGES, EXAMPLES = 1000, 6
_UNALTERED, _TEST, _CONTROL = range(3)


def plan_shortcut(
    data: Dataset, stamp: Any = None, region: Any = None, seed: int = 0, count: int | None = None
) -> Stamping | Hiding | None:
    """Check what the user gave, before any model runs. None if that is neither stamp nor region."""
    if stamp is None and region is None:
        return None
    indices = sampled_indices(data, count or MOST_IMAGES, seed)
    if stamp is None:
        return Hiding(data, indices, seed, read_region(region))
    place = None if region is None else read_region(region)
    pixel_range = getattr(underlying(data).preprocessing, "pixel_range", None)
    return Stamping(data, indices, seed, read_stamp(stamp, pixel_range), place)


def measure_shortcut(scorers: FoldModels, trial: Stamping | Hiding) -> Shortcut:
    data, indices, class_count = trial.data, trial.indices, scorers.models[0].num_classes

    def versions(rows: list[int]) -> Tensor:
        return torch.stack([trial.versions(row) for row in rows], dim=1)

    answers = classify_versions(scorers, data, indices, versions, "Testing the shortcut")
    predicted = answers.predicted
    is_changed = predicted != predicted[_UNALTERED]
    test, control = (_effect(answers, version, class_count) for version in (_TEST, _CONTROL))
    excess = difference_of_shares(is_changed[_TEST], is_changed[_CONTROL])

    extra_gains = np.subtract(test.gained, control.gained)
    towards, excess_towards = None, None
    if extra_gains.max() > 0:
        towards = int(extra_gains.argmax())
        moved = is_changed & (predicted == towards)
        excess_towards = difference_of_shares(
            moved[_TEST], moved[_CONTROL], chosen_among=class_count
        )

    shown = _example_places(is_changed, data.labels.numpy()[indices])
    return Shortcut(
        kind=trial.kind,
        region=trial.region,
        seen_size=trial.seen_size,
        images=len(indices),
        of_images=len(data),
        classes=list(data.classes),
        predicted=np.bincount(predicted[_UNALTERED], minlength=class_count).tolist(),
        accuracy=intervals.share(answers.correct[_UNALTERED].sum(), len(indices)),
        test=test,
        control=control,
        excess=excess,
        towards=towards,
        excess_towards=excess_towards,
        matters=_is_above_zero(excess) or _is_above_zero(excess_towards),
        examples=[
            ShortcutExample(
                index=int(data.source_indices[indices[place]]),
                label=int(data.labels[indices[place]]),
                predicted=predicted[:, place].tolist(),
            )
            for place in shown
        ],
        pictures=torch.stack([trial.versions(int(indices[place])) for place in shown]),
    )


def _effect(answers: Answers, version: int, class_count: int) -> Effect:
    before, after = answers.predicted[_UNALTERED], answers.predicted[version]
    is_changed = after != before
    return Effect(
        changes=int(is_changed.sum()),
        changed=intervals.share(is_changed.sum(), len(after)),
        accuracy=intervals.share(answers.correct[version].sum(), len(after)),
        gained=np.bincount(after[is_changed], minlength=class_count).tolist(),
        lost=np.bincount(before[is_changed], minlength=class_count).tolist(),
    )


def _is_above_zero(estimate: Estimate | None) -> bool:
    return estimate is not None and estimate.low is not None and estimate.low > 0


def _example_places(is_changed: np.ndarray, labels: np.ndarray) -> list[int]:
    """First the images that only the test changes, with the labels taking turns."""
    by_test_alone = is_changed[_TEST] & ~is_changed[_CONTROL]
    chosen: list[int] = []
    for group in (by_test_alone, ~by_test_alone):
        places = np.flatnonzero(group)
        if len(places):
            order = stratified_order(torch.from_numpy(labels[places]), seed=0, balanced=True)
            chosen += places[order.numpy()][:EXAMPLES].tolist()
    return chosen[:EXAMPLES]
