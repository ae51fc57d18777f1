"""The two sides of a comparison, each with the same images as its own model needs them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from capsx.api.fold_models import FoldModels
from capsx.core import CapsxError, Dataset
from capsx.data.class_names import match_names
from capsx.data.splits.duplicates import connected
from capsx.data.splits.splitter import grouped
from capsx.loading import is_factory
from capsx.study.opening import Models, open_data, open_study, unseen_study, with_axes_of
from capsx.training.fold_checkpoints import SCORES_SUFFIX, load_folds


@dataclass(frozen=True)
class Side:
    name: str
    models: FoldModels
    data: Dataset  #: with its model's preprocessing and class numbers


@dataclass(frozen=True)
class Sides:
    first: Side
    second: Side
    given_indices: np.ndarray  #: what the user calls each image


@dataclass(frozen=True)
class SharedImages:
    """The images on which both sides are scored."""

    indices: np.ndarray
    group_ids: np.ndarray
    notes: list[str]  #: what each model has seen of the images, or that this is not known


def open_sides(
    first: Models,
    second: Models,
    data: Any,
    *,
    weights: Sequence[Path | None] = (None, None),
    device: str = "cpu",
    **reading: Any,
) -> Sides:
    """The keywords are a command's, as for `open_study`."""
    given = (first, second)
    folds = [load_folds(each, device) for each in given]
    is_named = isinstance(data, str | os.PathLike)
    data = with_axes_of(folds[0][0] if folds[0] else first, data)
    data = open_data(data, folds[0] or folds[1], model=first, **reading)
    if not data.labelled:
        raise CapsxError(f"Comparing two models needs labels, and {data.name} has none.")
    opened = [
        open_study(its_folds or each, data, weights=its_weights, device=device)
        for each, its_folds, its_weights in zip(given, folds, weights, strict=True)
    ]
    sources = [
        os.fspath(each) if isinstance(each, str | os.PathLike) else models.models[0].name
        for each, (models, _) in zip(given, opened, strict=True)
    ]
    short = [
        _short_name(source) if isinstance(each, str | os.PathLike) else source
        for each, source in zip(given, sources, strict=True)
    ]
    choices = (short, sources, ["the first model", "the second model"])
    names = next(pair for pair in choices if pair[0] != pair[1])
    one, other = (Side(names[side], *opened[side]) for side in (0, 1))
    _check_labels_agree(one, other)
    return Sides(one, other, data.source_indices.numpy() if is_named else np.arange(len(data)))


def _short_name(source: str) -> str:
    path = Path(source)
    if is_factory(source):
        return path.name
    return path.name.removesuffix(SCORES_SUFFIX) if source.endswith(SCORES_SUFFIX) else path.stem


def _check_labels_agree(first: Side, second: Side) -> None:
    """Labels that are bare numbers cannot suit two orders of the same classes."""
    ours, theirs = (list(side.models.models[0].classes) for side in (first, second))
    matched = match_names(ours, theirs)
    has_ours, has_theirs = (
        side.data.task.present(side.data.labels, len(side.data.classes)) for side in (first, second)
    )
    for one in has_ours.any(dim=0).nonzero()[:, 0].tolist():
        # The second's classes that all the images of this one have.
        others = has_theirs[has_ours[:, one]].all(dim=0).nonzero()[:, 0].tolist()
        if others and ours[one] in matched and theirs.index(matched[ours[one]]) not in others:
            other = others[0]
            raise CapsxError(
                f"The same label of {first.data.name} means {ours[one]!r} to {first.name} and "
                f"{theirs[other]!r} to {second.name}. Name the data's classes with classes=."
            )


def shared_images(sides: Sides, include_seen: bool) -> SharedImages:
    """Those that neither model has seen, with the ties that either reading of them shows."""
    both, count = (sides.first, sides.second), len(sides.given_indices)
    links = []
    for side in both:
        _, firsts, units = np.unique(
            grouped(side.data).group_ids, return_index=True, return_inverse=True
        )
        links += list(enumerate(firsts[units].tolist()))
    group_ids = connected(count, links)
    parts = [unseen_study(side.models, side.data, include_seen)[1] for side in both]
    seen = np.setdiff1d(np.arange(count), np.intersect1d(parts[0].kept, parts[1].kept))
    indices = np.flatnonzero(~np.isin(group_ids, group_ids[seen]))
    if not len(indices):
        raise CapsxError(
            f"Each image of {sides.first.data.name} was seen by {sides.first.name} or by "
            f"{sides.second.name}. Give images that both held out, or train both with folds=."
        )
    notes = [
        f"For {side.name}: {part.note}" for side, part in zip(both, parts, strict=True) if part.note
    ]
    if len(seen):
        notes.append(f"Both are scored on the {len(indices):,} of {count:,} images that are left.")
    return SharedImages(indices, group_ids[indices], notes)
