"""Running totals for the routing section. None of them grows with the number of images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import torch
from torch import Tensor

from capsx.core import Capsules, RoutedLayer
from capsx.stats.accuracy import is_correct
from capsx.stats.intervals import share
from capsx.stats.paired_shares import paired_difference
from capsx.study.inspection.routing_values import (
    Ablation,
    ImageName,
    LayerFigures,
    ParseTree,
    Reconstruction,
    Reconstructions,
)
from capsx.toolkit import RoutingTally

WORST_LISTED = 12
_TOLERANCE = 1e-3


class LayerTally:
    """One layer of one model."""

    def __init__(self, layer: RoutedLayer) -> None:
        self._name = layer.name
        self._sizes = layer.children.activations.shape[1], layer.parents.activations.shape[1]
        self._tally, self._images = RoutingTally(), 0
        self._are_shares = self._is_uniform = True

    def add(self, layer: RoutedLayer) -> None:
        self._tally.add(layer)
        self._images += len(layer.couplings)
        couplings, uniform = layer.couplings, layer.uniform_couplings()
        sum_to_one = (couplings.sum(dim=-1) - uniform.sum(dim=-1)).abs() <= _TOLERANCE
        self._are_shares &= bool(sum_to_one.all() and (couplings >= 0).all())
        self._is_uniform &= bool(((couplings - uniform).abs() <= _TOLERANCE * uniform).all())

    def figures(self) -> LayerFigures:
        found = self._tally.figures()
        return LayerFigures(
            name=self._name,
            tree_score=found.tree_score if self._are_shares else None,
            dynamics=found.dynamics if self._are_shares and self._images > 1 else None,
            dead=found.dead,
            saturated=found.saturated,
            images=self._images,
            children=self._sizes[0],
            parents=self._sizes[1],
            couplings_are_shares=self._are_shares,
            is_uniform=self._is_uniform,
        )


def over_folds(folds: Sequence[LayerFigures]) -> LayerFigures:
    """Only finished figures are pooled, since one fold's capsule 7 is not another's."""

    def mean(figure: str) -> float | None:
        known = [fold for fold in folds if getattr(fold, figure) is not None]
        weights = [fold.images for fold in known]
        return fmean([getattr(fold, figure) for fold in known], weights) if known else None

    images = [fold.images for fold in folds]
    are_shares = all(fold.couplings_are_shares for fold in folds)
    return replace(
        folds[0],
        tree_score=mean("tree_score") if are_shares else None,
        dynamics=mean("dynamics") if are_shares else None,
        dead=fmean([fold.dead for fold in folds], images),
        saturated=fmean([fold.saturated for fold in folds], images),
        images=sum(images),
        couplings_are_shares=are_shares,
        is_uniform=all(fold.is_uniform for fold in folds),
        folds=list(folds),
    )


class AblationTally:
    def __init__(self, classes: Sequence[str], top_k: int) -> None:
        self._classes, self._top_k = classes, top_k
        self._images = self._right_in_both = self._only_with = self._only_without = 0
        self._in_class = self._changed_in_class = torch.zeros(len(classes), dtype=torch.long)

    def add(self, scores: Tensor, unrouted_scores: Tensor, labels: Tensor) -> None:
        right = is_correct(scores, labels, self._top_k)
        right_without = is_correct(unrouted_scores, labels, self._top_k)
        self._images += len(labels)
        self._right_in_both += int((right & right_without).sum())
        self._only_with += int((right & ~right_without).sum())
        self._only_without += int((~right & right_without).sum())
        changed = labels[scores.argmax(dim=1) != unrouted_scores.argmax(dim=1)]
        classes = len(self._classes)
        self._in_class = self._in_class + labels.bincount(minlength=classes)
        self._changed_in_class = self._changed_in_class + changed.bincount(minlength=classes)

    def figures(self) -> Ablation:
        counts = zip(self._changed_in_class.tolist(), self._in_class.tolist(), strict=True)
        by_class = {label: share(hits, size) for label, (hits, size) in enumerate(counts) if hits}
        most = max(by_class, key=lambda label: by_class[label].low or 0, default=None)
        changed = int(self._changed_in_class.sum())
        return Ablation(
            images=self._images,
            with_routing=share(self._right_in_both + self._only_with, self._images),
            without_routing=share(self._right_in_both + self._only_without, self._images),
            gain=paired_difference(self._only_with, self._only_without, self._images),
            changed_images=changed,
            changed=share(changed, self._images),
            most_changed_class=None if most is None else self._classes[most],
            changed_in_that_class=None if most is None else by_class[most],
        )


class TreeTally:
    """The mean picture, couplings and activations of some of one model's images."""

    def __init__(self) -> None:
        self._images = 0
        self._sums: dict[tuple[str, int], Tensor] = {}

    def add(self, images: Tensor, layers: Sequence[RoutedLayer], chosen: Tensor) -> None:
        """Count the images of a batch for which the (B,) `chosen` is true."""
        if not chosen.any():
            return
        self._images += int(chosen.sum())
        parts = {("picture", 0): images}
        for number, layer in enumerate(layers):
            parts["children", number] = layer.children.activations
            parts["parents", number] = layer.parents.activations
            parts["couplings", number] = layer.couplings
        for key, values in parts.items():
            total = values.cpu()[chosen].double().nan_to_num(0, 0, 0).sum(dim=0, keepdim=True)
            self._sums[key] = self._sums.get(key, 0) + total

    def tree(self, layers: Sequence[RoutedLayer]) -> ParseTree:
        """`layers`, of any batch, give the names and the grids."""
        means = {key: (total / self._images).float() for key, total in self._sums.items()}
        mean_layers = [
            RoutedLayer(
                layer.name,
                Capsules(
                    None, means["children", number], layer.children.grid, layer.children.layer
                ),
                Capsules(None, means["parents", number], layer.parents.grid, layer.parents.layer),
                [means["couplings", number]],
                layer.reach.cpu(),
            )
            for number, layer in enumerate(layers)
        ]
        return ParseTree(self._images, means["picture", 0][0], mean_layers)


class ReconstructionTally:
    def __init__(self) -> None:
        self._images, self._errors, self._squares = 0, 0.0, 0.0
        self._pixels = torch.zeros((), dtype=torch.float64)
        self._worst: list[Reconstruction] = []

    def add(self, images: Tensor, decoded: Tensor, name: Callable[[int], ImageName]) -> None:
        """`name` describes a row of the batch."""
        errors = (decoded - images).square().flatten(1).mean(dim=1)
        self._images += len(images)
        self._errors += float(errors.double().sum())
        self._pixels = self._pixels + images.double().sum(dim=0)
        self._squares += float(images.double().square().flatten(1).mean(dim=1).sum())
        for row in errors.argsort(descending=True, stable=True)[:WORST_LISTED].tolist():
            # Copies, since a view would keep its whole batch alive.
            pictures = images[row].clone(), decoded[row].clone()
            self._worst.append(Reconstruction(name(row), float(errors[row]), *pictures))
        self._worst.sort(key=lambda each: -each.error)
        del self._worst[WORST_LISTED:]

    def figures(self) -> Reconstructions:
        square_of_mean = float((self._pixels / self._images).square().mean())
        variance = max(0.0, self._squares / self._images - square_of_mean)
        return Reconstructions(self._images, self._errors / self._images, variance, self._worst)
