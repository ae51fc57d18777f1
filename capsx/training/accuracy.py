"""How often a model is right."""

from functools import partial

import torch
from torch import Tensor

from capsx.core import Architecture, Dataset, margin_loss
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.stats.accuracy import AccuracySummary, balanced_accuracy, is_correct


def scores_and_labels(
    model: Architecture, data: Dataset, batch_size: int = 64
) -> tuple[Tensor, Tensor]:
    """(N, J) scores and (N,) labels, on the CPU, for data that already suits the model."""
    scores: list[Tensor] = []
    labels, limit = [], BatchLimit(pass_size(model, batch_size))
    with evaluating(model) as ready, torch.no_grad():
        for images, batch_labels in data.batches(batch_size):
            scores.extend(limit.over(len(images), partial(_score_rows, ready, images)))
            labels.append(batch_labels)
    return torch.cat(scores).cpu(), torch.cat(labels)


def _score_rows(model: Architecture, images: Tensor, rows: slice) -> Tensor:
    # A copy, since scores can be a view that keeps a much larger tensor alive.
    return model(images[rows].to(model.device)).to(torch.float32, copy=True)


def summarise_accuracy(model: Architecture, data: Dataset, batch_size: int = 64) -> AccuracySummary:
    """The model's accuracy on data that already suits it."""
    scores, labels = scores_and_labels(model, data, batch_size)
    return AccuracySummary.of_scores(scores, labels, data.classes, data.top_k)


def assess(model: Architecture, data: Dataset, batch_size: int = 64) -> dict[str, float]:
    """Accuracy, balanced accuracy and margin loss on data that already suits the model."""
    scores, labels = scores_and_labels(model, data, batch_size)
    correct = is_correct(scores, labels, data.top_k)
    return {
        "accuracy": int(correct.sum()) / len(labels),
        "balanced_accuracy": balanced_accuracy(labels, correct),
        "margin_loss": float(margin_loss(scores, labels)),
    }
