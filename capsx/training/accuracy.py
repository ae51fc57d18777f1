"""How often a model is right."""

import warnings
from functools import partial

import torch
from torch import Tensor

from capsx.core import Architecture, CapsxWarning, Dataset, margin_loss
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating


def is_correct(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    return (scores.topk(top_k, dim=1).indices == labels[:, None]).any(dim=1)


def assess(model: Architecture, data: Dataset, batch_size: int = 64) -> dict[str, float]:
    """Accuracy and margin loss on data that already suits the model."""
    totals, limit = torch.zeros(2, device=model.device), BatchLimit(batch_size)
    with evaluating(model) as ready, torch.no_grad():
        for images, labels in data.batches(batch_size):
            tally = partial(_tally, ready, images, labels, data.top_k)
            for sums in limit.over(len(images), tally):
                totals += sums
    accuracy, loss = (total / len(data) for total in totals.tolist())
    return {"accuracy": accuracy, "margin_loss": loss}


def _tally(model: Architecture, images: Tensor, labels: Tensor, top_k: int, rows: slice) -> Tensor:
    """For those rows, how many are right, and the sum of their margin losses."""
    scores, labels = model(images[rows].to(model.device)), labels[rows].to(model.device)
    correct = is_correct(scores, labels, top_k).sum()
    return torch.stack([correct, margin_loss(scores, labels) * len(labels)])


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
