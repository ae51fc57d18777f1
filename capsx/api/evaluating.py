"""Running a metric."""

import operator
import os
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.class_rows import RepeatedInputs, models_of_rows, sources_by_class
from capsx.api.explaining import explain
from capsx.api.fold_models import FoldModels
from capsx.api.held_out import Models, as_model, models_and_inputs
from capsx.api.inputs import Images, Inputs, as_inputs
from capsx.api.passes import BATCH_SIZE, class_scores, stream
from capsx.api.plugin_batches import PluginBatches, rows_of
from capsx.api.plugin_calls import FiniteChecks, checked_output, require, resolve
from capsx.api.protocols import SoftmaxScores, protocol_named
from capsx.core import (
    Architecture,
    Batch,
    Explainer,
    Explanation,
    ImageBatch,
    Measurement,
    Metric,
    MetricBatch,
)
from capsx.core.batch import pick
from capsx.core.errors import CapsxError, NotApplicable
from capsx.core.seeds import check_seed
from capsx.core.source import Source, of_classes, true_masks
from capsx.data.masks.given import at_input_size, masks_for
from capsx.data.tensors import Targets, as_maps, as_targets, as_tensor
from capsx.runtime.modes import check_model

#: Images may differ by so much, as after a round trip through bytes, and be the same.
_ROUNDING = 1 / 255
#: But by no more than this share of their contrast, or all faint images would be alike.
_SHARE_OF_CONTRAST = 0.1
#: A model is known by its scores for so many images. Devices round them differently.
_SCORES_COMPARED, _SCORE_TOLERANCE = 8, 1e-3
_ONE_MASK = (
    "Each image has one mask, and may have several classes, so the mask does not say where the "
    "explained class is. Give masks= a list or an array with a mask for each map."
)
_ON_PURPOSE = "If this is meant, give result.raw and target=result.targets in place of the result."


@dataclass(frozen=True)
class Maps:
    """What a metric needs of an explanation."""

    raw: Any
    targets: Any = None
    explainer: Explainer | None = None
    seed: int = 0
    #: The whole result, where the images or the model that are scored may be others than its own.
    result: Explanation | None = None


def evaluate(
    model: Models,
    images: Images,
    result: Any,
    metric: str | Metric = "aopc",
    protocol: str = "default",
    seed: int = 0,
    *,
    masks: Any = None,
    target: Targets = None,
    batch_size: int = BATCH_SIZE,
    pixel_range: str | Sequence[float] | None = None,
    **options: Any,
) -> Tensor:
    """Score heatmaps, and return one value per image.

    Args:
        model: the model or the set of folds that was explained. A map that was made out of fold is
            scored with its own fold.
        images: the images that were explained, in any form that `explain` takes.
        result: from `explain`; or any (B, *S) maps, signed and at any scale. A result's `per_class`
            gets a value for each of its rows.
        metric: a registered name, perhaps with options, or a Metric.
        protocol: `default`, `paper` or `ranked`.
        seed: for noise and for breaking ties. All explainers get the same noise for an image.
        masks: where the evidence truly is; by default the images' own. (B, *S); a folder; or a
            path, a Pillow image or an array for each image. They are cropped and resized as the
            images are. With several labels, give one for each map: an image's own mask, or one in
            a folder, counts only for a class that the image is known to have alone.
        target: the classes that plain maps explain; by default the predicted ones.
        batch_size: the most images in one pass through the model. It does not change the values.
        pixel_range: as for `explain`.
        options: the metric's, such as `patch=3`.

    Returns:
        (B,) values. The metric's `higher_is_better` says how to read them. A metric that skips
        empty masks, such as `localisation`, gives NaN for those images, and for any whose own mask
        is missing: average with `nanmean`.

    Raises:
        NotApplicable: if the metric needs masks, or an explanation, and has none.
        CapsxError: for a result of other images or of another model, maps that do not fit the
            images, or an unknown name or option.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> images, _ = capsx.dataset("digits").batch(range(2))
        >>> result = capsx.explain(model, images, "constant")
        >>> capsx.evaluate(model, images, result, "average-drop", protocol="paper")
        tensor([0., 0.])
    """
    maps = Maps(result, target)
    if isinstance(result, Explanation):
        if target is not None:
            raise CapsxError("target= is for plain maps; an explanation has its own targets.")
        maps = Maps(result.raw, result.targets, result.explainer, result.seed, result)
        scorer, inputs = _of_result(model, images, result, pixel_range)
    else:
        scorer, inputs = models_and_inputs(model, images, pixel_range)
    measured = measure(scorer, inputs, maps, metric, protocol, seed, masks, batch_size, options)
    return measured.values


def _of_result(
    model: Models, images: Images, result: Explanation, pixel_range: str | Sequence[float] | None
) -> tuple[FoldModels, Inputs]:
    """A model and an image for each row, from the explained images or from `result.images`."""

    def opened(folds: Tensor | None) -> tuple[FoldModels, Inputs]:
        if folds is not None:
            return models_and_inputs(model, images, pixel_range, of_image=folds.numpy() - 1)
        one = as_model(model)
        inputs = as_inputs(images, one, pixel_range)
        return FoldModels.single(one, len(inputs)), inputs

    models, inputs = opened(result.folds)
    indices = result.image_indices
    if len(inputs) == len(indices) or len(inputs) != len(indices.unique()):
        return models, inputs
    if result.folds is not None:
        models, inputs = opened(
            result.folds.new_zeros(len(inputs)).scatter(0, indices, result.folds)
        )
    return models_of_rows(models, indices), RepeatedInputs(inputs, indices)


@torch.inference_mode(False)
def measure(
    model: Architecture | FoldModels,
    images: Images | Inputs,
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
    models, model = model, model.models[0] if isinstance(model, FoldModels) else model
    inputs = as_inputs(images, check_model(model))
    targets = as_targets(maps.targets, len(inputs), model.classes, model.device)
    sources: list[Source] = []
    if masks is not None or "masks" in judge.requires:
        sources = sources_by_class(inputs, model)
    if targets is None and any(source.masked_classes is not None for source in sources):
        scores = class_scores(models, inputs, batch_size=batch_size, seed=seed)
        task = models.task_on() if isinstance(models, FoldModels) else model.task
        targets = task.default_class(scores).to(model.device)
    if masks is None and "masks" in judge.requires:
        masks = _own_masks(sources, targets, judge.skips_empty_masks)
    offered = {"masks": masks, "explainer": maps.explainer}
    require(name, judge, model, {need for need, given in offered.items() if given is not None})
    if maps.explainer is not None and not maps.explainer.map_domain.is_input_grid:
        raise NotApplicable(
            f"{name} is not applicable: it judges maps in time, and these are in "
            f"{maps.explainer.map_domain.name}. check=True in explain tests them."
        )
    shape = (len(inputs), *model.input_shape[1:])
    all_raw = as_maps(maps.raw, shape, "Maps")
    batches = PluginBatches(targets, check_seed(seed), inputs.device, run_model=run)
    pixels: Inputs | Tensor = inputs
    if maps.result is not None:
        pixels = inputs.read_all()  # no more than the result holds
        _check_same_images(maps.result, pixels)
        _check_same_model(maps.result, models, batch_size)
    all_masks = (
        None if masks is None else _prepared_masks(masks, sources, targets, maps.result, model)
    )

    def measure_batch(ready: Architecture, given: ImageBatch) -> dict[str, Tensor]:
        scorer = rules.scorer(ready)

        def take_metric(batch: Batch, checks: FiniteChecks) -> dict[str, Tensor]:
            raw = as_tensor(rows_of(all_raw, given), "Maps").float().to(ready.device, copy=True)
            with_maps = MetricBatch(
                **vars(batch),
                maps=rules.scale(raw),
                raw=raw,
                masks=None if all_masks is None else rows_of(all_masks, given).to(ready.device),
                explain=_Rerun(maps, ready, batch),
            )
            return _checked_measurement(judge, scorer, rules.prepare(with_maps), checks)

        return batches.call(scorer, given, take_metric)

    joined = stream(
        models,
        pixels,
        measure_batch,
        title="Scoring",
        batch_size=batch_size,
        seed=seed,
        device=inputs.device,
    )
    values = joined["values"]
    if judge.skips_empty_masks and all_masks is not None:
        values = values.masked_fill(_are_empty(all_masks).to(values.device), torch.nan)
    return Measurement(values, joined.get("curves"))


def _own_masks(sources: list[Source], targets: Tensor | None, may_lack: bool) -> Tensor | None:
    own = sources if targets is None else of_classes(sources, targets)
    masks = true_masks(own, missing_as_empty=may_lack)
    if masks is None and own != sources and true_masks(sources, may_lack) is not None:
        raise NotApplicable(_ONE_MASK)
    return masks


def _prepared_masks(
    masks: Any,
    sources: list[Source],
    targets: Tensor | None,
    result: Explanation | None,
    model: Architecture,
) -> Tensor:
    """(B, *S) bool at the size of the model's input."""
    size = model.input_shape[1:]
    if isinstance(masks, Tensor) and masks.dtype == torch.bool and masks.shape[1:] == size:
        return torch.as_tensor(as_maps(masks, (len(sources), *size), "Masks"))
    if result is not None and result.sources and not any(source.read for source in sources):
        sources = list(result.sources)  # it knows the files that these tensors were made from
    given, prepared = masks_for(masks, sources, model.num_axes), []
    if targets is not None:
        if isinstance(masks, str | os.PathLike) and Path(masks).expanduser().is_dir():
            counts = list(map(Source.has_mask_of, sources, targets.tolist()))
            if not any(counts):
                raise NotApplicable(_ONE_MASK)
            empty = torch.zeros(size, dtype=torch.bool, device="cpu")
            given = [mask if own else empty for mask, own in zip(given, counts, strict=True)]
        sources = of_classes(sources, targets)
    for mask, source in zip(given, sources, strict=True):
        if mask is None:
            prepared.append(source.prepared_mask())
        else:
            known = replace(source, preprocessing=source.preprocessing or model.preprocessing)
            prepared.append(at_input_size(mask, known, size))
    present = [mask for mask in prepared if mask is not None]
    if len(present) < len(prepared):
        raise CapsxError("masks= has None for an image that has no mask of its own.")
    return torch.stack(present)


def _are_empty(masks: Tensor) -> Tensor:
    return ~masks.flatten(1).any(dim=1)


def _checked_measurement(
    metric: Metric, model: Architecture, batch: MetricBatch, checks: FiniteChecks
) -> dict[str, Tensor]:
    count = len(batch.images)
    found = metric.measure(model, batch)
    if not isinstance(found, Measurement):
        found = Measurement(found)
    if metric.skips_empty_masks and batch.masks is not None:
        empty = _are_empty(batch.masks)
        found = Measurement(_zeroed(found.values, empty), _zeroed(found.curves, empty))
    checked = {"values": checked_output(found.values, (count,), metric, "values", checks)}
    if found.curves is not None:
        checked["curves"] = checked_output(found.curves, (count, None), metric, "curves", checks)
    return checked


def _zeroed(output: Any, rows: Tensor) -> Any:
    """`output` with 0 in those rows, where NaN is no fault. A malformed one is left to the check."""
    if not isinstance(output, Tensor) or output.shape[:1] != rows.shape:
        return output
    return output.masked_fill(rows.to(output.device).view(-1, *[1] * (output.ndim - 1)), 0)


@dataclass(frozen=True)
class _Rerun:
    """A metric's `batch.explain`: the same explainer and seed, on this batch."""

    maps: Maps
    model: Architecture
    batch: Batch
    #: A metric may call this from its own threads, which must not wait for the metric to end.
    context: Context = field(default_factory=copy_context)

    def __call__(
        self,
        model: Architecture | None = None,
        targets: Tensor | None = None,
        images: Tensor | None = None,
    ) -> Explanation:
        if self.maps.explainer is None:
            raise NotApplicable("This metric needs the result of capsx.explain, not plain maps.")
        model = self.model if model is None else model
        if isinstance(model, SoftmaxScores):  # explainers ignore protocols
            model = model.inner
        return self.context.copy().run(
            explain,
            model,
            self.batch.images if images is None else images,
            self.maps.explainer,
            self.batch.targets if targets is None else targets,
            seed=self.maps.seed,
            batch_size=self.batch.batch_size,
        )


def _check_same_images(result: Explanation, images: Tensor) -> None:
    different = len(images)
    if result.images.shape == images.shape:
        pairs = zip(result.images.split(BATCH_SIZE), images.split(BATCH_SIZE), strict=True)
        different = sum(int(_differ(explained, given).sum()) for explained, given in pairs)
    if different:
        raise CapsxError(
            f"{different} of the {len(images)} images are not those that were explained, or are in "
            f"another order, so the maps are not theirs. Give result.images. {_ON_PURPOSE}"
        )


def _differ(explained: Tensor, given: Tensor) -> Tensor:
    first, second = explained.to(given).flatten(1), given.flatten(1)
    contrast = first.amax(dim=1) - first.amin(dim=1)
    allowed = _ROUNDING * contrast  # a signal or a volume may be in any unit
    if given.ndim == 4:
        allowed = (_SHARE_OF_CONTRAST * contrast).clamp(1e-6, _ROUNDING)
    return (first - second).abs().amax(dim=1) > allowed


def _check_same_model(
    result: Explanation, model: Architecture | FoldModels, batch_size: int
) -> None:
    images, targets, stored = (
        values[:_SCORES_COMPARED] for values in (result.images, result.targets, result.scores)
    )
    scores = class_scores(model, images, batch_size=batch_size, seed=result.seed)
    tolerance = _SCORE_TOLERANCE * scores.abs().amax(dim=1)
    if ((pick(scores, targets.cpu()) - stored.cpu()).abs() <= tolerance).all():
        return
    # A model whose scores are random, or depend on the batch, cannot be known by them.
    again = class_scores(model, images, batch_size=1, seed=0 if result.seed else 1)
    if ((again - scores).abs().amax(dim=1) <= tolerance / 10).all():
        raise CapsxError(
            "This model's scores are not those in the result, so the maps are of another model, or "
            f"of this one before it changed. Explain the images again. {_ON_PURPOSE}"
        )
