"""Each fold is trained, classified and scored apart. Here an experiment's folds are taken together."""

from collections import defaultdict
from dataclasses import replace

import torch
from torch import Tensor

from capsx.core.errors import describe
from capsx.runner.execute.classification import ModelPredictions
from capsx.runner.execute.preparation import TaskQueue
from capsx.runner.execute.selection import choose_images
from capsx.runner.plan.grid import Grid
from capsx.runner.results.manifest import NOT_APPLICABLE, Experiment


def select_across_folds(queues: list[TaskQueue], grid: Grid) -> None:
    """Give images to the folds of every experiment whose classification has just become whole.

    They are chosen from the whole data set, as for a single model, so `limit` is the total.
    """
    for folds in by_experiment(queues):
        parts = _classifications(folds)
        if not parts or all(queue.progress.selection for queue in folds):
            continue
        whole = ModelPredictions.pooled(parts)
        right, wrong = choose_images(whole, grid)
        # A gallery shows one model, so only one fold's mistakes need maps.
        most_mistaken = max(parts, key=lambda part: int(part.wrongly_found.any(dim=1).sum()))
        for queue, part in zip(folds, parts, strict=True):
            if queue.progress.selection:
                continue
            shown = wrong if part is most_mistaken else wrong[:0]
            try:
                queue.progress = queue.preparation.select(
                    queue.progress, _places(right, part), _places(shown, part)
                )
            except Exception as error:  # such as an unreadable mask; the other experiments go on
                queue.fail(describe(error))
            queue.empty = False


def pooled_experiments(queues: list[TaskQueue]) -> list[Experiment]:
    """The experiments of the manifest, in which a cross-validated one stands for all its folds."""
    experiments = []
    for group in by_experiment(queues):
        first = group[0].progress.experiment
        experiments.append(first if first.fold is None else _pooled(group))
    return experiments


def _pooled(queues: list[TaskQueue]) -> Experiment:
    """It has no figure and no shard until every fold has, so that a part never passes for all."""
    folds = [queue.progress.experiment for queue in queues]
    first, parts = folds[0], _classifications(queues)
    experiment = Experiment(
        first.dataset, first.model, first.architecture, first.router, first.seed
    )
    experiment.folds, experiment.labelled = folds, first.labelled
    experiment.unmet = {key: reason for fold in folds for key, reason in fold.unmet.items()}
    experiment.why_retrained = next(
        (fold.why_retrained for fold in folds if fold.why_retrained), ""
    )
    for fold in folds:
        if fold.trouble:
            status, reason = fold.trouble
            return experiment.stopped(status, f"fold {fold.fold}: {reason}")
    if not parts:
        return experiment
    experiment = replace(
        experiment,
        classes=first.classes,
        top_k=first.top_k,
        parameters=first.parameters,
        training_seconds=sum(fold.training_seconds or 0 for fold in folds),
        checkpoint="; ".join(fold.checkpoint for fold in folds if fold.checkpoint),
        shards=[shard for fold in folds for shard in fold.shards],
        indices=[index for fold in folds for index in fold.indices],
        group_ids=[unit for fold in folds for unit in fold.group_ids],
    )
    whole = ModelPredictions.pooled(parts)
    experiment = whole.describe(experiment)
    if not experiment.never_predicted:  # the other folds can hide one that collapsed
        experiment.warnings = [warning for fold in folds for warning in fold.warnings]
    if why_not := whole.why_nothing_is_scored:
        return experiment.stopped(NOT_APPLICABLE, why_not)
    return experiment


def by_experiment(queues: list[TaskQueue]) -> list[list[TaskQueue]]:
    """Each experiment's queues: one, or one for each of its folds."""
    groups: dict[object, list[TaskQueue]] = defaultdict(list)
    for queue in queues:
        experiment = queue.progress.experiment
        key = queue if experiment.fold is None else (experiment.dataset, experiment.model)
        groups[key].append(queue)
    return list(groups.values())


def _classifications(folds: list[TaskQueue]) -> list[ModelPredictions]:
    """Empty unless every fold is classified."""
    parts = [queue.progress.classification for queue in folds if queue.progress.classification]
    return parts if len(parts) == len(folds) else []


def _places(indices: Tensor, fold: ModelPredictions) -> Tensor:
    """Where those of the data set's `indices` that are in this fold stand within it."""
    return torch.searchsorted(fold.indices, indices[torch.isin(indices, fold.indices)])
