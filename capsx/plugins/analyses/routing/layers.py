"""The figures of each routed layer, and their plain readings. Every threshold here is ours."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

import numpy as np

from capsx.core import RoutedLayer
from capsx.toolkit import RoutingTally

#: With fewer independent units than this, figures are given but not read.
FEW_UNITS = 30
#: A tree score or dynamics is low under the first of these, and high from the second.
LOW, HIGH = 0.1, 0.5

#: Each figure of a layer: its title and its format.
LAYER_FIGURES = {
    "tree_score": ("Tree score", ".3f"),
    "dynamics": ("Dynamics", ".3f"),
    "dead": ("Dead", ".1%"),
    "saturated": ("Saturated", ".1%"),
}
#: For a figure that is low, middling and high.
_READINGS = {
    "tree_score": (
        "On average a child spreads itself almost evenly over its parents.",
        "Children favour some parents, but do not commit to one.",
        "Children give most of their coupling to one parent or a few.",
    ),
    "dynamics": (
        "On average a coupling changes little from one of these images to another.",
        "The couplings depend on the image to some degree.",
        "The couplings depend strongly on the image.",
    ),
    "dead": (
        "All or nearly all of the children are active on some of these images.",
        "Some of the children are silent on these images.",
        "At least half of the children are silent on these images.",
    ),
    "saturated": (
        "Few or none of the children's lengths are near their ceiling.",
        "Some of the children's lengths are near their ceiling.",
        "At least half of the lengths are near their ceiling, where they carry little information.",
    ),
}
_WHY_NO_TREE = {
    "shares over children": "Each parent chooses among its children, so no child chooses a parent.",
    "independent gates": "Each coupling is a gate of its own, so no child chooses among parents.",
}


@dataclass(frozen=True)
class LayerFigures:
    """One routed layer. With folds, a figure is the mean of the folds', weighted by their images."""

    name: str
    #: None if no child has two parents, or if the couplings are not shares over parents.
    tree_score: float | None
    dynamics: float | None  #: None then too, and if no model saw two images
    dead: float
    saturated: float
    images: int
    units: int  #: the independent ones, such as patients, among them
    children: int
    parents: int
    #: Whether each child's couplings were never negative and always summed to 1.
    couplings_are_shares: bool
    is_uniform: bool  #: whether every coupling of every image was within 0.1% of uniform
    kind: str = "shares over parents"  #: as `RoutedLayer.kind`
    #: Each fold's own figures; empty for one model.
    folds: list["LayerFigures"] = field(default_factory=list)

    @property
    def units_per_model(self) -> int:
        """The fewest independent units that any of the models saw."""
        return min(each.units for each in self.folds or [self])

    @property
    def unit_noun(self) -> str:
        return "images" if self.units == self.images else "independent units"


def layer_figures(tally: RoutingTally, layer: RoutedLayer, group_ids: np.ndarray) -> LayerFigures:
    """Of one model, which saw images of these units. `layer`, of any batch, gives name and sizes."""
    images = len(group_ids)
    found = tally.figures()
    return LayerFigures(
        name=layer.name,
        images=images,
        units=len(np.unique(group_ids)),
        children=layer.children.activations.shape[1],
        parents=layer.parents.activations.shape[1],
        **vars(found if images > 1 else replace(found, dynamics=None)),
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
        units=sum(fold.units for fold in folds),
        couplings_are_shares=are_shares,
        is_uniform=all(fold.is_uniform for fold in folds),
        kind=folds[0].kind if len({fold.kind for fold in folds}) == 1 else "other weights",
        folds=list(folds),
    )


def reading(layer: LayerFigures, figure: str) -> str:
    value = getattr(layer, figure)
    if value is None:
        if not layer.couplings_are_shares:
            return _WHY_NO_TREE.get(
                layer.kind, "A child's couplings are not shares that sum to 1 over its parents."
            )
        if layer.tree_score is None:
            return "No child has two parents to choose between."
        return "It takes two images to see a change."
    if layer.is_uniform and figure in ("tree_score", "dynamics"):
        return "Every coupling is uniform, to 0.1%."
    if layer.units_per_model < FEW_UNITS:
        seen = "A fold has" if layer.folds else "There are"
        return f"{seen} fewer than {FEW_UNITS} {layer.unit_noun}, which is too few for a reading."
    low, middling, high = _READINGS[figure]
    if value < LOW:
        return low
    return middling if value < HIGH else high


def layer_rows(layer: LayerFigures) -> list[dict[str, str]]:
    rows = []
    for figure, (title, form) in LAYER_FIGURES.items():
        value = getattr(layer, figure)
        folds = [each for fold in layer.folds if (each := getattr(fold, figure)) is not None]
        rows.append(
            {
                "title": title,
                "value": "not defined" if value is None else f"{value:{form}}",
                "folds": f"{min(folds):{form}} to {max(folds):{form}}" if folds else "",
                "reading": reading(layer, figure),
            }
        )
    return rows


def layer_line(layer: LayerFigures) -> str:
    figures = [f"{row['title'].lower()} {row['value']}" for row in layer_rows(layer)]
    kind = "" if layer.couplings_are_shares else f" ({layer.kind})"
    return f"Layer {layer.name}{kind}: {', '.join(figures)}"
