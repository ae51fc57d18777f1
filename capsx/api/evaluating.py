"""Running a metric."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from capsx.api.explaining import batch_fields, explain
from capsx.api.plugin_calls import BATCH_SIZE, checked_output, parts, require, resolve
from capsx.api.protocols import Softmaxed, protocol_named
from capsx.core import Architecture, Explainer, Explanation, Measurement, Metric, MetricBatch
from capsx.core.errors import CapsxError, NotApplicable
from capsx.core.options import in_range
from capsx.data.inputs import as_images, as_maps, as_targets
from capsx.runtime.modes import check_model, evaluating


@dataclass(frozen=True)
class Maps:
    """What a metric needs of an explanation."""

    raw: Any
    targets: Any = None
    explainer: Explainer | None = None
    seed: int = 0


def evaluate(
    model: Architecture,
    images: Any,
    result: Any,
    metric: str | Metric = "aopc",
    protocol: str = "default",
    seed: int = 0,
    *,
    masks: Any = None,
    target: Any = None,
    batch_size: int = BATCH_SIZE,
    **options: Any,
) -> Tensor:
    """Score heatmaps, and return one value per image.

    Args:
        model: the model that was explained.
        images: the images that were explained.
        result: from `explain`; or any (B, H, W) maps, signed and at any scale.
        metric: a registered name, perhaps with options, or a Metric.
        protocol: `default` or `paper`.
        seed: for noise and for breaking ties. All explainers get the same noise for an image.
        masks: (B, H, W), non-zero where the evidence truly is.
        target: the classes that plain maps explain; by default the predicted ones.
        batch_size: the most images in one pass through the model. It does not change the values.
        options: the metric's, such as `patch=3`.
    """
    maps = Maps(result, target)
    if isinstance(result, Explanation):
        if target is not None:
            raise CapsxError("target= is for plain maps; an explanation has its own targets.")
        maps = Maps(result.raw, result.targets, result.explainer, result.seed)
    measured = measure(model, images, maps, metric, protocol, seed, masks, batch_size, options)
    return measured.values


def measure(
    model: Architecture,
    images: Any,
    maps: Maps,
    metric: str | Metric,
    protocol: str,
    seed: int,
    masks: Any = None,
    batch_size: int = BATCH_SIZE,
    options: dict[str, Any] | None = None,
    run: Callable[..., Tensor] = operator.call,
) -> Measurement:
    """`evaluate`, keeping the curves."""
    judge, name = resolve("metric", metric, Metric, options or {})
    rules = protocol_named(protocol)
    in_range("seed", seed, 0, 2**63 - 1)
    offered = {"masks": masks, "explainer": maps.explainer}
    require(name, judge, check_model(model), {k for k, v in offered.items() if v is not None})
    values, curves = [], []
    with evaluating(model, seed) as ready, torch.no_grad():
        images = as_images(images, ready)
        raw = as_maps(maps.raw, images, "Maps")
        masks = None if masks is None else as_maps(masks, images, "Masks") != 0
        targets = as_targets(maps.targets, len(images), ready.classes)
        scorer = rules.scorer(ready)
        for part in parts(len(images), batch_size):
            chosen = None if targets is None else targets[part]
            fields = batch_fields(scorer, images[part], chosen, seed, batch_size, run=run)
            signed = raw[part].to(ready.device, copy=True)
            batch = MetricBatch(
                **fields,
                maps=rules.scale(signed),
                raw=signed,
                masks=None if masks is None else masks[part].to(ready.device),
                explain=_Rerun(maps, ready, fields["images"], fields["targets"], batch_size),
            )
            found = judge.measure(scorer, batch)
            found = found if isinstance(found, Measurement) else Measurement(found)
            values.append(checked_output(found.values, (len(signed),), judge, "values"))
            if found.curves is not None:
                curves.append(checked_output(found.curves, (len(signed), None), judge, "curves"))
        home = images.device
        return Measurement(
            torch.cat(values).to(home), torch.cat(curves).to(home) if curves else None
        )


@dataclass(frozen=True)
class _Rerun:
    maps: Maps
    model: Architecture
    images: Tensor
    targets: Tensor
    batch_size: int

    def __call__(self, model: Any = None, targets: Tensor | None = None) -> Explanation:
        if self.maps.explainer is None:
            raise NotApplicable("This metric needs the result of capsx.explain, not plain maps.")
        model = self.model if model is None else model
        return explain(
            model.inner if isinstance(model, Softmaxed) else model,  # explainers ignore protocols
            self.images,
            self.maps.explainer,
            self.targets if targets is None else targets,
            seed=self.maps.seed,
            batch_size=self.batch_size,
        )
