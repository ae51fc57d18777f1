"""Running an explainer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.api.borrowing import LentMaps, loans_among
from capsx.api.class_rows import models_of_rows, sources_by_class
from capsx.api.fold_models import FoldModels
from capsx.api.held_out import Models, models_and_inputs
from capsx.api.inputs import Images
from capsx.api.marking import SeenMarker, is_unfinished
from capsx.api.passes import BATCH_SIZE, class_scores, stream
from capsx.api.plugin_batches import PluginBatches, rows_of
from capsx.api.plugin_calls import FiniteChecks, checked_output, require, resolve
from capsx.core import (
    Architecture,
    Attribution,
    Batch,
    CapsxError,
    Explainer,
    Explanation,
    ImageBatch,
    NotApplicable,
)
from capsx.core.batch import pick
from capsx.core.domains import Domain
from capsx.core.heatmaps import heatmap, is_constant
from capsx.core.options import parameters_of
from capsx.core.seeds import check_seed
from capsx.core.source import Source
from capsx.data.folders.file_finding import FileFinder
from capsx.data.tensors import Targets, as_targets
from capsx.drawing.words import counted, listed
from capsx.runtime.modes import evaluating
from capsx.toolkit.choosing import Chooser
from capsx.toolkit.shifting import shift_test

_PANEL, _EXTRA = "panel/", "extra/"


@torch.inference_mode(False)  # so that the result can be used anywhere
def explain(
    model: Models,
    images: Images,
    method: str | Explainer = "auto",
    target: Targets = None,
    *,
    check: bool = False,
    seed: int = 0,
    batch_size: int = BATCH_SIZE,
    pixel_range: str | Sequence[float] | None = None,
    **options: Any,
) -> Explanation:
    """Make a heatmap for each image. The model and torch's global state are left as they were.

    Args:
        model: from `build`, `load` or `wrap`. Or a set of folds, as a list or the path that named
            them: their own images go to the fold that held them out, and others get their mean.
        images: (B, C, H, W) or (C, H, W), floats in [0, 1] or uint8; Pillow images; files;
            folders, whose masks are passed over; a data set; or a DataLoader. Signals are
            (B, C, L) and volumes (B, C, D, H, W), of any finite values.
        method: a registered name, perhaps with options, or an Explainer. `auto` picks one for the
            model; the result's `method` then names it, and its `details` say why.
        target: None for the predicted class; else an index, a class name, or one per image. With
            several labels, None gives the class that is furthest above its threshold, and the
            result's `per_class` has a map for each predicted class.
        check: give each map the shift test, which adds 21 passes an image, and fill in the result's
            `passed` and `p_values`. A pass says that the map's top pixels matter more than others
            of their shape. It does not say that the map is complete, or the model right.
        seed: with an image's pixels, it fixes all that is random for that image.
        batch_size: the most images in one pass through the model; a CPU takes fewer large ones.
            It does not change the maps.
        pixel_range: the stored values that are black and white in files, as `(0, 4095)`. By
            default those of the model's training images.
        options: the explainer's, such as `top_z=4` with `method="caps-cam"`.

    Returns:
        The maps, with the classes that they explain and those classes' scores.

    Raises:
        NotApplicable: if the method needs something that this model lacks.
        CapsxError: for bad images or targets, or an unknown name or option.

    Examples:
        >>> import capsx
        >>> model = capsx.build("dr", (1, 28, 28), 10, seed=0)
        >>> images, labels = capsx.dataset("digits").batch(range(4))
        >>> capsx.explain(model, images, "caps-cam", target=labels, top_z=4).method
        'caps-cam:top_z=4'
    """
    _refuse_other_methods_options(method, options)
    explainer, name = resolve("explainer", method, Explainer, options)
    models, inputs = models_and_inputs(model, images, pixel_range, FileFinder(limited=True))
    model = models.models[0]
    require(name, explainer, model, set())
    details: dict[str, Any] = {}
    check_seed(seed)
    if isinstance(explainer, Chooser):
        chooser = name.partition(":")[0]
        with evaluating(model, seed) as ready:
            name, explainer, reason = explainer.choose(ready)
        details[f"chosen by {chooser}"] = reason
        require(name, explainer, model, set())

    targets = as_targets(target, len(inputs), model.classes, model.device)
    pixels = inputs.read_all().detach().clone()  # the result holds its own copy of them all
    if explainer.borrows_from:
        if models.are_folds:
            raise NotApplicable(
                f"{name} is not applicable out of fold, since a fold was trained on the images "
                "that the others would lend. Give one fold's model, with images that it held out."
            )
        lent, wanted = torch.arange(len(pixels), device="cpu"), targets
        if wanted is None:
            scores = class_scores(model, pixels, batch_size=batch_size, seed=seed)
            lent, wanted = model.task.explained_classes(scores).nonzero().T
            if len(lent) == len(pixels):
                targets = wanted.to(model.device)
        loans = loans_among(model, inputs, pixels, lent, wanted, seed)
        explainer = LentMaps(loans, model, partial(explain, method=explainer.borrows_from))
    job = _Job(explainer, name, details, check, seed, batch_size)
    sources = [
        replace(source, preprocessing=source.preprocessing or model.preprocessing)
        for source in sources_by_class(inputs, model)
    ]
    found = job.rows(models, pixels, targets)
    result = job.result(models, pixels, sources, found)
    if target is None and found.tensors["other_classes"].any():
        result._per_class = _with_other_classes(job, models, result, found)
    return result


@dataclass
class _Rows:
    """What is found for each map."""

    tensors: dict[str, Tensor]
    stand_ins: dict[int, str]


@dataclass
class _Job:
    """An explainer, with the settings of one call."""

    explainer: Explainer
    name: str
    details: dict[str, Any]
    check: bool
    seed: int
    batch_size: int

    def rows(self, models: FoldModels, pixels: Tensor, targets: Tensor | None) -> _Rows:
        explainer, seed, batch_size = self.explainer, self.seed, self.batch_size
        batches = PluginBatches(targets, seed, pixels.device, explainer.first_pass)
        stand_ins: dict[int, str] = {}

        def explain_batch(ready: Architecture, given: ImageBatch) -> dict[str, Tensor]:
            def attribute(batch: Batch, checks: FiniteChecks) -> dict[str, Tensor]:
                predicted = ready.task.predicted_classes(batch.scores)
                found = {
                    "targets": batch.targets,
                    "scores": batch.target_scores,
                    "none_predicted": ~predicted.any(dim=1),
                    "other_classes": predicted.scatter(1, batch.targets[:, None], False),
                }
                if (thresholds := ready.task.class_thresholds(batch.scores)) is not None:
                    found["thresholds"] = pick(thresholds, batch.targets)
                attribution = _checked_attribution(explainer, ready, batch, checks)
                self.details.update(attribution.details)
                for row, stand_in in attribution.stand_ins.items():
                    stand_ins[int(given.indices[row])] = stand_in
                found["raw"] = attribution.raw
                found |= {_PANEL + title: panel for title, panel in attribution.panels.items()}
                return found | {_EXTRA + title: each for title, each in attribution.extras.items()}

            return batches.call(ready, given, attribute)

        joined = stream(
            models,
            pixels,
            explain_batch,
            title="Explaining",
            batch_size=batch_size,
            seed=seed,
            gradients=True,
            device=pixels.device,
        )
        if self.check:
            joined |= _verdicts(models, pixels, joined, explainer.map_domain, seed, batch_size)
        return _Rows(joined, stand_ins)

    def result(
        self, models: FoldModels, pixels: Tensor, sources: Sequence[Source], found: _Rows
    ) -> Explanation:
        model, joined, details = models.models[0], found.tensors, dict(self.details)
        maps = heatmap(joined["raw"])
        if found.stand_ins:
            others = listed(dict.fromkeys(found.stand_ins.values()))
            details["stand-ins"] = f"{others}, for {counted(len(found.stand_ins), 'blank map')}"
        return Explanation(
            maps=maps,
            raw=joined["raw"],
            targets=joined["targets"],
            scores=joined["scores"],
            degenerate=is_constant(maps),
            images=pixels,
            method=self.name,
            classes=list(model.classes),
            explainer=self.explainer,
            seed=self.seed,
            panels=_under(_PANEL, joined),
            extras=_under(_EXTRA, joined),
            details=details,
            stand_ins=found.stand_ins,
            p_values=joined.get("p_values"),
            passed=joined.get("passed"),
            sources=sources,
            unfinished=is_unfinished(model),
            mark_seen=SeenMarker(models),
            scored_by=models.scored_by,
            folds=models.numbers,
            sample_rate=model.preprocessing.sample_rate,
            thresholds=joined.get("thresholds"),
            none_predicted=joined["none_predicted"],
        )


def _with_other_classes(
    job: _Job, models: FoldModels, result: Explanation, first: _Rows
) -> Explanation:
    """The result's rows, and one more for each other class that is predicted in an image."""
    model, pixels = models.models[0], result.images
    again, classes = first.tensors["other_classes"].cpu().nonzero().T
    more = job.rows(models_of_rows(models, again), pixels[again.tolist()], classes.to(model.device))
    images = torch.cat([result.image_indices, again])
    order = (images * model.num_classes + torch.cat([result.targets.cpu(), classes])).argsort()
    images, rows = images[order], order.tolist()
    stand_ins = first.stand_ins | {len(pixels) + row: by for row, by in more.stand_ins.items()}
    found = _Rows(
        {name: torch.cat([own, more.tensors[name]])[rows] for name, own in first.tensors.items()},
        {place: stand_ins[row] for place, row in enumerate(rows) if row in stand_ins},
    )
    sources = [result.sources[image] for image in images.tolist()]
    per_class = job.result(models_of_rows(models, images), pixels[images.tolist()], sources, found)
    return replace(per_class, _image_indices=images)


def _verdicts(
    models: FoldModels,
    pixels: Tensor,
    explained: dict[str, Tensor],
    domain: Domain,
    seed: int,
    batch_size: int,
) -> dict[str, Tensor]:
    """The shift test's `p_values` and `passed`, for the `raw` maps and their `targets`."""
    batches = PluginBatches(explained["targets"].to(models.models[0].device), seed, pixels.device)

    def check_batch(ready: Architecture, given: ImageBatch) -> dict[str, Tensor]:
        def check(batch: Batch, _: FiniteChecks) -> dict[str, Tensor]:
            raw = rows_of(explained["raw"], given).to(ready.device)
            found = shift_test(ready, batch, raw, domain=domain)
            return {"p_values": found.p_values, "passed": found.passed}

        return batches.call(ready, given, check)

    return stream(
        models,
        pixels,
        check_batch,
        title="Checking",
        batch_size=batch_size,
        seed=seed,
        device=pixels.device,
    )


def _refuse_other_methods_options(method: str | Explainer, options: dict[str, Any]) -> None:
    if method == "auto" and options:
        own = parameters_of(registry.load("explainer", "auto"))
        if misplaced := [name for name in options if name not in own]:
            raise CapsxError(
                f"The default method, auto, has no option {misplaced[0]}. Name the method that the "
                'option is for, as in method="caps-cam".'
            )


def _checked_attribution(
    explainer: Explainer, model: Architecture, batch: Batch, checks: FiniteChecks
) -> Attribution:
    count, _, *size = batch.images.shape
    map_size = explainer.map_domain.map_size(batch.images.shape[2:])
    found = explainer.attribute(model, batch)
    if not isinstance(found, Attribution):
        found = Attribution(found)
    raw = checked_output(found.raw, (count, *map_size), explainer, "maps", checks)
    checked = Attribution(raw, details=found.details, stand_ins=found.stand_ins)
    for title, panel in found.panels.items():
        shape = (count, None, *[None] * len(size))
        checked.panels[title] = checked_output(panel, shape, explainer, f"panel {title!r}", checks)
    for title, extra in found.extras.items():
        free_axes = [None] * (getattr(extra, "ndim", 1) - 1)
        what = f"extra {title!r}"
        checked.extras[title] = checked_output(extra, (count, *free_axes), explainer, what, checks)
    return checked


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    names = [name for name in tensors if name.startswith(prefix)]
    return {name.removeprefix(prefix): tensors[name] for name in names}
