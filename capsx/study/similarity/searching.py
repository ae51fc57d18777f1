"""The two passes of `capsx.similar`: over the given images, and over the data."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.ensemble import Ensemble
from capsx.api.held_out import Models, as_model
from capsx.api.inputs import Images, Inputs, as_dataset, as_inputs
from capsx.api.marking import is_unfinished
from capsx.api.passes import BATCH_SIZE, stream
from capsx.api.plugin_calls import checked_output, checked_scores
from capsx.core import Architecture, CapsxError, ImageBatch, NotApplicable, Trace
from capsx.core.options import in_range
from capsx.core.source import Source
from capsx.data.folders.file_finding import FileFinder, check_count
from capsx.data.folders.tree import list_folder
from capsx.data.formats.kinds import is_image
from capsx.data.own_data import is_data_file
from capsx.data.polarity import check_invertible, warn_of_polarity
from capsx.data.splits.duplicates import MAX_IMAGES
from capsx.data.splits.seen import Recogniser
from capsx.data.tensors import Targets, as_targets
from capsx.drawing.words import counted
from capsx.study.similarity.nearest import NearestCapsules, digests_of
from capsx.study.similarity.relatives import relatives, with_labels
from capsx.study.similarity.result import Neighbours, PassedImages

#: The most neighbours of all images together.
MOST_NEIGHBOURS = 10_000_000


@torch.inference_mode(False)  # so that the result can be used anywhere
def similar(
    model: Models,
    images: Images,
    data: Images,
    count: int = 5,
    *,
    target: Targets = None,
    invert: bool = False,
    batch_size: int = BATCH_SIZE,
    pixel_range: str | Sequence[float] | None = None,
) -> Neighbours:
    """Find the images of `data` that the model takes to be most like each of `images`.

    The distance is Euclidean, between two images' capsules of one class. All of `data` is searched,
    whatever its labels, and the result marks those neighbours that the model was not trained on.

    Args:
        model: from `build`, `load` or `wrap`. Or a set of folds: each measures the distance
            between its own capsules, and the result has the root mean square of those distances.
        images: at most 10,000, in any form that `explain` takes.
        data: usually the training images, in any such form. A data set's name or path is opened
            at its training split. At most 300,000, which are read a batch at a time.
        count: how many neighbours each image gets.
        target: whose capsule is compared. None for each image's predicted class, or the one with
            the largest margin among several; else an index, a class name, or one per image.
        invert: swap dark and light in `images`, as for a scan of ink on paper.
        batch_size: halved whenever the device runs out of memory.
        pixel_range: of `images`, as for `explain`. For `data`, give it to `capsx.dataset`.

    Returns:
        `Neighbours`, with `indices` and `distances`, each (N, count), `plot` and `save`.

    Raises:
        NotApplicable: if the model has no class capsules.
        CapsxError: for bad images or targets, or a `count` over the data's size.
    """
    model = as_model(model)
    first = model.folds[0] if isinstance(model, Ensemble) else model
    if "class-capsules" not in first.capabilities:
        raise NotApplicable(f"similar is not applicable: {first.why_not('class-capsules')}.")
    check_invertible(model, invert)
    queries = as_inputs(images, model, pixel_range, FileFinder(limited=True))
    searched = as_inputs(as_dataset(data, model=model) if _names_a_data_set(data) else data, model)
    _check_sizes(len(queries), len(searched), count)
    # A wrapped model may have no names for its classes, while the data has.
    named = [each.data for each in (searched, queries) if each.data is not None]
    classes = list(named[0].classes if named else model.classes)
    targets = as_targets(target, len(queries), classes, torch.device("cpu"))
    groups = None if queries.data is None else queries.data.groups
    if invert:
        queries = _Inverted(queries)
    record = model.seen_images
    recogniser = None if record is None else Recogniser(record)

    def measure(ready: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        pixels = batch.images.cpu()  # read first, since the model may write in them
        found = {"indices": batch.indices, "digests": digests_of(pixels)}
        if recogniser:
            found["known"] = torch.from_numpy(recogniser.knows_images(pixels))
        trace = _trace(ready, batch.images)
        scores = checked_scores(trace.scores, ready, len(pixels)).float().cpu()
        shape = (*scores.shape, None)
        capsules = checked_output(trace.capsules, shape, ready, "class capsules").cpu()
        return found | {"scores": scores, "capsules": capsules}

    def measure_query(ready: Architecture, batch: ImageBatch) -> dict[str, Tensor]:
        medians = batch.images.flatten(1).cpu().median(dim=1).values
        found = measure(ready, batch)
        scores, capsules, rows = found.pop("scores"), found.pop("capsules"), range(len(medians))
        predicted = ready.task.default_class(scores)
        chosen = predicted if targets is None else targets[batch.indices]
        return found | {
            "medians": medians,
            "predicted": predicted,
            "targets": chosen,
            "scores": scores[rows, chosen],
            "poses": capsules[rows, chosen],
        }

    asked = stream(model, queries, measure_query, title="Reading", batch_size=batch_size)
    _warn_of_polarity(model, queries, asked["medians"], invert)
    nearest = NearestCapsules(asked["poses"], asked["targets"], asked["digests"], count)
    digests, predicted = torch.empty(2, len(searched), dtype=torch.long)
    known = torch.zeros(len(searched), dtype=torch.bool)

    def collect(found: dict[str, Tensor]) -> None:
        rows = found["indices"]
        nearest.add(found["capsules"], rows, found["digests"])
        digests[rows], predicted[rows] = found["digests"], model.task.default_class(found["scores"])
        known[rows] = found.get("known", False)

    stream(model, searched, measure, collect=collect, title="Searching", batch_size=batch_size)
    indices, distances = nearest.found()
    same_picture, same_group = relatives(
        with_labels(queries, asked["predicted"], classes),
        with_labels(searched, predicted, classes),
        indices,
    )
    same_picture |= digests[indices] == asked["digests"][:, None]
    seen = None
    if recogniser:  # a cropped copy is known only beside the picture itself
        is_related = ((same_picture | same_group) & known[indices]).any(dim=1)
        seen = recogniser.settled((asked["known"] | is_related).numpy(), groups)
    is_complete = record is not None and record.is_complete
    labels = lacks_class = None
    if searched.data and searched.data.labelled:
        labels, task = searched.data.labels[indices], searched.data.task
        rows = zip(labels, asked["targets"], strict=True)
        lacks_class = torch.stack([task.absent(row, len(classes))[:, own] for row, own in rows])
    return Neighbours(
        indices=indices,
        distances=distances,
        labels=labels,
        lacks_class=lacks_class,
        targets=asked["targets"],
        scores=asked["scores"],
        classes=classes,
        same_picture=same_picture,
        same_group=same_group,
        trained_on=known[indices] if is_complete or known.any() else None,
        seen=None if seen is None else torch.from_numpy(seen),
        untrained_count=int((~known).sum()) if is_complete else None,
        unfinished=is_unfinished(model),
        folds=len(model.folds) if isinstance(model, Ensemble) else None,
        queries=PassedImages(queries, asked["digests"]),
        searched=PassedImages(searched, digests),
    )


def _trace(model: Architecture, images: Tensor) -> Trace:
    """The capsules of folds are set end to end, so that each is compared only with its like."""
    if not isinstance(model, Ensemble):
        return model.trace(images)
    traces = model.traces(images)
    capsules = torch.cat([each.capsules for each in traces if each.capsules is not None], dim=2)
    scores = torch.stack([each.scores for each in traces]).mean(dim=0)
    return Trace(scores, capsules=capsules / len(traces) ** 0.5)


def _names_a_data_set(given: Any) -> bool:
    """Whether it is a name or a path, other than an image or a folder of loose images."""
    if not isinstance(given, str | os.PathLike):
        return False
    path = Path(given).expanduser()
    if not os.path.isdir(path):
        return not is_image(path)
    folder = list_folder(path)
    may_have_labels = folder.image_folders or any(map(is_data_file, folder.others))
    return bool(may_have_labels or not folder.loose_images)


def _check_sizes(queries: int, searched: int, count: int) -> None:
    check_count(queries)
    if searched > MAX_IMAGES:  # the limit of the search for copies
        raise CapsxError(f"The data has {searched:,} images; the limit is {MAX_IMAGES:,}.")
    if in_range("count", count, 1) > searched:
        raise CapsxError(
            f"The data has {counted(searched, 'image')}, too few for {count:,} neighbours. Give "
            f"count={searched} or less."
        )
    if queries * count > MOST_NEIGHBOURS:
        raise CapsxError(
            f"That is {queries * count:,} neighbours in all; the limit is {MOST_NEIGHBOURS:,}. "
            "Give fewer images, or a lower count=."
        )


def _warn_of_polarity(model: Architecture, images: Inputs, medians: Tensor, invert: bool) -> None:
    """Of loose files, as `predict` does."""
    sources = images.sources()
    if rows := [row for row, source in enumerate(sources) if source.file and source.label is None]:
        names = [Path(str(sources[row].file)).name for row in rows]
        warn_of_polarity(model, medians[rows, None], names, invert)


class _Inverted(Inputs):
    def __init__(self, images: Inputs) -> None:
        self._images = images

    def __len__(self) -> int:
        return len(self._images)

    def __getitem__(self, indices: list[int]) -> Tensor:
        return 1 - self._images[indices]

    def source(self, index: int) -> Source:
        return replace(self._images.source(index), inverted=True)
