"""What a model or a plugin gives for a few fixed images."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from capsx import registry
from capsx.api.evaluating import Maps, measure
from capsx.api.explaining import explain
from capsx.api.models import build, construct
from capsx.core import Architecture, ArrayDataset, Trace, resized
from capsx.core.options import Spec
from capsx.runner.analysis_columns import measure_columns
from capsx.runtime.modes import evaluating, in_mode
from capsx.runtime.seeding import seeded_with_numpy

Outputs = dict[str, Tensor]

PROBE_SIZE = 3
_SHAPE = (1, 28, 28)
# Shares of how much an output varies. Gradients get more room, because one rectifier that rounds
# to the other side of zero can move those of a ResNet by 1%.
_TOLERANCE, _GRADIENT_TOLERANCE = 1e-4, 3e-2
_ROUNDING = 3e-6  # a share of an output's size


def observe(probe: Callable[[], Outputs]) -> Outputs | None:
    """A probe's outputs. None if it fails or gives only zeros, since neither shows an edit."""
    with warnings.catch_warnings(), seeded_with_numpy(0, torch.device("cpu")):
        warnings.simplefilter("ignore")  # they would speak of images that are not the user's
        try:
            outputs = {name: _finite(values) for name, values in probe().items()}
        except (Exception, SystemExit):
            return None
    return outputs if any(values.any() for values in outputs.values()) else None


def _finite(values: Tensor) -> Tensor:
    return values.detach().cpu().float().nan_to_num(0, 0, 0)


def differences(first: Outputs, second: Outputs, slack: float = 1.0) -> list[str]:
    """The names of the outputs that differ by more than `slack` times what rounding explains."""
    names = sorted(first.keys() ^ second.keys())
    for name in sorted(first.keys() & second.keys()):
        one, other = first[name].double(), second[name].double()
        tolerance = _GRADIENT_TOLERANCE if name.endswith("gradient") else _TOLERANCE
        # Measured against the variation, a change shows in tiny values and in those all near 1.
        allowed = tolerance * (one - one.mean()).norm() + _ROUNDING * one.norm()
        if one.shape != other.shape or (one - other).norm() > slack * allowed:
            names.append(name)
    return names


def probe_images(shape: Sequence[int]) -> Tensor:
    """A dim image, one of full contrast, and one of bright shapes on black."""
    channels, *size = shape
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(PROBE_SIZE, channels, *[6] * len(size), generator=generator)
    grain = torch.rand(PROBE_SIZE, channels, *size, generator=generator)
    dim, full, shapes = resized(coarse, size).lerp(grain, 0.3)
    return torch.stack([0.2 * dim, (1.6 * full - 0.3).clamp(0, 1), (4 * shapes - 2).clamp(0, 1)])


def probe_model() -> Architecture:
    """A small untrained network that has every capability."""
    model = build("dr", _SHAPE, 10, seed=0, channels=6, types=3)
    model.baseline.fill_(0.25)
    return model.eval()


def explainer_outputs(spec: Spec) -> Outputs:
    explainer = registry.create("explainer", spec)
    targets = [0, 0, 0] if explainer.borrows_from else [0, 1, 2]
    return {"maps": explain(probe_model(), probe_images(_SHAPE), explainer, targets).raw}


def metric_outputs(spec: Spec, protocol: str) -> Outputs:
    # A metric may give only 0 or 1 for an image, so each image is scored for three classes.
    model, images = probe_model(), probe_images(_SHAPE).repeat(3, 1, 1, 1)
    made = explain(model, images, "input-x-gradient", torch.arange(len(images)))
    maps = Maps(made.raw, made.targets, made.explainer, made.seed)
    masks = _probe_masks(images)
    found = measure(model, images, maps, registry.create("metric", spec), protocol, 0, masks)
    if found.curves is None:
        return {"values": found.values}
    return {"values": found.values, "curves": found.curves}


def analysis_outputs(spec: Spec) -> Outputs:
    model, images = probe_model(), probe_images(_SHAPE).repeat(7, 1, 1, 1)
    labels = torch.arange(len(images)) % model.num_classes  # each class has at least two images
    data = _ProbeData(images, labels, model.classes)
    columns = measure_columns(spec, model, data, seed=0, batch_size=len(images))
    return {f"column {name}": torch.tensor([value or 0.0]) for name, value in columns.items()}


class _ProbeData(ArrayDataset):
    def mask(self, index: int) -> Tensor:
        return _probe_masks(self.images)[index]


def _probe_masks(images: Tensor) -> Tensor:
    return images[:, 0] > images.mean(dim=(1, 2, 3))[:, None, None]


def model_outputs(model: Architecture) -> Outputs:
    """All that an explainer can see of a model."""
    with evaluating(model) as ready:
        images = probe_images(ready.input_shape).to(ready.device)
        with torch.no_grad():
            scores = ready(images.clone())
        outputs = {"scores": scores}
        if (scores >= 0).all():  # a saturated softmax differs only in its smallest scores
            outputs["log scores"] = (scores + 1e-30).log() * (scores > 0)
        # A model may lack any of these and still be scored. It then lacks the same ones each time.
        with suppress(Exception):
            trace = ready.trace(images.requires_grad_())
            outputs |= _inside(trace)
            outputs["gradient"] = _gradient(trace, images)
        with suppress(Exception):
            if ready.decoder is not None and "capsules" in outputs:
                outputs["decoded"] = ready.decode(outputs["capsules"], scores.argmax(dim=1))
        with suppress(Exception):
            if "frozen" in ready.capabilities:
                outputs["frozen gradient"] = _gradient(ready.trace(images, frozen=True), images)
    return outputs


def _inside(trace: Trace) -> Outputs:
    outputs = {f"layer {name}": layer for name, layer in trace.layers.items()}
    outputs |= {f"couplings {name}": values for name, values in trace.couplings.items()}
    if trace.capsules is not None:
        outputs["capsules"] = trace.capsules
    return outputs


def _gradient(trace: Trace, images: Tensor) -> Tensor:
    """Of the second highest score, because that of a saturated highest one is all rounding."""
    second = trace.scores.sort(dim=1, descending=True, stable=True).values[:, 1]
    (gradient,) = torch.autograd.grad(second.sum(), images)
    # So is the gradient of a score that no pixel moves, as under couplings that are learnt from zero.
    is_rounding = gradient.abs().max() < torch.finfo(second.dtype).eps * second.abs().max()
    return gradient.masked_fill(is_rounding, 0)


def training_outputs(blueprint: dict[str, Any]) -> Outputs:
    """What a new model gives, with its first weights, its loss and the step that it would take."""
    model = construct(blueprint, seed=0)
    outputs = model_outputs(model)
    with evaluating(model) as ready, in_mode(ready, training=True):
        images = probe_images(ready.input_shape)
        labels = torch.arange(PROBE_SIZE) % ready.num_classes
        trace = ready.trace(images)
        losses = [ready.loss(trace, images, labels, progress) for progress in (0.0, 0.3, 1.0)]
        outputs["losses"] = torch.stack(losses)
        weights = list(filter(torch.is_floating_point, ready.parameters()))
        steps = torch.autograd.grad(outputs["losses"].sum(), weights, materialize_grads=True)
        outputs["weight sizes"] = torch.stack([weight.double().norm() for weight in weights])
        outputs["weight gradient"] = torch.stack([step.double().norm() for step in steps])
    outputs["learns"] = torch.tensor([weight.requires_grad for weight in model.parameters()])
    return outputs
