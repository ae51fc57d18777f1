"""The models of one data set, compared in pairs on the images that neither has seen."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from capsx.runner.results.classifiers import Classified
from capsx.runner.results.manifest import Experiment
from capsx.stats.differences import Differences, compare_scores

#: With more networks than this on a data set, each is compared with the first alone.
MOST_CROSSED = 5


@dataclass(frozen=True)
class ModelPair:
    """Two models, each as it was trained once. The differences are the first minus the second."""

    first: Experiment
    second: Experiment
    differences: Differences


def model_pairs(models: Sequence[Classified]) -> list[ModelPair]:
    by_dataset: dict[str, list[Classified]] = defaultdict(list)
    for model in models:
        by_dataset[model.subject.dataset].append(model)
    pairs = (pair for group in by_dataset.values() for pair in _pairs(group))
    return list(filter(None, itertools.starmap(_compared, pairs)))


def _pairs(models: list[Classified]) -> Iterator[tuple[Classified, Classified]]:
    """Models that the run trained are paired by seed, and a given one meets every seed."""
    networks: dict[str, list[Classified]] = defaultdict(list)
    for model in models:
        networks[model.subject.network].append(model)
    crossed = list(itertools.combinations(networks.values(), 2))
    if len(networks) > MOST_CROSSED:
        crossed = crossed[: len(networks) - 1]
    for ones, others in crossed:
        for first, second in itertools.product(ones, others):
            are_trained = first.subject.checkpoint and second.subject.checkpoint
            if not are_trained or first.subject.seed == second.subject.seed:
                yield first, second


def _compared(first: Classified, second: Classified) -> ModelPair | None:
    """None if they share no image, or do not have the same classes."""
    classes, others = first.subject.classes, second.subject.classes
    _, own, other = np.intersect1d(first.indices, second.indices, return_indices=True)
    if not len(own) or sorted(classes) != sorted(others):
        return None
    order = np.arange(len(classes))
    if classes != others:
        order = np.array([others.index(name) for name in classes])
    if not torch.equal(_truth(first)[own], _truth(second)[other][:, order]):
        return None
    # The second's scores and any thresholds are put in the first's order of classes.
    task = second_task = first.task.of_images(own)
    thresholds = second.task.class_thresholds(torch.from_numpy(second.scores))
    if thresholds is not None:
        second_task = task.with_thresholds(thresholds[other][:, order])
    found = compare_scores(
        first.scores[own],
        second.scores[other][:, order],
        first.labels[own],
        first.group_ids[own],
        first.subject.top_k,
        tasks=(task, second_task),
        classes=classes,
    )
    return ModelPair(first.subject, second.subject, found)


def _truth(model: Classified) -> Tensor:
    """(N, J, 2): whether each image has each class, and whether that is known."""
    labels, count = torch.from_numpy(model.labels), model.scores.shape[1]
    return torch.stack([model.task.present(labels, count), model.task.known(labels, count)], 2)
