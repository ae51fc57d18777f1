"""One streaming pass, for the routed layers, the ablation and the reconstructions."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from capsx.core import (
    NOT_IN_JSON,
    AnalysisRun,
    Architecture,
    ImageBatch,
    NotApplicable,
    RoutedLayer,
    Trace,
)
from capsx.plugins.analyses.image_classes import labelled_classes, with_known_labels
from capsx.plugins.analyses.routing.ablation import Ablation, compare_predictions
from capsx.plugins.analyses.routing.conclusion import RoutingConclusion, conclude
from capsx.plugins.analyses.routing.image_names import name_image
from capsx.plugins.analyses.routing.layers import LayerFigures, layer_figures, over_folds
from capsx.plugins.analyses.routing.parse_trees import (
    ParseTrees,
    TreeTally,
    chains,
    into_classes,
    tree_class,
)
from capsx.plugins.analyses.routing.reconstructions import Reconstructions, ReconstructionTally
from capsx.toolkit import RoutingTally, why_not_learnt

#: A batch is made smaller until it has no more couplings than this, over all layers and iterations.
_MOST_COUPLINGS = 2**23


@dataclass(frozen=True)
class MeasuredRouting:
    routing: list[LayerFigures]
    routing_conclusion: RoutingConclusion
    ablation: Ablation | None
    reconstructions: Reconstructions | None
    #: Why `routing`, some `layers`, `ablation` or `reconstructions` is missing, under that name.
    not_measured: dict[str, str]
    parse_trees: ParseTrees | None = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    classes: Sequence[str] = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    top_k: int = field(repr=False, compare=False, metadata=NOT_IN_JSON)
    accuracy_note: str = field(default="", repr=False, compare=False, metadata=NOT_IN_JSON)


def measure_routing(run: AnalysisRun, tree_place: int) -> MeasuredRouting:
    try:
        return _RoutingPass(run, tree_place, unreadable=None).measure()
    except NotApplicable as error:  # figures of only the batches before it would mislead
        return _RoutingPass(run, tree_place, f"Routing is not measured. {error}").measure()


@dataclass(frozen=True)
class _TracedBatch:
    """All but the layers is on the CPU."""

    fold: int
    places: Tensor
    images: Tensor
    scores: Tensor
    layers: list[RoutedLayer]
    unrouted_scores: Tensor | None
    decoded: Tensor | None


class _RoutingPass:
    """With a reason why the routing is `unreadable`, only the reconstructions are measured."""

    def __init__(self, run: AnalysisRun, tree_place: int, unreadable: str | None) -> None:
        self._run, self._data, self._tree_place = run, run.data, tree_place
        self._tree_fold = int(run.folds[tree_place])
        self._present = labelled_classes(run.data)
        self._tree_label = tree_class(self._present, tree_place)
        in_class = self._present[:, self._tree_label] & (run.folds == self._tree_fold)
        if not in_class.any():
            raise NotApplicable("no image is labelled with a class whose parse tree could be drawn")
        self._in_tree_class = torch.from_numpy(in_class)
        traces: list[Trace] = []
        run.stream(
            lambda model, batch: model.trace(batch.images, routing=unreadable is None),
            [tree_place],
            collect=traces.append,
        )
        self._example, self._model = traces[0], run.models[self._tree_fold]
        self._reasons = _known_reasons(self._model, self._example, unreadable)
        #: For each fold, a tally for each layer.
        self._tallies = [[RoutingTally() for _ in self._example.routing] for _ in run.models]
        self._image_tree, self._class_tree = TreeTally(), TreeTally()
        self._decodings = ReconstructionTally()
        #: A row with routing, and a row without it.
        self._predicted = np.zeros((2, *run.data.labels.shape), int)
        self._correct = np.zeros((2, len(run.data)), bool)

    def measure(self) -> MeasuredRouting:
        data, reasons, routed = self._data, self._reasons, self._example.routing
        if routed or "reconstructions" not in reasons:
            couplings = sum(each.numel() for layer in routed for each in layer.iterations)
            most = max(1, _MOST_COUPLINGS // max(1, couplings))
            self._run.stream(self._trace, collect=self._count, batch_size=most)
        layers, ablation = self._layers(), None
        ids = self._run.group_ids
        if "ablation" not in reasons:
            rows = with_known_labels(data, np.arange(len(data)))
            ablation = compare_predictions(
                self._predicted[:, rows],
                self._correct[:, rows],
                self._present[rows],
                data.classes,
                ids[rows],
            )
        units = len(np.unique(ids))
        doubt = why_not_learnt(self._run.scores, data.labels, data.top_k, ids, task=self._run.task)
        return MeasuredRouting(
            routing=layers,
            routing_conclusion=conclude(
                layers, ablation, doubt, reasons.get("ablation", ""), "layers" in reasons
            ),
            ablation=ablation,
            reconstructions=None
            if "reconstructions" in reasons
            else self._decodings.figures(units),
            not_measured=reasons,
            parse_trees=self._trees() if layers else None,
            classes=data.classes,
            top_k=data.top_k,
            accuracy_note=self._run.task.accuracy_note,
        )

    def _trace(self, model: Architecture, batch: ImageBatch) -> _TracedBatch:
        # Each pass gets a copy, since a model may write in its input.
        trace = model.trace(batch.images.clone(), routing="routing" not in self._reasons)
        if _shapes(trace) != _shapes(self._example):
            raise NotApplicable(
                f"The routed layers of {model.name} change in number or size from one batch to "
                "another, so they cannot be summed up."
            )
        return _TracedBatch(
            fold=batch.fold,
            places=batch.indices,
            images=batch.images.cpu(),
            scores=trace.scores.cpu(),
            layers=trace.routing,
            unrouted_scores=self._without_routing(model, batch.images.clone()),
            decoded=self._decode(model, trace, self._data.labels[batch.indices]),
        )

    def _without_routing(self, model: Architecture, images: Tensor) -> Tensor | None:
        if "ablation" in self._reasons:
            return None
        try:
            scores = model.scores_without_routing(images).cpu()
        except NotApplicable as error:
            self._reasons["ablation"] = str(error)
            return None
        if not scores.isfinite().all():
            reason = "With routing switched off, the scores are NaN or infinite."
            self._reasons["ablation"] = reason
        return scores

    def _decode(self, model: Architecture, trace: Trace, labels: Tensor) -> Tensor | None:
        if "reconstructions" in self._reasons or trace.capsules is None:
            return None
        decoded = model.decode(trace.capsules, labels.to(model.device)).cpu()
        if not decoded.isfinite().all():
            self._reasons["reconstructions"] = "The decoder's images are NaN or infinite."
        return decoded

    def _count(self, batch: _TracedBatch) -> None:
        data, labels, places = self._data, self._data.labels[batch.places], batch.places.tolist()
        for tally, layer in zip(self._tallies[batch.fold], batch.layers, strict=True):
            tally.add(layer)
        if batch.fold == self._tree_fold:
            self._image_tree.add(batch.images, batch.layers, batch.places == self._tree_place)
            self._class_tree.add(batch.images, batch.layers, self._in_tree_class[batch.places])
        if batch.unrouted_scores is not None:
            task = self._run.models[batch.fold].task
            for row, scores in enumerate((batch.scores, batch.unrouted_scores)):
                self._predicted[row, places] = task.decide(scores).numpy()
                self._correct[row, places] = task.correct(scores, labels, data.top_k).numpy()
        if batch.decoded is not None:
            self._decodings.add(
                batch.images,
                batch.decoded,
                lambda row: name_image(self._run, places[row], batch.scores[row]),
            )

    def _layers(self) -> list[LayerFigures]:
        ids, fold_of_image = self._run.group_ids, self._run.folds
        layers = []
        for number, layer in enumerate(self._example.routing):
            folds = [
                layer_figures(self._tallies[fold][number], layer, ids[fold_of_image == fold])
                for fold in np.unique(fold_of_image)
            ]
            layers.append(over_folds(folds) if len(self._run.models) > 1 else folds[0])
        return layers

    def _trees(self) -> ParseTrees:
        layers = self._example.routing
        return ParseTrees(
            image=name_image(self._run, self._tree_place, self._example.scores[0]),
            label=self._tree_label,
            class_name=self._data.classes[self._tree_label],
            fold=self._tree_fold + 1 if len(self._run.models) > 1 else None,
            of_image=self._image_tree.tree(layers),
            of_class=self._class_tree.tree(layers),
            chains=chains(layers),
            into_classes=into_classes(self._model, self._example),
        )


def _known_reasons(model: Architecture, example: Trace, unreadable: str | None) -> dict[str, str]:
    """What one image's trace shows cannot be measured, and why."""
    reasons = {}
    if not example.routing:
        reason = unreadable or f"Routing is not measured: {model.why_not('routing')}."
        reasons = {"routing": reason, "ablation": reason}
    elif unread := example.routing[0].unread:
        reasons["layers"] = f"Not read, and so left out here: {'; '.join(unread)}."
    if not {"decoder", "class-capsules"} <= model.capabilities or example.capsules is None:
        lacking = "class-capsules" if "decoder" in model.capabilities else "decoder"
        reasons["reconstructions"] = f"Reconstruction is not tried: {model.why_not(lacking)}."
    return reasons


def _shapes(trace: Trace) -> list[torch.Size]:
    return [layer.couplings.shape[1:] for layer in trace.routing]
