"""The viewpoint test: accuracy and class capsules under rotation, shift and scale."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from capsx.core import (
    NOT_IN_JSON,
    Analysis,
    AnalysisRun,
    Architecture,
    Dataset,
    ImageBatch,
    Section,
)
from capsx.plugins.analyses.altered_images import finite
from capsx.plugins.analyses.image_classes import rarest_classes, with_known_labels
from capsx.toolkit import (
    Estimate,
    counted,
    difference_of_shares,
    in_range,
    render_section,
    share_of,
    why_not_learnt,
)

#: With fewer independent units than this, figures are given but not read.
FEW_UNITS = 30
SAMPLE_SIZE, LARGEST_SAMPLE = 300, 100_000
#: Right, left, down and up. The even ones also turn clockwise, and the odd ones the other way.
_DIRECTIONS = ((1, 0), (-1, 0), (0, 1), (0, -1))
#: With two dimensions, Pearson's correlation is always 1 or −1.
_FEWEST_DIMENSIONS = 3


@dataclass(frozen=True)
class AffineTransform:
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
        """A (C, H, W) image, or a batch of them, changed about its centre."""
        from torchvision.transforms import InterpolationMode  # slow to import
        from torchvision.transforms.functional import affine

        angle, shift, scale = 0.0, [0, 0], 1.0
        if self.kind == "rotation":
            angle = -self.amount if direction % 2 else self.amount
        elif self.kind == "shift":
            (across, down), (height, width) = _DIRECTIONS[direction], image.shape[-2:]
            shift = [across * round(self.amount * width), down * round(self.amount * height)]
        else:
            scale = self.amount
        # Torchvision's own fill darkens the pixels at the edge, so zeros are made to mean the fill.
        colour = image.new_tensor(fill)[:, None, None]
        changed = affine(image - colour, angle, shift, scale, [0, 0], InterpolationMode.BILINEAR)
        return (changed + colour).clamp(0, 1)

    def apply_to_each(self, images: Tensor, directions: np.ndarray, fill: list[float]) -> Tensor:
        """Images that change alike go together, since most of the work is to find where pixels go."""
        ways = directions % {"shift": len(_DIRECTIONS), "rotation": 2, "scale": 1}[self.kind]
        changed = torch.empty_like(images)
        for way in np.unique(ways).tolist():
            rows = torch.from_numpy(ways == way)
            changed[rows] = self.apply(images[rows], way, fill)
        return changed


TRANSFORMS = (
    *(AffineTransform("rotation", degrees) for degrees in (15, 30, 45)),
    *(AffineTransform("shift", share_of_side) for share_of_side in (0.1, 0.2)),
    *(AffineTransform("scale", factor) for factor in (0.8, 1.25)),
)


@dataclass(frozen=True)
class Viewpoint:
    """The sample under one change of viewpoint."""

    name: str
    kind: str  #: "rotation", "shift" or "scale"
    amount: float  #: in degrees, as a share of the side, or as a factor
    accuracy: Estimate
    #: From the originals' accuracy. The paired intervals of all the views hold together.
    change: Estimate
    #: The mean of Pearson's correlation between the labelled class's capsule and the original's.
    correlation: float | None
    correlated_images: int  #: those for which it is defined


@dataclass(frozen=True)
class ViewpointTest:
    images: int
    units: int  #: the independent ones among them
    accuracy: Estimate  #: on the originals
    mean_accuracy: float  #: over all the views
    mean_correlation: float | None
    #: The control: the same correlation between two different originals of one class.
    same_class_correlation: float | None
    views: list[Viewpoint]
    of_images: int = field(metadata=NOT_IN_JSON)  #: in the data set
    #: Why the data set does not show that the model has learnt anything, if it does not.
    doubt: str | None = field(metadata=NOT_IN_JSON)
    accuracy_note: str = field(default="", metadata=NOT_IN_JSON)


class ViewpointAnalysis(Analysis):
    """Accuracy and class capsules under rotation, shift and scale.

    The seed chooses the sample and each image's direction, so that two models with the same seed
    see the same views. What comes into view has the model's baseline colour.

    Args:
        images: the size of the sample.
    """

    takes_several_labels = True

    def __init__(self, images: int = SAMPLE_SIZE) -> None:
        self.images = in_range("images", images, 1, LARGEST_SAMPLE)

    def measure(self, run: AnalysisRun) -> ViewpointTest:
        data, sample = run.data, with_known_labels(run.data, run.sample(self.images))
        classes = rarest_classes(data)
        directions = np.zeros(len(data), int)
        generator = np.random.default_rng(run.seed)
        directions[sample] = generator.integers(len(_DIRECTIONS), size=len(sample))
        found = run.stream(partial(_outcomes, data, torch.from_numpy(classes), directions), sample)
        correct, correlations = found["correct"].numpy(), found["correlations"]
        ids = run.group_ids[sample]
        views = [
            Viewpoint(
                name=transform.name,
                kind=transform.kind,
                amount=transform.amount,
                accuracy=share_of(correct[:, number + 1], ids),
                change=difference_of_shares(
                    correct[:, number + 1], correct[:, 0], len(TRANSFORMS), ids
                ),
                correlation=_mean_of_defined(correlations[:, number]),
                correlated_images=int(correlations[:, number].isfinite().sum()),
            )
            for number, transform in enumerate(TRANSFORMS)
        ]
        # Two folds' capsules have different axes, so an image is compared only within its fold.
        groups = run.folds[sample] * len(data.classes) + classes[sample]
        return ViewpointTest(
            images=len(sample),
            units=len(np.unique(ids)),
            accuracy=share_of(correct[:, 0], ids),
            mean_accuracy=fmean(view.accuracy.value for view in views),
            mean_correlation=_mean_of_defined(correlations),
            same_class_correlation=_within_groups(found["capsules"], groups),
            views=views,
            of_images=len(data),
            doubt=why_not_learnt(run.scores, data.labels, data.top_k, run.group_ids, task=run.task),
            accuracy_note=run.task.accuracy_note,
        )

    def section(self, result: ViewpointTest) -> Section:
        return render_section(
            "Viewpoint",
            [_conclusion(result)],
            Path(__file__).with_suffix(".html"),
            test=result,
            correlation=_correlation_reading(result),
        )

    def printed_lines(self, result: ViewpointTest) -> list[str]:
        return [
            f"Accuracy under new viewpoints: {result.mean_accuracy:.1%}, from "
            f"{result.accuracy.value:.1%} ({counted(result.images, 'image')})"
        ]


def _outcomes(
    data: Dataset, classes: Tensor, directions: np.ndarray, model: Architecture, batch: ImageBatch
) -> dict[str, Tensor]:
    images, labels, own = batch.images.cpu(), data.labels[batch.indices], classes[batch.indices]
    fill = model.baseline.tolist()
    scores, original = _scores_and_capsules(model, images, own)
    correct, correlations = [model.task.correct(scores, labels, data.top_k)], []
    for transform in TRANSFORMS:
        changed = transform.apply_to_each(images, directions[batch.indices.tolist()], fill)
        scores, capsules = _scores_and_capsules(model, changed, own)
        correct.append(model.task.correct(scores, labels, data.top_k))
        correlations.append((capsules * original).sum(dim=1))
    return {
        "correct": torch.stack(correct, dim=1),  # the original first, and then each view
        "correlations": torch.stack(correlations, dim=1),  # NaN where there is none
        "capsules": original,
    }


def _scores_and_capsules(
    model: Architecture, images: Tensor, classes: Tensor
) -> tuple[Tensor, Tensor]:
    """The scores, and the capsules of these classes, standardised. That of the class -1 is NaN."""
    trace = model.trace(images.to(model.device, copy=True))
    scores = finite(trace.scores)
    if trace.capsules is None or "class-capsules" not in model.capabilities:
        return scores, torch.full((len(images), 1), torch.nan, dtype=torch.float64)
    capsules = _standardised(trace.capsules.cpu()[torch.arange(len(classes)), classes].double())
    return scores, capsules.masked_fill(classes[:, None] < 0, torch.nan)


def _standardised(capsules: Tensor) -> Tensor:
    """Centred and of length 1, so that a dot product is a correlation. NaN where that has none."""
    centred = capsules - capsules.mean(dim=1, keepdim=True)
    varies = centred.norm(dim=1) > 1e-6 * capsules.norm(dim=1)
    is_defined = varies & (capsules.shape[1] >= _FEWEST_DIMENSIONS)
    return torch.where(is_defined[:, None], F.normalize(centred, dim=1, eps=1e-300), torch.nan)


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


def _conclusion(test: ViewpointTest) -> str:
    facts = (
        f"On {counted(test.images, 'image')}, accuracy is {test.accuracy.value:.1%} as they are and "
        f"{test.mean_accuracy:.1%} on average over the new views."
    )
    if test.units < FEW_UNITS:
        noun = "images" if test.units == test.images else "independent units"
        return f"It takes at least {FEW_UNITS} {noun} to judge the effect of viewpoint. {facts}"
    if test.doubt:
        return f"The effect of viewpoint cannot be judged: {test.doubt}. {facts}"
    harmful = [view for view in test.views if (view.change.high or 0) < 0]
    if not harmful:
        return f"No change of viewpoint that was tried is shown to lower the accuracy. {facts}"
    worst = min(harmful, key=lambda view: view.accuracy.value)
    return (
        f"The accuracy is lower in {len(harmful)} of the {len(test.views)} new views. It is lowest, "
        f"{worst.accuracy.value:.1%}, for images that are {worst.name}. {facts}"
    )


def _correlation_reading(test: ViewpointTest) -> str:
    if test.mean_correlation is None:
        return (
            "There is no correlation to give: it needs class capsules of three or more dimensions "
            "that are not all equal."
        )
    found = (
        f"The class capsule's mean correlation with the original's is {test.mean_correlation:.3f}."
    )
    if test.same_class_correlation is None:
        return f"{found} No two images of one class and one model are there to compare it with."
    return (
        f"{found} Between two different images of one class it is "
        f"{test.same_class_correlation:.3f}. A view with a lower correlation than that moves "
        "the capsule further than another image would."
    )
