"""Finding each image's peak, with its features and how it lies to the mask."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core import AnalysisRun, Architecture, CapsxError, ImageBatch, NotApplicable
from capsx.plugins.analyses.evidence import suspicion
from capsx.plugins.analyses.evidence.crops import crop_window
from capsx.plugins.analyses.evidence.grouping import even_samples
from capsx.plugins.analyses.image_classes import labelled_classes, stream_classes
from capsx.toolkit import TrunkTrace, auto_choice, auto_peaks, class_mask, derive_seed, trunk_grids

#: The default sample, and that for a model whose maps take many passes, as under EM routing.
IMAGES, IMAGES_IF_COSTLY = 2000, 300


@dataclass(frozen=True)
class Places:
    """A row for each studied image and predicted class whose map has a peak."""

    indices: np.ndarray  #: in the run's data
    classes: np.ndarray
    positions: np.ndarray  #: (N, axes)
    features: np.ndarray
    #: From the peak to the nearest pixel of the mask, in shares of the sides. It is NaN where the
    #: mask is missing, and infinite where it is empty, as that of a healthy scan is.
    mask_distances: np.ndarray
    outlined: list[int]  #: the classes whose masks mostly mark something
    unread_masks: str | None
    images: int  #: how many were studied
    blank_maps: int
    method: str
    layers: list[str]
    fold: int | None


def find_places(run: AnalysisRun, images: int | None) -> Places:
    scores = run.scores
    method, layers, is_one_pass = _method(run, scores)
    one_fold = None if _trunks_agree(run) else int(run.folds.min())
    usable = (
        np.flatnonzero(run.folds == one_fold) if one_fold is not None else np.arange(len(scores))
    )
    predicted = run.task.predicted_classes(scores).numpy()[usable]
    labels = np.flatnonzero(predicted.any(axis=0))
    if not len(labels):
        raise NotApplicable("the model predicts no class in any of these images")
    samples = even_samples(
        [usable[predicted[:, label]] for label in labels],
        images or (IMAGES if is_one_pass else IMAGES_IF_COSTLY),
        np.random.default_rng(derive_seed("evidence images", run.seed)),
    )
    indices, classes = np.concatenate(samples), labels.repeat(list(map(len, samples)))
    order, studied = indices.argsort(kind="stable"), len(np.unique(indices))
    indices, classes = indices[order], classes[order]

    def describe(model: Architecture, batch: ImageBatch, targets: Tensor) -> dict[str, Tensor]:
        peaks = auto_peaks(model, batch, scores[batch.indices], run.seed, targets)
        features = peaks.features
        if features is None:
            features = _pixel_features(batch.images.detach().cpu(), peaks.positions)
        return {"positions": peaks.positions, "is_blank": peaks.is_blank, "features": features}

    per_pass = getattr(run.models[0], "images_per_pass", None)
    found = stream_classes(run, describe, indices, classes, gradients=True, batch_size=per_pass)
    has_peak = ~found["is_blank"].numpy()
    indices, positions = indices[has_peak], found["positions"].numpy()[has_peak]
    classes, unread_masks = classes[has_peak], None
    try:
        distances, outlined = _against_masks(run, indices, classes, positions)
    except CapsxError as error:  # as when a user's transform warps the images
        distances, outlined, unread_masks = np.full(len(indices), np.nan), [], str(error)
    return Places(
        indices=indices,
        classes=classes,
        positions=positions,
        features=found["features"].numpy()[has_peak],
        mask_distances=distances,
        outlined=outlined,
        unread_masks=unread_masks,
        images=studied,
        blank_maps=int((~has_peak).sum()),
        method=method,
        layers=layers,
        fold=None if one_fold is None else one_fold + 1,
    )


def _method(run: AnalysisRun, scores: Tensor) -> tuple[str, list[str], bool]:
    """Its name, the layers that describe a peak, and whether a map takes one pass."""

    def try_one(model: Architecture, batch: ImageBatch) -> tuple[str, list[str], bool]:
        choice = auto_choice(model)
        if choice.explainer.costly:
            raise NotApplicable(f"each map would take hundreds of passes, since {choice.reason}")
        peaks = auto_peaks(model, batch, scores[batch.indices], run.seed)
        return choice.name, list(map(str, peaks.grids)), peaks.is_one_pass

    found: list[tuple[str, list[str], bool]] = []
    run.stream(try_one, [0], collect=found.append, gradients=True)
    return found[0]


def _trunks_agree(run: AnalysisRun) -> bool:
    """Whether every fold's trunk gives a few images the same features, as a frozen one does."""
    if len(run.models) == 1:
        return True
    images = run.data.batch(range(min(4, len(run.data))))[0]

    def last_features(model: Architecture, _: ImageBatch) -> Tensor:
        trace = TrunkTrace.of(model, images.to(model.device, copy=True), trunk_grids(model)[-1:])
        features = [tensors[0].detach().flatten().cpu() for _, tensors in trace.passes if tensors]
        return torch.cat(features) if features else images

    found: list[Tensor] = []
    one_of_each_fold = np.unique(run.folds, return_index=True)[1]
    run.stream(last_features, one_of_each_fold, collect=found.append)
    first = found[0]
    return all(  # features that are all zero show no agreement
        each.shape == first.shape and (each - first).norm() < 1e-3 * first.norm() for each in found
    )


def _pixel_features(images: Tensor, positions: Tensor) -> Tensor:
    """For a model with no grid of features, as one of dense layers alone."""
    pairs = zip(images, positions.tolist(), strict=True)
    crops = torch.stack([crop_window(peak, image.shape[1:]).of(image) for image, peak in pairs])
    pool = (F.adaptive_avg_pool1d, F.adaptive_avg_pool2d, F.adaptive_avg_pool3d)[crops.ndim - 3]
    pooled = [pool(crops, 8)]
    if crops.ndim == 3:  # a mean over time loses a signal's vibrations, which its spectrum keeps
        pooled.append(pool(torch.fft.rfft(crops).abs(), 16))
    return torch.cat([F.normalize(each.flatten(1), dim=1) for each in pooled], dim=1)


def _against_masks(
    run: AnalysisRun, indices: np.ndarray, classes: np.ndarray, positions: np.ndarray
) -> tuple[np.ndarray, list[int]]:
    """Each peak's distance to its class's mask, and the classes that the masks outline."""
    pairs = list(zip(indices.tolist(), classes.tolist(), strict=True))
    distances = {
        pair: _distance_to_mask(class_mask(run.data, *pair, run.task), peak)
        for pair, peak in zip(pairs, positions, strict=True)
    }
    # A lesion that was taken for healthy does not mark where the evidence of health is.
    true_pairs = pairs
    if run.data.labelled:
        images = np.unique(indices)
        rows, labels = np.nonzero(labelled_classes(run.data)[images])
        true_pairs = list(zip(images[rows].tolist(), labels.tolist(), strict=True))
    of_class = defaultdict(list)
    for pair in true_pairs:
        if pair not in distances:  # any peak shows whether a mask marks something
            distances[pair] = _distance_to_mask(class_mask(run.data, *pair, run.task), positions[0])
        of_class[pair[1]].append(distances[pair])
    outlined = [label for label, own in of_class.items() if suspicion.is_outlined(np.array(own))]
    return np.array([distances[pair] for pair in pairs]), outlined


def _distance_to_mask(mask: Tensor | None, peak: np.ndarray) -> float:
    if mask is None:
        return np.nan
    if not mask.any():
        return np.inf
    offsets = (mask.cpu().nonzero().numpy() - peak) / tuple(mask.shape)
    return float(np.sqrt((offsets**2).sum(axis=1).min()))
