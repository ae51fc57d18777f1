"""The values for the templates of an inspection's routing, viewpoint and reconstructions."""

import io
from collections.abc import Sequence
from typing import Any

from PIL import Image
from torch import Tensor

from capsx.drawing.figures import data_uri
from capsx.drawing.fonts import drawn_names
from capsx.drawing.page_figures import whole
from capsx.drawing.pages import embedded
from capsx.drawing.pictures import Picture
from capsx.study.inspection import parse_trees
from capsx.study.inspection import routing_conclusion as rule
from capsx.study.inspection import routing_text as text
from capsx.study.inspection.result import Inspection
from capsx.study.inspection.routing_values import LayerFigures, ParseTree, ParseTrees, ViewpointTest

_LONGEST_PICTURE_SIDE = 256
_MOST_CHAINS = 4


def routing_sections(inspection: Inspection) -> dict[str, dict[str, Any]]:
    """Those that were measured, by the name of their template."""
    sections = {}
    if inspection.routing_conclusion:
        sections["routing"] = _routing_section(inspection, inspection.routing_conclusion.text)
    if inspection.viewpoint:
        sections["viewpoint"] = _viewpoint_section(inspection, inspection.viewpoint)
    if found := inspection.reconstructions:
        sections["reconstructions"] = {
            "conclusion": text.reconstructions_conclusion(found),
            "worst": found.worst,
            "thumbnail": _thumbnail,
            "image_name": text.image_name,
        }
    return sections


def _routing_section(inspection: Inspection, conclusion: str) -> dict[str, Any]:
    ablation, trees = inspection.ablation, inspection.parse_trees
    classes = [each.name for each in inspection.classification.classes]
    return {
        "conclusion": conclusion,
        "images": text.counted_images(inspection.classification.images),
        "folds": inspection.folds,
        "layers": [(layer, _layer_rows(layer)) for layer in inspection.routing or []],
        "ablation": ablation and text.ablation_figures(ablation, inspection.classification.top_k),
        "not_measured": inspection.not_measured,
        "trees": _tree_panels(trees, drawn_names(classes)) if trees else [],
        "undrawn_chains": len(trees.chains[:-_MOST_CHAINS]) if trees else 0,
        "rule": rule,
        "strong": parse_trees.STRONG,
    }


def _layer_rows(layer: LayerFigures) -> list[dict[str, str]]:
    rows = []
    for figure, (title, form) in text.LAYER_FIGURES.items():
        folds = [value for fold in layer.folds if (value := getattr(fold, figure)) is not None]
        rows.append(
            {
                "title": title,
                "value": text.shown(getattr(layer, figure), form),
                "folds": f"{min(folds):{form}} to {max(folds):{form}}" if folds else "",
                "reading": text.reading(layer, figure),
            }
        )
    return rows


def _tree_panels(trees: ParseTrees, classes: Sequence[str]) -> list[dict[str, Any]]:
    image = trees.image
    of_fold = f", held out by fold {trees.fold}" if trees.fold else ""
    of_image = (
        f"One image: {text.image_name(image)}{of_fold}. It is labelled {image.label!r} and "
        f"predicted as {image.predicted!r}."
    )
    of_class = (
        f"The mean of the class {image.label!r}, over "
        f"{text.counted_images(trees.of_class.images)}{of_fold}."
    )
    return [
        _tree_panel(trees, trees.of_image, of_image, classes),
        _tree_panel(trees, trees.of_class, of_class, classes),
    ]


def _tree_panel(
    trees: ParseTrees, tree: ParseTree, caption: str, classes: Sequence[str]
) -> dict[str, Any]:
    drawings = []
    for numbers in trees.chains[-_MOST_CHAINS:]:
        chain = [tree.layers[number] for number in numbers]
        names = classes if numbers[-1] in trees.into_classes else None
        has_map = names is not None and parse_trees.fits_a_map(chain[-1])
        drawings.append(
            {
                "layers": "; ".join(layer.name for layer in chain),
                "tree": whole(parse_trees.tree_figure(chain, names, trees.label)),
                "map": has_map and embedded(parse_trees.coupling_map(chain[-1], trees.label)),
                "children": len(chain[-1].reach),
            }
        )
    picture = _thumbnail(tree.picture)
    return {
        "caption": caption,
        "label": trees.image.label,
        "picture": picture,
        "drawings": drawings,
    }


def _viewpoint_section(inspection: Inspection, test: ViewpointTest) -> dict[str, Any]:
    return {
        "conclusion": text.viewpoint_conclusion(inspection, test),
        "test": test,
        "all_images": inspection.classification.images,
        "correlation": text.correlation_reading(test),
    }


def _thumbnail(image: Tensor) -> str:
    """A (C, H, W) image in [0, 1], as an address that holds it."""
    image = Picture(image).within(_LONGEST_PICTURE_SIDE).pixels.clamp(0, 1)
    pixels = image.permute(1, 2, 0) if len(image) == 3 else image.mean(dim=0)
    content = io.BytesIO()
    Image.fromarray((255 * pixels).round().byte().numpy()).save(content, "png")
    return data_uri(content.getvalue())
