"""Plain readings of the routing figures, the viewpoint test and the reconstructions."""

from pathlib import Path

from capsx.stats.paired_shares import in_points
from capsx.study.inspection.result import Inspection
from capsx.study.inspection.routing_conclusion import FEW_IMAGES, HIGH, LOW, why_not_learnt
from capsx.study.inspection.routing_values import (
    Ablation,
    ImageName,
    LayerFigures,
    Reconstructions,
    ViewpointTest,
)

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


def shown(value: float | None, form: str = ".3f") -> str:
    return "not defined" if value is None else f"{value:{form}}"


def counted_images(count: int) -> str:
    return "1 image" if count == 1 else f"{count:,} images"


def image_name(image: ImageName) -> str:
    return f"image {image.index}" + (f" ({Path(image.path).name})" if image.path else "")


def reading(layer: LayerFigures, figure: str) -> str:
    value = getattr(layer, figure)
    if value is None:
        if not layer.couplings_are_shares:
            return "A child's couplings are not shares that sum to 1 over its parents."
        if layer.tree_score is None:
            return "No child has two parents to choose between."
        return "It takes two images to see a change."
    if layer.is_uniform and figure in ("tree_score", "dynamics"):
        return "Every coupling is uniform, to 0.1%."
    if layer.images_per_model < FEW_IMAGES:
        seen = "A fold has" if layer.folds else "There are"
        return f"{seen} fewer than {FEW_IMAGES} images, which is too few for a reading."
    low, middling, high = _READINGS[figure]
    if value < LOW:
        return low
    return middling if value < HIGH else high


def ablation_figures(ablation: Ablation, top_k: int) -> dict[str, str]:
    accuracy = f"Accuracy (top {top_k})" if top_k > 1 else "Accuracy"
    figures = {
        f"{accuracy} with routing": ablation.with_routing.describe(),
        f"{accuracy} without routing": ablation.without_routing.describe(),
        "Gain from routing": in_points(ablation.gain),
        "Predictions that change": ablation.changed.describe(),
    }
    if in_class := ablation.changed_in_that_class:
        figures[f"Predictions that change in {ablation.most_changed_class!r}"] = in_class.describe()
    return figures


def viewpoint_conclusion(inspection: Inspection, test: ViewpointTest) -> str:
    facts = (
        f"On {counted_images(test.images)}, accuracy is {test.accuracy.value:.1%} as they are and "
        f"{test.mean_accuracy:.1%} on average over the new views."
    )
    if test.images < FEW_IMAGES:
        return f"It takes at least {FEW_IMAGES} images to judge the effect of viewpoint. {facts}"
    if doubt := why_not_learnt(inspection.classification):
        return f"The effect of viewpoint cannot be judged: {doubt}. {facts}"
    harmful = [view for view in test.views if (view.change.high or 0) < 0]
    if not harmful:
        return f"No change of viewpoint that was tried is shown to lower the accuracy. {facts}"
    worst = min(harmful, key=lambda view: view.accuracy.value)
    return (
        f"The accuracy is lower in {len(harmful)} of the {len(test.views)} new views. It is lowest, "
        f"{worst.accuracy.value:.1%}, for images that are {worst.name}. {facts}"
    )


def correlation_reading(test: ViewpointTest) -> str:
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


def reconstructions_conclusion(found: Reconstructions) -> str:
    facts = f"Over {counted_images(found.images)} the mean squared error is {found.mean_error:.4f}"
    if found.images < FEW_IMAGES:
        return f"{facts}. It takes at least {FEW_IMAGES} to judge the decoder."
    facts += f", where always drawing their mean gives {found.mean_image_error:.4f}."
    if found.mean_error >= found.mean_image_error:
        return f"The decoder does no better than the mean image, so its worst say little. {facts}"
    return f"The decoder does better than the mean image. {facts}"


def summary(inspection: Inspection) -> list[str]:
    """The lines that `capsx inspect` prints."""
    lines = [inspection.routing_conclusion.headline] if inspection.routing_conclusion else []
    for layer in inspection.routing or []:
        figures = [
            f"{title.lower()} {shown(getattr(layer, figure), form)}"
            for figure, (title, form) in LAYER_FIGURES.items()
        ]
        lines.append(f"Layer {layer.name}: {', '.join(figures)}")
    if inspection.ablation:
        switched_off = ablation_figures(inspection.ablation, inspection.classification.top_k)
        # The accuracy with routing is printed already.
        lines += [f"{name}: {value}" for name, value in switched_off.items()][1:]
    elif inspection.routing:
        lines.append(inspection.not_measured["ablation"])
    if test := inspection.viewpoint:
        lines.append(
            f"Accuracy under new viewpoints: {test.mean_accuracy:.1%}, from "
            f"{test.accuracy.value:.1%} ({counted_images(test.images)})"
        )
    if inspection.reconstructions:
        worst = inspection.reconstructions.worst[0]
        lines.append(f"Worst reconstruction: {image_name(worst.image)}, error {worst.error:.4f}")
    return lines
