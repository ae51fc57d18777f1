"""Running an explainer."""

import operator
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from capsx.api.plugin_calls import (
    BATCH_SIZE,
    checked_output,
    checked_scores,
    class_scores,
    parts,
    require,
    resolve,
)
from capsx.core import Architecture, Attribution, Batch, Explainer, Explanation
from capsx.core.options import in_range
from capsx.data.inputs import as_images, as_targets
from capsx.runtime.modes import check_model, evaluating
from capsx.toolkit.maps import heatmap, is_constant


def explain(
    model: Architecture,
    images: Any,
    method: str | Explainer = "caps-cam",
    target: Any = None,
    *,
    seed: int = 0,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> Explanation:
    """Make a heatmap for each image. The model and torch's global state are left as they were.

    Args:
        model: from `build`, `load` or `wrap`.
        images: (B, C, H, W) or (C, H, W), floats in [0, 1] or uint8; or Pillow images or paths.
        method: a registered name, perhaps with options, or an Explainer.
        target: None for the predicted class; else an index, a class name, or one per image.
        seed: with an image's pixels, it fixes all that is random for that image.
        batch_size: the most images in one pass through the model. It does not change the maps.
        options: the explainer's, such as `top_z=4`.
    """
    explainer, name = resolve("explainer", method, Explainer, options)
    require(name, explainer, check_model(model), set())
    in_range("seed", seed, 0, 2**63 - 1)
    pieces: dict[str, list[Tensor]] = defaultdict(list)
    panels: dict[str, list[Tensor]] = defaultdict(list)
    with evaluating(model, seed) as ready:
        images = as_images(images, ready)
        targets = as_targets(target, len(images), ready.classes)
        for part in parts(len(images), batch_size):
            chosen = None if targets is None else targets[part]
            batch = Batch(**batch_fields(ready, images[part], chosen, seed, batch_size, explainer))
            pieces["targets"].append(batch.targets)
            pieces["scores"].append(batch.target_scores)
            attribution = _attribute(explainer, ready, batch)
            pieces["raw"].append(attribution.raw.to(images.device))
            for title, panel in attribution.panels.items():
                panels[title].append(panel.to(images.device))
        joined = {key: torch.cat(values).to(images.device) for key, values in pieces.items()}
        maps = heatmap(joined["raw"])
        return Explanation(
            **joined,
            maps=maps,
            degenerate=is_constant(maps),
            images=images,
            method=name,
            classes=list(model.classes),
            explainer=explainer,
            seed=seed,
            panels={title: torch.cat(values) for title, values in panels.items()},
        )


def batch_fields(
    model: Architecture,
    images: Tensor,
    targets: Tensor | None,
    seed: int,
    batch_size: int,
    explainer: Explainer | None = None,
    run: Callable[..., Tensor] = operator.call,
) -> dict[str, Any]:
    """What every batch holds. The images are a copy, which a plugin cannot spoil."""
    images = images.to(model.device, copy=True)
    trace = explainer.first_pass(model, images.requires_grad_()) if explainer else None
    if trace is None:
        scores = class_scores(model, images.requires_grad_(False), run)
    else:
        scores = checked_scores(trace.scores.detach(), model, len(images))
    return {
        "trace": trace,
        "images": images,
        "targets": scores.argmax(dim=1) if targets is None else targets.to(model.device),
        "scores": scores,
        "baseline": model.baseline.reshape(1, -1, 1, 1).to(images, copy=True),
        "seed": seed,
        "batch_size": batch_size,
        "run": run,
    }


def _attribute(explainer: Explainer, model: Architecture, batch: Batch) -> Attribution:
    count, _, height, width = batch.images.shape
    found = explainer.attribute(model, batch)
    raw, panels = (found.raw, found.panels) if isinstance(found, Attribution) else (found, {})
    return Attribution(
        checked_output(raw, (count, height, width), explainer, "maps"),
        {
            title: checked_output(panel, (count, None, None, None), explainer, f"panel {title!r}")
            for title, panel in panels.items()
        },
    )
