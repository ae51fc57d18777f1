"""How often a model is right."""

import warnings

import torch
from torch import Tensor

from capsx.core import Architecture, CapsxWarning, Dataset, margin_loss
from capsx.runtime.modes import evaluating


def is_correct(scores: Tensor, labels: Tensor, top_k: int) -> Tensor:
    return (scores.topk(top_k, dim=1).indices == labels[:, None]).any(dim=1)


def assess(model: Architecture, data: Dataset, batch_size: int = 64) -> dict[str, float]:
    """Accuracy and margin loss on data that already suits the model."""
    totals = torch.zeros(2, device=model.device)
    with evaluating(model) as ready, torch.no_grad():
        for images, labels in data.batches(batch_size):
            scores, labels = ready(images.to(ready.device)), labels.to(ready.device)
            correct = is_correct(scores, labels, data.top_k).sum()
            totals += torch.stack([correct, margin_loss(scores, labels) * len(labels)])
    accuracy, loss = (total / len(data) for total in totals.tolist())
    return {"accuracy": accuracy, "margin_loss": loss}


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
