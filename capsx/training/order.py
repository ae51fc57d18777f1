"""The order in which an epoch sees the training images."""

import math

import torch
from torch import Tensor

#: Classes are uneven when the largest has more than this many times the images of the smallest.
UNEVEN_RATIO = 1.5


def is_uneven(labels: Tensor) -> bool:
    """Classes with no images do not count, and nor does a difference of one image."""
    counts = labels.cpu().unique(return_counts=True)[1].tolist()
    return max(counts) > max(UNEVEN_RATIO * min(counts), min(counts) + 1)


def shuffled_order(count: int, seed: int) -> Tensor:
    return torch.randperm(count, generator=torch.Generator().manual_seed(seed))


def balanced_order(labels: Tensor, seed: int) -> Tensor:
    """As many indices as labels, with the classes taking turns, so every batch is balanced too.

    No image of a class comes again until all the others of that class have come.
    """
    generator = torch.Generator().manual_seed(seed)
    classes = labels.unique()
    turns = math.ceil(len(labels) / len(classes))
    columns = []
    for label in classes[torch.randperm(len(classes), generator=generator)]:
        members = (labels == label).nonzero()[:, 0]
        rounds = math.ceil(turns / len(members))
        shuffles = [torch.randperm(len(members), generator=generator) for _ in range(rounds)]
        columns.append(members[torch.cat(shuffles)[:turns]])
    return torch.stack(columns, dim=1).flatten()[: len(labels)]
