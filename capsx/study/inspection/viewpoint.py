"""The viewpoint test: accuracy and class capsules under rotation, shift and scale."""

from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.api.fold_models import FoldModels
from capsx.api.inputs import as_dataset
from capsx.api.passes import BATCH_SIZE
from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, Dataset
from capsx.core.options import in_range
from capsx.data.matching import for_model
from capsx.data.splits.sampling import stratified_order
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import check_model, evaluating
from capsx.runtime.pass_size import pass_size
from capsx.runtime.progress import progress_bar
from capsx.stats.accuracy import is_correct
from capsx.stats.intervals import share
from capsx.stats.paired_shares import paired_difference
from capsx.study.inspection.routing_values import Viewpoint, ViewpointTest

SAMPLE_SIZE, LARGEST_SAMPLE = 300, 100_000
#: Right, left, down and up. The even ones also turn clockwise, and the odd ones the other way.
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))
#: With two dimensions, Pearson's correlation is always 1 or −1.
_FEWEST_DIMENSIONS = 3


@dataclass(frozen=True)
class ViewChange:
    kind: str
    amount: float

    @property
    def name(self) -> str:
        if self.kind == "rotation":
            return f"rotated by {self.amount:g} degrees"
        return (
            f"shifted by {self.amount:.0%}" if self.kind == "shift" else f"scaled by {self.amount}"
        )

    def apply(self, image: Tensor, direction: int, fill: list[float]) -> Tensor:
        """A (C, H, W) image, changed about its centre."""
        from torchvision.transforms import InterpolationMode  # slow to import
        from torchvision.transforms.functional import affine

        angle, shift, scale = 0.0, [0, 0], 1.0
        if self.kind == "rotation":
            angle = -self.amount if direction % 2 else self.amount
        elif self.kind == "shift":
            (across, down), (height, width) = _DIRECTIONS[direction], image.shape[1:]
            shift = [across * round(self.amount * width), down * round(self.amount * height)]
        else:
            scale = self.amount
        # Torchvision's own fill darkens the pixels at the edge, so zeros are made to mean the fill.
        colour = image.new_tensor(fill)[:, None, None]
        changed = affine(image - colour, angle, shift, scale, [0, 0], InterpolationMode.BILINEAR)
        return (changed + colour).clamp(0, 1)


CHANGES = (
    *(ViewChange("rotation", degrees) for degrees in (15, 30, 45)),
    *(ViewChange("shift", share_of_side) for share_of_side in (0.1, 0.2)),
    *(ViewChange("scale", factor) for factor in (0.8, 1.25)),
)


def measure_viewpoints(
    model: Architecture, data: Any, images: int = SAMPLE_SIZE, seed: int = 0
) -> ViewpointTest:
    """Score a stratified sample as it is, and under each of `CHANGES`.

    The seed chooses the sample and each image's direction, so that two models with the same seed
    see the same views. What comes into view has the model's baseline colour.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0, channels=4, types=2)
        >>> found = measure_viewpoints(model, capsx.dataset("digits"), images=20)
        >>> found.images, found.views[0].name
        (20, 'rotated by 15 degrees')
    """
    model = check_model(model)
    data = for_model(as_dataset(data), model)
    in_range("images", images, 1, LARGEST_SAMPLE)
    return measure_own_viewpoints(FoldModels.single(model, len(data)), data, images, seed)


def measure_own_viewpoints(
    scorers: FoldModels, data: Dataset, images: int, seed: int
) -> ViewpointTest:
    """`measure_viewpoints`, with each image given to the model that scores it."""
    sample = stratified_order(data.labels, seed)[:images].sort().values.numpy()
    directions = np.random.default_rng(seed).integers(len(_DIRECTIONS), size=len(sample))
    parts: list[_Outcomes] = []
    with progress_bar("Viewpoints", len(sample)) as update:
        for model, places in scorers.shares(sample):
            limit = BatchLimit(pass_size(model, BATCH_SIZE))
            with evaluating(model, seed) as ready, torch.no_grad():
                for batch in np.split(places, range(BATCH_SIZE, len(places), BATCH_SIZE)):
                    work = partial(_outcomes, ready, data, sample[batch], directions[batch])
                    parts.extend(limit.over(len(batch), work))
                    update(sum(len(part.indices) for part in parts))

    correct = torch.cat([part.correct for part in parts])
    correlations = torch.cat([part.correlations for part in parts])
    views = [
        _viewpoint(change, correct[:, 0], correct[:, number + 1], correlations[:, number])
        for number, change in enumerate(CHANGES)
    ]
    # Two folds' capsules have different axes, so an image is compared only within its fold.
    indices = np.concatenate([part.indices for part in parts])
    groups = scorers.of_image[indices] * len(data.classes) + data.labels.numpy()[indices]
    return ViewpointTest(
        images=len(sample),
        accuracy=share(int(correct[:, 0].sum()), len(sample)),
        mean_accuracy=fmean(view.accuracy.value for view in views),
        mean_correlation=_mean_of_defined(correlations),
        same_class_correlation=_within_groups(torch.cat([part.capsules for part in parts]), groups),
        views=views,
    )


@dataclass(frozen=True)
class _Outcomes:
    indices: np.ndarray
    correct: Tensor  #: (B, 1 + views), the original first
    correlations: Tensor  #: (B, views); NaN where there is none
    capsules: Tensor  #: (B, D), the originals', standardised


def _outcomes(
    model: Architecture, data: Dataset, indices: np.ndarray, directions: np.ndarray, rows: slice
) -> _Outcomes:
    images, labels = data.batch(indices[rows].tolist())
    fill = model.baseline.tolist()
    scores, original = _scores_and_capsules(model, images, labels)
    correct, correlations = [is_correct(scores, labels, data.top_k)], []
    for change in CHANGES:
        pairs = zip(images, directions[rows], strict=True)
        changed = torch.stack([change.apply(image, direction, fill) for image, direction in pairs])
        scores, capsules = _scores_and_capsules(model, changed, labels)
        correct.append(is_correct(scores, labels, data.top_k))
        correlations.append((capsules * original).sum(dim=1))
    return _Outcomes(indices[rows], torch.stack(correct, 1), torch.stack(correlations, 1), original)


def _scores_and_capsules(
    model: Architecture, images: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor]:
    """The scores, and each labelled class's capsule, standardised."""
    trace = model.trace(images.to(model.device, copy=True))
    scores = checked_scores(trace.scores, model, len(images)).cpu()
    if trace.capsules is None or "class-capsules" not in model.capabilities:
        return scores, torch.full((len(images), 1), torch.nan, dtype=torch.float64)
    return scores, _standardised(trace.capsules.cpu()[torch.arange(len(labels)), labels].double())


def _standardised(capsules: Tensor) -> Tensor:
    """Centred and of length 1, so that a dot product is a correlation. NaN where that has none."""
    centred = capsules - capsules.mean(dim=1, keepdim=True)
    varies = centred.norm(dim=1) > 1e-6 * capsules.norm(dim=1)
    is_defined = varies & (capsules.shape[1] >= _FEWEST_DIMENSIONS)
    return torch.where(is_defined[:, None], F.normalize(centred, dim=1, eps=1e-300), torch.nan)


def _viewpoint(
    change: ViewChange, before: Tensor, after: Tensor, correlations: Tensor
) -> Viewpoint:
    gained, lost = int((after & ~before).sum()), int((before & ~after).sum())
    return Viewpoint(
        name=change.name,
        kind=change.kind,
        amount=change.amount,
        accuracy=share(int(after.sum()), len(after)),
        change=paired_difference(gained, lost, len(after)),
        correlation=_mean_of_defined(correlations),
        correlated_images=int(correlations.isfinite().sum()),
    )


def _mean_of_defined(values: Tensor) -> float | None:
    defined = values[values.isfinite()]
    return float(defined.mean()) if len(defined) else None


def _within_groups(capsules: Tensor, groups: np.ndarray) -> float | None:
    """The mean, over images, of each one's mean correlation with the others of its group."""
    is_defined = capsules.isfinite().all(dim=1)
    capsules = capsules[is_defined]
    _, group, sizes = torch.from_numpy(groups)[is_defined].unique(
        return_inverse=True, return_counts=True
    )
    totals = capsules.new_zeros(len(sizes), capsules.shape[1]).index_add(0, group, capsules)
    with_others = (capsules * (totals[group] - capsules)).sum(dim=1)
    return _mean_of_defined(with_others / (sizes[group] - 1))
