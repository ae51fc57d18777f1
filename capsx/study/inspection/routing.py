"""One streaming pass over a data set, for its routing, the ablation and the reconstructions."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import torch
from torch import Tensor

from capsx.api.fold_models import FoldModels
from capsx.api.passes import BATCH_SIZE
from capsx.api.plugin_calls import checked_scores
from capsx.core import Architecture, CapsxError, Dataset, NotApplicable, RoutedLayer, Trace
from capsx.runtime.devices import BatchLimit
from capsx.runtime.modes import evaluating
from capsx.runtime.pass_size import pass_size
from capsx.runtime.progress import progress_bar
from capsx.study.inspection.routing_tallies import (
    AblationTally,
    LayerTally,
    ReconstructionTally,
    TreeTally,
    over_folds,
)
from capsx.study.inspection.routing_values import (
    Ablation,
    ImageName,
    LayerFigures,
    ParseTrees,
    Reconstructions,
)
from capsx.study.ranking.measuring import can_decode

#: A batch is made smaller until it has no more couplings than this, over all layers and iterations.
_MOST_COUPLINGS = 2**23


@dataclass(frozen=True)
class MeasuredRouting:
    layers: list[LayerFigures] = field(default_factory=list)
    ablation: Ablation | None = None
    trees: ParseTrees | None = None
    reconstructions: Reconstructions | None = None
    #: Why `routing`, `ablation` or `reconstructions` is missing, as a sentence under that name.
    reasons: dict[str, str] = field(default_factory=dict)


def tree_image_place(data: Dataset, index: int | None) -> int:
    """Where the image of this index in the whole split is; by default the largest class's first."""
    if index is None:
        return int((data.labels == data.labels.bincount().argmax()).nonzero()[0])
    indices = data.source_indices.tolist()
    if isinstance(index, bool) or not isinstance(index, int | np.integer) or index not in indices:
        examples = ", ".join(map(str, indices[:3]))
        raise CapsxError(
            f"tree_image= must be the index of one of the {len(data):,} inspected images, such as "
            f"{examples}, but got {index!r}."
        )
    return indices.index(index)


def measure_routing(scorers: FoldModels, data: Dataset, tree_place: int) -> MeasuredRouting:
    """Each image goes to the model that scores it. The data must already suit the models."""
    try:
        return _measure(scorers, data, tree_place, unreadable=None)
    except NotApplicable as error:  # figures of only the batches before it would mislead
        return _measure(scorers, data, tree_place, unreadable=f"Routing is not measured. {error}")


def _measure(
    scorers: FoldModels, data: Dataset, tree_place: int, unreadable: str | None
) -> MeasuredRouting:
    """With a reason why the routing is `unreadable`, only the reconstructions are measured."""
    model = scorers.model_of(tree_place)
    with evaluating(model) as ready, torch.no_grad():
        image = data.batch([tree_place])[0].to(ready.device, copy=True)
        example = ready.trace(image, routing=unreadable is None)
    run = _Pass(model, example, data, tree_place, unreadable)
    if not example.routing and "reconstructions" in run.reasons:
        return MeasuredRouting(reasons=run.reasons)

    each_model, done = [], 0
    with progress_bar("Routing", len(data)) as update:
        for scorer, places in scorers.shares(np.arange(len(data))):
            tallies = [LayerTally(layer) for layer in example.routing]
            with evaluating(scorer) as ready, torch.no_grad():
                for batch in run.batches(ready, places):
                    run.count(batch, tallies, draws_trees=scorer is model)
                    done += len(batch.places)
                    update(done)
            each_model.append([tally.figures() for tally in tallies])

    has_folds = len(scorers.models) > 1
    layers = list(map(over_folds, zip(*each_model, strict=True))) if has_folds else each_model[0]
    fold = int(scorers.of_image[tree_place]) + 1 if has_folds else None
    return MeasuredRouting(
        layers=layers,
        ablation=None if "ablation" in run.reasons else run.ablation.figures(),
        trees=run.trees(fold) if layers else None,
        reconstructions=None if "reconstructions" in run.reasons else run.decodings.figures(),
        reasons=run.reasons,
    )


@dataclass(frozen=True)
class _Batch:
    """All but the layers is on the CPU."""

    places: np.ndarray
    images: Tensor
    labels: Tensor
    scores: Tensor
    layers: list[RoutedLayer]
    unrouted_scores: Tensor | None
    decoded: Tensor | None


class _Pass:
    """Runs the models and keeps the totals that all folds share."""

    def __init__(
        self,
        model: Architecture,
        example: Trace,
        data: Dataset,
        tree_place: int,
        unreadable: str | None,
    ) -> None:
        """`example` is the model's trace of the image at `tree_place`."""
        self._model, self._example, self._data, self._tree_place = model, example, data, tree_place
        self._tree_label = int(data.labels[tree_place])
        self._image_tree, self._class_tree = TreeTally(), TreeTally()
        self.ablation, self.decodings = (
            AblationTally(data.classes, data.top_k),
            ReconstructionTally(),
        )
        self.reasons: dict[str, str] = {}
        if not example.routing:
            reason = unreadable or f"Routing is not measured: {model.why_not('routing')}."
            self.reasons = {"routing": reason, "ablation": reason}
        if not can_decode(model) or example.capsules is None:
            lacking = "class-capsules" if "decoder" in model.capabilities else "decoder"
            self.reasons["reconstructions"] = (
                f"Reconstruction is not tried: {model.why_not(lacking)}."
            )

    def batches(self, model: Architecture, places: np.ndarray) -> Iterator[_Batch]:
        couplings = sum(
            each.numel() for layer in self._example.routing for each in layer.iterations
        )
        most = max(1, min(BATCH_SIZE, _MOST_COUPLINGS // max(1, couplings)))
        limit = BatchLimit(pass_size(model, most))
        return limit.over(len(places), partial(self._run, model, places))

    def _run(self, model: Architecture, places: np.ndarray, rows: slice) -> _Batch:
        images, labels = self._data.batch(places[rows].tolist())
        # Each pass gets a copy, since a model may write in its input.
        trace = model.trace(
            images.to(model.device, copy=True), routing="routing" not in self.reasons
        )
        scores = checked_scores(trace.scores, model, len(images)).cpu()
        if _shapes(trace) != _shapes(self._example):
            raise NotApplicable(
                f"The routed layers of {model.name} change in number or size from one batch to "
                "another, so they cannot be summed up."
            )
        unrouted, decoded = self._without_routing(model, images), self._decode(model, trace, labels)
        return _Batch(places[rows], images, labels, scores, trace.routing, unrouted, decoded)

    def _without_routing(self, model: Architecture, images: Tensor) -> Tensor | None:
        if "ablation" in self.reasons:
            return None
        try:
            scores = model.scores_without_routing(images.to(model.device, copy=True)).cpu()
        except NotApplicable as error:
            self.reasons["ablation"] = str(error)
            return None
        if not scores.isfinite().all():
            self.reasons["ablation"] = "With routing switched off, the scores are NaN or infinite."
        return scores

    def _decode(self, model: Architecture, trace: Trace, labels: Tensor) -> Tensor | None:
        if "reconstructions" in self.reasons or trace.capsules is None:
            return None
        decoded = model.decode(trace.capsules, labels.to(model.device)).cpu()
        if not decoded.isfinite().all():
            self.reasons["reconstructions"] = "The decoder's images are NaN or infinite."
        return decoded

    def count(self, batch: _Batch, tallies: list[LayerTally], draws_trees: bool) -> None:
        for tally, layer in zip(tallies, batch.layers, strict=True):
            tally.add(layer)
        if draws_trees:
            is_shown = torch.from_numpy(batch.places == self._tree_place)
            self._image_tree.add(batch.images, batch.layers, is_shown)
            self._class_tree.add(batch.images, batch.layers, batch.labels == self._tree_label)
        if batch.unrouted_scores is not None:
            self.ablation.add(batch.scores, batch.unrouted_scores, batch.labels)
        if batch.decoded is not None:

            def name(row: int) -> ImageName:
                return self._name(int(batch.places[row]), batch.scores[row])

            self.decodings.add(batch.images, batch.decoded, name)

    def _name(self, place: int, scores: Tensor) -> ImageName:
        data = self._data
        label, predicted = data.classes[int(data.labels[place])], data.classes[int(scores.argmax())]
        return ImageName(int(data.source_indices[place]), data.path(place), label, predicted)

    def trees(self, fold: int | None) -> ParseTrees:
        layers = self._example.routing
        return ParseTrees(
            image=self._name(self._tree_place, self._example.scores[0]),
            label=self._tree_label,
            fold=fold,
            of_image=self._image_tree.tree(layers),
            of_class=self._class_tree.tree(layers),
            chains=_chains(layers),
            into_classes=[number for number, layer in enumerate(layers) if self._is_top(layer)],
        )

    def _is_top(self, layer: RoutedLayer) -> bool:
        """Whether its parents are the classes. It is not enough that there are as many."""
        has_capsules = "class-capsules" in self._model.capabilities
        capsules = self._example.capsules if has_capsules else None
        has_scores = _is_same(layer.parents.activations, self._example.scores)
        return has_scores or _is_same(layer.parents.poses, capsules)


def _shapes(trace: Trace) -> list[torch.Size]:
    return [layer.couplings.shape[1:] for layer in trace.routing]


def _chains(layers: list[RoutedLayer]) -> list[list[int]]:
    chains = [[0]]
    for number in range(1, len(layers)):
        parents, children = layers[number - 1].parents, layers[number].children
        has_same_poses = _is_same(parents.poses, children.poses)
        if has_same_poses or _is_same(parents.activations, children.activations):
            chains[-1].append(number)
        else:
            chains.append([number])
    return chains


def _is_same(first: Tensor | None, second: Tensor | None) -> bool:
    if first is None or second is None or first.shape != second.shape:
        return False
    return torch.allclose(first.cpu().float(), second.cpu().float())
