"""Count the predictions that the test and its control change."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from capsx.core import NOT_IN_JSON, AnalysisRun, Task
from capsx.plugins.analyses.altered_images import Answers, changed_from_first, classify_versions
from capsx.plugins.analyses.image_classes import Label
from capsx.plugins.analyses.shortcut.regions import Region
from capsx.plugins.analyses.shortcut.trials import Hiding, Stamping
from capsx.toolkit import Estimate, difference_of_shares, share_of, stratified_order

EXAMPLES = 6
_UNALTERED, _TEST, _CONTROL = range(3)


@dataclass(frozen=True)
class Effect:
    """What one alteration does to the predictions."""

    changes: int  #: how many differ from the unaltered images'
    changed: Estimate  #: their share
    accuracy: Estimate
    gained: list[int]  #: for each class, the predictions that changed to it
    lost: list[int]  #: for each class, the predictions that changed from it


@dataclass(frozen=True)
class ShortcutExample:
    index: int  #: in the whole split
    label: Label
    predicted: list[Label]  #: unaltered, under the test and under the control


@dataclass(frozen=True)
class Shortcut:
    """The effect of adding a stamp or of hiding a region, beside that of a control."""

    kind: str  #: `stamp` or `region`
    region: Region | None  #: what was hidden, or where the stamp was put; None for anywhere
    #: The height and width of the stamp or the region, in pixels of the model's input.
    seen_size: tuple[float, float]
    images: int  #: in the sample
    of_images: int  #: in the data set
    units: int  #: the independent ones in the sample
    classes: list[str]
    predicted: list[int]  #: for each class, its predictions among the unaltered images
    accuracy: Estimate  #: of the unaltered images
    test: Effect
    control: Effect
    #: The share that the test changes, less the control's, with a paired interval.
    excess: Estimate
    #: The class that gains most beyond the control; None if none gains more than under it.
    towards: int | None
    #: `excess`, of changes to that class. Its interval allows for the choice among the classes.
    excess_towards: Estimate | None
    #: Whether either interval lies above zero.
    matters: bool
    examples: list[ShortcutExample]
    #: (examples, 3, C, H, W): unaltered, under the test and under the control.
    pictures: Tensor = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    task: Task = field(repr=False, compare=False, metadata=NOT_IN_JSON)


def measure_shortcut(run: AnalysisRun, trial: Stamping | Hiding) -> Shortcut:
    data, indices, class_count = trial.data, trial.indices, run.models[0].num_classes

    def versions(images: Tensor, rows: list[int]) -> Tensor:
        return torch.stack(list(map(trial.versions, images, rows)), dim=1)

    answers = classify_versions(run, indices, versions)
    predicted, ids = answers.predicted, run.group_ids[indices]
    is_changed = changed_from_first(predicted)
    named = np.stack([run.task.present(each, class_count) for each in torch.from_numpy(predicted)])
    test, control = (_effect(answers, named, version, ids) for version in (_TEST, _CONTROL))
    excess = difference_of_shares(is_changed[_TEST], is_changed[_CONTROL], group_ids=ids)

    extra_gains = np.subtract(test.gained, control.gained)
    towards, excess_towards = None, None
    if extra_gains.max() > 0:
        towards = int(extra_gains.argmax())
        moved = named[:, :, towards] & ~named[_UNALTERED, :, towards]
        excess_towards = difference_of_shares(
            moved[_TEST], moved[_CONTROL], chosen_among=class_count, group_ids=ids
        )

    shown = _example_places(is_changed, run.task.strata(data.labels).numpy()[indices])
    shown_indices = indices[shown].tolist()
    return Shortcut(
        kind=trial.kind,
        region=trial.region,
        seen_size=trial.seen_size,
        images=len(indices),
        of_images=len(data),
        units=len(np.unique(ids)),
        classes=list(data.classes),
        predicted=named[_UNALTERED].sum(axis=0).tolist(),
        accuracy=share_of(answers.correct[_UNALTERED], ids),
        test=test,
        control=control,
        excess=excess,
        towards=towards,
        excess_towards=excess_towards,
        matters=_is_above_zero(excess) or _is_above_zero(excess_towards),
        examples=[
            ShortcutExample(
                index=int(data.source_indices[indices[place]]),
                label=data.labels[indices[place]].tolist(),
                predicted=predicted[:, place].tolist(),
            )
            for place in shown
        ],
        pictures=versions(data.batch(shown_indices)[0], shown_indices).transpose(0, 1),
        task=run.task,
    )


def _effect(answers: Answers, named: np.ndarray, version: int, group_ids: np.ndarray) -> Effect:
    """`named` is (3, N, J) bool, the classes that are predicted in each version."""
    before, after = named[_UNALTERED], named[version]
    is_changed = (after != before).any(axis=1)
    return Effect(
        changes=int(is_changed.sum()),
        changed=share_of(is_changed, group_ids),
        accuracy=share_of(answers.correct[version], group_ids),
        gained=(after & ~before).sum(axis=0).tolist(),
        lost=(before & ~after).sum(axis=0).tolist(),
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
