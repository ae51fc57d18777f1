"""The folds of one training as one model, for images that none of them was made of."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from capsx.core import Architecture, CapsxError, Trace, VoteSum, freezing
from capsx.core.architecture import SeenImages
from capsx.data.pixel_range import PixelRange
from capsx.data.splits.seen import rescaled_record, united_records
from capsx.runtime.modes import evaluating
from capsx.toolkit.trunk_traces import trunk_grids
from capsx.toolkit.vote_sums import vote_sum_of


class Ensemble(Architecture):
    """A model whose scores are the mean of its folds' scores.

    It shows no capsules, since each fold's have axes of their own. It has seen whatever any fold
    has seen. Its pixel range spans those of the folds, and each fold gets the images in its own.
    """

    def __init__(self, folds: Sequence[Architecture]) -> None:
        first = folds[0]
        super().__init__(first.input_shape, first.num_classes)
        pixel_range = _spanning_range(folds)
        self.preprocessing = replace(first.preprocessing, pixel_range=pixel_range)
        scales = {(fold.preprocessing.pixel_range, fold.preprocessing.window) for fold in folds}
        self._reads_files = len(scales) == 1 or pixel_range is not None
        #: Whether the frozen first part is the same in all folds, and so runs once.
        self.shares_features = len(scales) == 1 and _have_same_features(folds)
        #: Copies of the folds' models, in order.
        self.folds = _copies(folds, tied=self.shares_features)
        self._members = nn.ModuleList(
            fold
            if pixel_range in (None, fold.preprocessing.pixel_range)
            else _InWiderRange(fold, pixel_range)
            for fold in self.folds
        )
        self.classes, self.gradient_fault = copy.copy(first.classes), first.gradient_fault
        self.task = first.task.mean_of([fold.task for fold in folds])
        self.baseline = torch.stack([member.baseline for member in self.members]).mean(dim=0)
        self.seen_images = united_records([member.seen_images for member in self.members])
        self.history = {
            "folds": len(folds),
            **{key: first.history[key] for key in ("dataset", "finished") if key in first.history},
        }
        self.eval()

    @property
    def members(self) -> list[Architecture]:
        return list(self._members)  # type: ignore[arg-type]

    @property
    def branches(self) -> list[Architecture]:
        if self.shares_features:
            shared, own = trunk_grids(self), trunk_grids(self.folds[0])
            if [grid.reading[1] for grid in shared] == [grid.reading[1] for grid in own]:
                return [self]
        return self.members

    @property
    def name(self) -> str:
        return f"{self.folds[0].name} (mean of {len(self.folds)} folds)"

    @property
    def capabilities(self) -> set[str]:
        return self.folds[0].capabilities & {"frozen"}

    @property
    def vote_sum(self) -> VoteSum:  # type: ignore[override]
        """A mean of sums of votes is one too, and the folds have the same layers."""
        return vote_sum_of(self.folds[0])

    def why_not(self, capability: str) -> str:
        if capability not in self.folds[0].capabilities:
            return self.folds[0].why_not(capability)
        return (
            "each fold has capsules and routing of its own, and their mean has none. Give one "
            "fold's model to see those"
        )

    def modules_by_name(self) -> dict[str, nn.Module]:
        """The first fold's, whose trunk is the one that runs if they share it."""
        return self.folds[0].modules_by_name()

    def traces(self, images: Tensor, frozen: bool = False) -> list[Trace]:
        """Each fold's trace of the same images."""
        if not self._reads_files:
            raise CapsxError(
                "These folds read their files in different windows or kinds of range, so they "
                "cannot be given the same new image. Train them with one pixel_range=LOW..HIGH, "
                "or give one fold's model."
            )
        if not self.shares_features:
            # Each gets a copy, since a model may write in its input.
            return [member.trace(images.clone(), frozen) for member in self.members]
        with freezing(frozen):
            features = self.folds[0].fixed_features(images)
            assert features is not None
            return [fold.trace_features(features) for fold in self.folds]

    def trace(self, images: Tensor, frozen: bool = False, *, routing: bool = False) -> Trace:
        scores = [trace.scores for trace in self.traces(images, frozen)]
        return Trace(torch.stack(scores, dim=1).mean(dim=1))


class _InWiderRange(Architecture):
    """A fold, for images that were read in a pixel range that contains its own."""

    def __init__(self, fold: Architecture, wider: PixelRange) -> None:
        super().__init__(fold.input_shape, fold.num_classes)
        assert fold.preprocessing.pixel_range
        low, high = fold.preprocessing.pixel_range
        # Where the fold's black lies in the wider range, and how far above that its white does.
        self.black = (low - wider[0]) / (wider[1] - wider[0])
        self.span = (high - low) / (wider[1] - wider[0])
        self.fold, self.classes, self.centres = fold, fold.classes, fold.centres
        self.blueprint, self.task = fold.blueprint, fold.task
        self.baseline = self.black + self.span * fold.baseline
        record: SeenImages | None = fold.seen_images
        self.seen_images = record and rescaled_record(record, self.black, self.span)

    def trace(self, images: Tensor, frozen: bool = False) -> Trace:
        return self.fold.trace(((images - self.black) / self.span).clamp(0, 1), frozen)

    def modules_by_name(self) -> dict[str, nn.Module]:
        return self.fold.modules_by_name()


def _spanning_range(folds: Sequence[Architecture]) -> PixelRange | None:
    ranges = [fold.preprocessing.pixel_range for fold in folds if fold.preprocessing.pixel_range]
    if len(ranges) < len(folds):
        return None
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def _have_same_features(folds: Sequence[Architecture]) -> bool:
    """Whether each fold's frozen part makes exactly the same of noise, and lets gradients pass."""
    noise = torch.rand(1, *folds[0].input_shape, generator=torch.Generator().manual_seed(0))
    found = []
    for fold in folds:
        with evaluating(fold) as ready:
            features = ready.fixed_features(noise.to(ready.device, copy=True).requires_grad_())
        if features is None or not features.requires_grad:
            return False
        found.append(features.detach())
    return all(features.equal(found[0]) for features in found)


def _copies(folds: Sequence[Architecture], tied: bool) -> list[Architecture]:
    """If `tied`, tensors that are equal in all folds are kept once.

    A shared trunk then stays shared when a sanity check draws its weights anew.
    """
    copied: dict[int, Tensor] = {}
    if tied:
        tensors = (chain(fold.parameters(), fold.buffers()) for fold in folds)
        for first, *others in zip(*tensors, strict=True):
            if all(first.equal(other) for other in others):
                copied |= dict.fromkeys(map(id, [first, *others]), copy.deepcopy(first))
    return [copy.deepcopy(fold, dict(copied)) for fold in folds]
