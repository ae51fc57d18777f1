"""From the peaks to the groups, with how far the model relies on each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from capsx.core import AnalysisRun, Architecture, Batch, ImageBatch, per_channel
from capsx.plugins.analyses.altered_images import finite
from capsx.plugins.analyses.evidence import suspicion
from capsx.plugins.analyses.evidence.crops import crop_shapes, crop_size, shown_crop
from capsx.plugins.analyses.evidence.grouping import even_samples, grouped_rows
from capsx.plugins.analyses.evidence.places import Places, find_places
from capsx.plugins.analyses.evidence.result import ClassEvidence, Evidence, Group, Member
from capsx.plugins.analyses.image_classes import stream_classes
from capsx.toolkit import derive_seed, margins_when_shifted, simultaneous

#: Reliance takes two passes for each image, so it is measured on about this share of them.
RELIANCE_SHARE = 0.6
#: These bound the page.
MOST_DRAWN_CLASSES, MOST_CROPS, CROPS_PER_GROUP = 30, 540, 8
CROPS_PER_SIGNAL_GROUP = 6  # they are drawn wider


@dataclass(frozen=True)
class _Kind:
    """A group, before the model's reliance on it is known."""

    label: int
    rows: np.ndarray  #: of the `Places`
    share: float
    at_one_place: bool
    mask_distances: np.ndarray  #: of the members whose masks say where the class's evidence is
    units: int

    @property
    def outside_masks(self) -> bool | None:
        return suspicion.outside_masks(self.mask_distances)

    @property
    def is_suspect(self) -> bool:
        """Evidence that the masks show to be the true one may well be at one place."""
        is_misplaced = self.at_one_place if self.outside_masks is None else self.outside_masks
        return is_misplaced and self.units >= suspicion.FEWEST_UNITS


def measure_evidence(run: AnalysisRun, images: int | None) -> Evidence:
    places, size = find_places(run, images), run.models[0].input_shape[1:]
    scores, group_ids = run.scores[places.indices], run.group_ids[places.indices]
    kinds = _kinds(run, places, group_ids)
    comparisons = sum(kind.is_suspect for kind in kinds)
    samples = _reliance_samples(kinds, run.seed)
    losses, task = _losses(run, places, samples), run.task.of_images(places.indices)
    own_margins = task.margins(scores, torch.from_numpy(places.classes)).numpy()

    members = _members(run, places)
    groups: list[list[Group]] = [[] for _ in run.data.classes]
    for kind, sample in zip(kinds, samples, strict=True):
        together = comparisons if kind.is_suspect else 1
        reliance = simultaneous(losses[sample], np.zeros(len(sample)), together, group_ids[sample])
        low, high, margin = reliance.low, reliance.high, float(own_margins[sample].mean())
        distances = kind.mask_distances
        group = Group(
            share=kind.share,
            reliance=reliance.value,
            reliance_interval=None if low is None or high is None else (low, high),
            reliance_images=len(sample),
            margin=margin,
            centre=tuple(np.median(places.positions[kind.rows], axis=0).tolist()),
            at_one_place=kind.at_one_place,
            inside_masks=float(np.mean(distances == 0)) if len(distances) else None,
            masked_images=len(distances),
            outside_masks=bool(kind.outside_masks),
            shortcut=kind.is_suspect and suspicion.is_relied_on(reliance.value, low, margin),
            members=[members[row] for row in kind.rows],
        )
        groups[kind.label].append(group)

    evidence = Evidence(
        classes=[
            ClassEvidence(name, sum(len(group.members) for group in of_class), of_class)
            for name, of_class in zip(run.data.classes, groups, strict=True)
        ],
        method=places.method,
        layers=places.layers,
        images=places.images,
        of_images=len(run.data),
        blank_maps=places.blank_maps,
        unread_masks=places.unread_masks,
        fold=places.fold,
        input_size=size,
        crop_size=crop_size(size),
        comparisons=comparisons,
        labelled=run.data.labelled,
        must_beat=run.task.must_beat,
        unpredicted=int((~run.task.predicted_classes(run.scores).any(dim=1)).sum()),
    )
    return _with_crops(evidence, run)


def _kinds(run: AnalysisRun, places: Places, group_ids: np.ndarray) -> list[_Kind]:
    found = []
    for label in np.unique(places.classes).tolist():
        of_class = np.flatnonzero(places.classes == label)
        for rows in grouped_rows(places.features[of_class], run.seed):
            found.append((label, of_class[rows], len(rows) / len(of_class)))
    in_shares = (places.positions + 0.5) / run.models[0].input_shape[1:]
    are_fixed = suspicion.at_one_place([in_shares[rows] for _, rows, _ in found])

    def mask_distances(label: int, rows: np.ndarray) -> np.ndarray:
        distances = places.mask_distances[rows]
        return distances[np.isfinite(distances) & (label in places.outlined)]

    return [
        _Kind(
            label,
            rows,
            share,
            is_fixed,
            mask_distances(label, rows),
            len(np.unique(group_ids[rows])),
        )
        for (label, rows, share), is_fixed in zip(found, are_fixed, strict=True)
    ]


def _reliance_samples(kinds: Sequence[_Kind], seed: int) -> list[np.ndarray]:
    """Each group's rows to measure. The suspects get theirs first, since a verdict hangs on them."""
    generator = np.random.default_rng(derive_seed("evidence reliance", seed))
    total = round(RELIANCE_SHARE * sum(len(kind.rows) for kind in kinds))
    suspects = [number for number, kind in enumerate(kinds) if kind.is_suspect]
    others = [number for number, kind in enumerate(kinds) if not kind.is_suspect]
    kept_for_others = sum(min(len(kinds[each].rows), suspicion.FEWEST_UNITS) for each in others)
    first = even_samples(
        [kinds[each].rows for each in suspects], total - kept_for_others, generator
    )
    rest = even_samples(
        [kinds[each].rows for each in others], total - sum(map(len, first)), generator
    )
    samples = dict(zip([*suspects, *others], [*first, *rest], strict=True))
    return [samples[number] for number in range(len(kinds))]


def _losses(run: AnalysisRun, places: Places, samples: Sequence[np.ndarray]) -> np.ndarray:
    """For each row in a sample, the margin with its crop's shape hidden elsewhere, less in place."""
    losses, all_scores = np.full(len(places.indices), np.nan), run.scores
    pairs = zip(places.indices.tolist(), places.classes.tolist(), strict=True)
    peaks = dict(zip(pairs, places.positions.tolist(), strict=True))

    def loss(model: Architecture, given: ImageBatch, targets: Tensor) -> dict[str, Tensor]:
        images, scores = given.images, all_scores[given.indices].to(model.device)
        batch = Batch(
            images=images,
            targets=targets,
            scores=scores,
            baseline=per_channel(model.baseline, model.num_axes).to(images, copy=True),
            seed=run.seed,
            batch_size=given.batch_size,
        )
        own = zip(given.indices.tolist(), targets.tolist(), strict=True)
        shapes = crop_shapes([peaks[pair] for pair in own], images.shape[2:])
        in_place, moved = finite(margins_when_shifted(model, batch, shapes.to(model.device), 1)).T
        return {"losses": moved - in_place}

    if samples:
        rows = np.sort(np.concatenate(samples))
        found = stream_classes(run, loss, places.indices[rows], places.classes[rows])
        losses[rows] = found["losses"].numpy()
    return losses


def _members(run: AnalysisRun, places: Places) -> list[Member]:
    data, given_indices = run.data, run.given_indices
    labels = data.labels.tolist() if data.labelled else [None] * len(data)
    return [
        Member(int(given_indices[index]), tuple(position), labels[index], data.path(index))
        for index, position in zip(places.indices.tolist(), places.positions.tolist(), strict=True)
    ]


def _with_crops(evidence: Evidence, run: AnalysisRun) -> Evidence:
    """The classes with likely shortcuts are drawn first, and then the largest."""
    classes = list(evidence.classes)
    by_size = sorted(range(len(classes)), key=lambda label: -classes[label].images)
    in_order = dict.fromkeys([*(label for label, _ in evidence.shortcuts), *by_size])
    drawn = list(in_order)[:MOST_DRAWN_CLASSES]
    groups = sum(len(classes[label].groups) for label in drawn)
    most = CROPS_PER_SIGNAL_GROUP if len(evidence.input_size) == 1 else CROPS_PER_GROUP
    count = min(most, MOST_CROPS // max(1, groups))
    in_run = {given: index for index, given in enumerate(run.given_indices.tolist())}

    group_ids = run.group_ids

    def with_crops(group: Group) -> Group:
        of_unit: dict[int, Member] = {}
        for member in group.members:
            of_unit.setdefault(int(group_ids[in_run[member.index]]), member)
        crops = {
            member: shown_crop(run.data, in_run[member.index], member.position, evidence.input_size)
            for member in list(of_unit.values())[:count]
        }
        return replace(group, crops=crops)

    for label in drawn:
        classes[label] = replace(
            classes[label], groups=list(map(with_crops, classes[label].groups))
        )
    return replace(evidence, classes=classes)
