"""How often a model is right."""

import warnings
from functools import partial

import torch
from torch import Tensor

from capsx.core import Architecture, CapsxWarning, Dataset, margin_loss
from capsx.data.accuracy_summary import AccuracySummary as AccuracySummary
from capsx.data.accuracy_summary import balanced_accuracy as balanced_accuracy
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size


def is_correct(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    """(N,) bool: whether each label is among the `top_k` highest scores."""
    if top_k == 1:  # among tied scores, `topk` need not pick the class that `argmax` does
        return scores.argmax(dim=1) == labels
    return (scores.topk(top_k, dim=1).indices == labels[:, None]).any(dim=1)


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
    correct = is_correct(scores, labels, data.top_k)
    return AccuracySummary.of(labels, scores.argmax(dim=1), data.classes, correct)


def assess(model: Architecture, data: Dataset, batch_size: int = 64) -> dict[str, float]:
    """Accuracy, balanced accuracy and margin loss on data that already suits the model."""
    scores, labels = scores_and_labels(model, data, batch_size)
    correct = is_correct(scores, labels, data.top_k)
    return {
        "accuracy": int(correct.sum()) / len(labels),
        "balanced_accuracy": balanced_accuracy(labels, correct),
        "margin_loss": float(margin_loss(scores, labels)),
    }


def chance_warning(accuracy: float, classes: int, top_k: int, model: str) -> str | None:
    """A warning if accuracy is less than a fifth of the way from chance to perfect."""
    chance = top_k / classes
    if accuracy >= chance + 0.2 * (1 - chance):
        return None
    return (
        f"The accuracy of {model}, {accuracy:.1%}, is near chance ({chance:.1%}), so explanations "
        "of it mean little. Check its training, preprocessing, normalisation and class order."
    )


def warn_near_chance(accuracy: float, classes: int, top_k: int, model: str) -> None:
    if message := chance_warning(accuracy, classes, top_k, model):
        warnings.warn(message, CapsxWarning, stacklevel=1)
