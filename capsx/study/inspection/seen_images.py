"""Noticing that a model is being scored on the images that it learnt from."""

from contextlib import suppress

import torch

from capsx.core import Architecture, CapsxError, Dataset
from capsx.data.splits.sampling import stratified_order
from capsx.data.views import View, underlying
from capsx.training.images import TrainingImages

_ADVICE = "Use images that were held out, or train with folds."


def seen_warning(model: Architecture, data: Dataset) -> str | None:
    """A warning if the model was trained on images of `data`, or may have been."""
    seen = _count_seen(model, data)
    if seen:
        share = "these very" if seen == len(data) else f"{seen:,} of these {len(data):,}"
        return f"{model.name} was trained on {share} images, so the figures flatter it. {_ADVICE}"
    if seen is not None or model.history.get("dataset") != data.name:
        return None
    if _has_labels_of_fold(model, data) or _has_labels_of_fold(model, underlying(data)):
        return (
            f"This {model.name} is one fold of several and learnt from the other folds' images, so "
            "the figures flatter it. Give all the folds, to score each image out of fold."
        )
    if data.unsplit or data.split_name == "train":
        these = "this one has no splits" if data.unsplit else "this is its training split"
        return (
            f"{model.name} was trained on a data set called {data.name}, and {these}. If it learnt "
            f"from these images, the figures flatter it. {_ADVICE}"
        )
    return None


def _has_labels_of_fold(model: Architecture, data: Dataset) -> bool:
    """Whether the images that a fold held out have, in `data`, the labels that it recorded."""
    fold = model.history.get("fold", {})
    held_out = fold.get("held_out")
    if not held_out or max(held_out) >= len(data):
        return False
    return bool(data.labels[held_out].tolist() == fold.get("labels"))


def _count_seen(model: Architecture, data: Dataset) -> int | None:
    """None if no choice of the images has the fingerprint in the model's history."""
    settings = model.history.get("settings", {})
    count, fingerprint = settings.get("images"), settings.get("data_fingerprint")
    if not count or not fingerprint:
        return None
    if count == len(data) and TrainingImages(data).fingerprint == fingerprint:
        return count
    whole = underlying(data)
    if count > len(whole) or count == len(whole) == len(data):
        return None
    # Both `limit=` and a held-out share keep the start of this order.
    kept = stratified_order(whole.labels, seed=0)[:count].sort().values
    candidates = View(whole, kept, data.preprocessing)
    with suppress(CapsxError):  # an unreadable image that is not among those scored
        if TrainingImages(candidates).fingerprint == fingerprint:
            return int(torch.isin(data.source_indices, candidates.source_indices).sum())
    return None
