"""Noticing that a model is being scored on the images that it learnt from."""

from contextlib import suppress

import torch

from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.sampling import stratified_order
from capsx.data.views import View
from capsx.training.images import TrainingImages

_ADVICE = "Use images that were held out, or train with folds."


def seen_warning(model: Architecture, data: Dataset) -> str | None:
    """A warning if the model was trained on images of `data`, or may have been."""
    seen = _count_seen(model, data)
    if seen:
        share = "these very" if seen == len(data) else f"{seen:,} of these {len(data):,}"
        return f"{model.name} was trained on {share} images, so the figures flatter it. {_ADVICE}"
    if seen is None and data.unsplit and model.history.get("dataset") == data.name:
        return (
            f"{model.name} was trained on a data set called {data.name}, and this one has no "
            f"splits. If it learnt from these images, the figures flatter it. {_ADVICE}"
        )
    return None


def _count_seen(model: Architecture, data: Dataset) -> int | None:
    """None if no choice of the images has the fingerprint in the model's history."""
    settings = model.history.get("settings", {})
    count, fingerprint = settings.get("images"), settings.get("data_fingerprint")
    if not count or not fingerprint:
        return None
    if count == len(data) and TrainingImages(data).fingerprint == fingerprint:
        return count
    whole = data
    while isinstance(whole, View):
        whole = whole.source
    if count > len(whole) or count == len(whole) == len(data):
        return None
    # Both `limit=` and a held-out share keep the start of this order.
    kept = stratified_order(whole.labels, seed=0)[:count].sort().values
    candidates = View(whole, kept, data.preprocessing)
    with suppress(CapsxError):  # an unreadable image that is not among those scored
        if TrainingImages(candidates).fingerprint == fingerprint:
            return int(torch.isin(data.source_indices, candidates.source_indices).sum())
    return None
