"""routing-map."""

import math
from typing import Literal

import torch
from torch import Tensor

from capsx.core import ANY_AXES, Architecture, Batch, Capsules, NotApplicable, RoutedLayer, Trace
from capsx.toolkit import ClassActivationMap, upsample


class RoutingMap(ClassActivationMap):
    """Where the children lie that are coupled to active parents: ProbAM (Ren et al. 2019).

    Child i has the value `Σ_j c_ij |v_j|`, where c are its last couplings and |v_j| is the length
    or activation of parent j. A cell's value is the sum over its children. With uniform couplings
    in a dense layer the map is constant, so it shows what routing does, and not what the class
    rests on. The couplings are the model's own, of whatever kind.

    Args:
        class_specific: take only the term of the target's class capsule.
        layer: the name of the children's layer; by default the one under the class capsules.
        align: `stretch` spreads the grid over the image; `receptive-field` puts each cell where it
            looks.

    Raises:
        NotApplicable: the model shows no routing from capsules on a grid, or `class_specific` is
            given for a layer whose parents are not the classes.
    """

    shows_evidence = False
    spatial_axes = ANY_AXES

    def __init__(
        self,
        class_specific: bool = False,
        layer: str | None = None,
        align: Literal["stretch", "receptive-field"] = "stretch",
    ) -> None:
        super().__init__(layer, align)
        self.class_specific = class_specific

    @torch.no_grad()
    def first_pass(self, model: Architecture, images: Tensor) -> Trace:
        return model.trace(images, routing=True)

    def attribute(self, model: Architecture, batch: Batch) -> Tensor:
        assert batch.trace
        layers = self._routed_layers(model, batch.trace.routing)
        routed = layers[-1]
        terms = torch.cat(
            [each.couplings * each.in_places(each.parents.activations) for each in layers], dim=2
        )
        if self.class_specific:
            has_classes = routed.parents.activations.shape == batch.scores.shape
            if has_classes and routed.unread:  # the class layer may be one that was not read
                has_classes = _are_classes(routed.parents, batch.trace)
            if len(layers) > 1 or routed is not batch.trace.routing[-1] or not has_classes:
                raise NotApplicable(
                    "routing-map is not applicable with class_specific=: the parents of "
                    f"{routed.children.layer} are not the class capsules."
                )
            terms = terms * (routed.reach == batch.targets[:, None, None])
        assert routed.children.grid and routed.children.layer
        cells = terms.sum(dim=2).unflatten(1, routed.children.grid).sum(dim=1, keepdim=True)
        layer, centred = routed.children.layer, self.align != "stretch"
        return upsample(cells, model, layer=layer, images=batch.images, centred=centred)[:, 0]

    def _routed_layers(self, model: Architecture, routing: list[RoutedLayer]) -> list[RoutedLayer]:
        """Those of the chosen children: one, unless they vote in several heads."""
        if not routing:
            raise NotApplicable(f"routing-map is not applicable: {model.why_not('routing')}.")
        on_grids = {
            routed.children.layer: routed
            for routed in routing
            if routed.children.grid and math.prod(routed.children.grid[1:]) > 1
        }
        if not on_grids:
            unread = "".join(f" Not read: {each}." for each in routing[0].unread)
            raise NotApplicable(
                "routing-map is not applicable: no routed layer has children with known positions."
                + unread
            )
        if self.layer is not None and self.layer not in on_grids:
            raise NotApplicable(
                f"routing-map is not applicable: {self.layer!r} is not a routed layer on a grid. "
                f"Known: {', '.join(map(str, on_grids))}."
            )
        last = on_grids[self.layer or list(on_grids)[-1]]
        children = last.children.layer, len(last.reach)
        return [each for each in routing if (each.children.layer, len(each.reach)) == children]


def _are_classes(parents: Capsules, trace: Trace) -> bool:
    pairs = [(parents.activations, trace.scores), (parents.poses, trace.capsules)]
    return any(
        own is not None and known is not None and own.shape == known.shape and own.allclose(known)
        for own, known in pairs
    )
