"""From an ONNX file to a wrapped model: the steps, in their order."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.adapt.onnx.batch_size import free_batch_size
from capsx.adapt.onnx.editing import Draft
from capsx.adapt.onnx.inputs import Inputs, examples_for
from capsx.adapt.onnx.layout import Layout
from capsx.adapt.onnx.network import OnnxNetwork
from capsx.adapt.onnx.reading import read_model
from capsx.adapt.onnx.reference import Reference, Values, agree
from capsx.adapt.onnx.rewrites import rewrite
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.wrapping import announce, wrap
from capsx.core import CapsxError

#: How many of the example's inputs are checked. Every tensor of that pass is held twice.
_CHECKED = 4


def wrap_file(path: Path, example: Any, device: torch.device, **deciding: Any) -> Wrapped:
    if isinstance(example, list | tuple) and not example:
        example = None
    file = read_model(path)
    inputs = Inputs(file, str(path))
    reference = Reference(file, str(path))
    layout = inputs.layout(reference, example)
    images = examples_for(layout, example, str(path))

    # A blank example would pass many a wrong network, so noise is checked too.
    count = inputs.fixed_batch or 3
    noise = torch.rand(count, *layout.shape, generator=torch.Generator().manual_seed(0))
    on_noise = inputs.run(reference, layout, noise)
    checked = inputs.batch_of(images, _CHECKED)
    on_example = inputs.run(reference, layout, checked)
    draft = Draft(file, on_noise, on_example)
    inputs.refuse_unlike_training(layout, draft.sample)
    rewrite(draft, len(layout.shape) - 1)
    network = OnnxNetwork(draft, layout)
    reference.check(network, checked, on_example)
    reference.check(network, noise, on_noise)

    baseline = images.mean(dim=(0, *range(2, images.ndim))).tolist()
    if inputs.fixed_batch:
        free_batch_size(draft, layout.name, inputs.fixed_batch)
        freed = OnnxNetwork(draft, layout)
        if _takes_any_batch(freed, noise, on_noise):
            network = freed
        else:  # `wrap` then pads and splits batches to the example's size
            images = inputs.batch_of(images, len(images))
    try:
        model = wrap(
            network.to(device),
            images,
            baseline=baseline,
            spatial_axes=len(layout.shape) - 1,
            verbose=False,
            **deciding,
        )
    except CapsxError as error:
        if "scores=" not in str(error):
            raise
        raise CapsxError(_with_advice_for_a_file(str(error))) from None
    if layout.labels:
        _refuse_if_scores_need_labels(model, noise.to(device), layout, path)
    model.caller.may_name_devices = False
    model.loaded_from = str(path)
    model.found.pop("device", None)  # it would speak of the converter's code
    model.found["input"] = _describe(layout)
    announce(model)
    return model


def _with_advice_for_a_file(refusal: str) -> str:
    """`wrap` advises `scores=`, which cannot be given with a file."""
    causes = [each for each in re.split(r"(?<=\.) (?=[A-Z])", refusal) if "scores=" not in each]
    advice = (
        "Export a model whose only output is one score for each class: a capsule's length or a "
        "probability, which for several labels must not come from a softmax."
    )
    return " ".join([*causes, advice])


@torch.no_grad()
def _takes_any_batch(network: OnnxNetwork, images: Tensor, expected: Values) -> bool:
    """Whether each image gets the file's outputs alone, and in a larger batch in another order."""
    count = len(images)
    with suppress(RuntimeError):
        larger = torch.cat([images.flip(0), images[:2].flip(-1)])
        alone, in_company = network.values(images[:1]), network.values(larger)
        return all(
            agree(alone[name], expected[name][:1])
            and len(in_company[name]) == len(larger)
            and agree(in_company[name][:count].flip(0), expected[name])
            for name in network.outputs
        )
    return False


@torch.no_grad()
def _refuse_if_scores_need_labels(
    model: Wrapped, images: Tensor, layout: Layout, path: Path
) -> None:
    network = model.module
    assert isinstance(network, OnnxNetwork)
    scores, network.label = model(images), 1
    others, network.label = model(images), 0
    if not torch.allclose(scores, others, atol=1e-6):
        names = ", ".join(repr(each.name) for each in layout.labels)
        raise CapsxError(
            f"The scores of {path} depend on a further input ({names}), which capsx cannot give. "
            "Export a model that makes its scores from one input alone."
        )


def _describe(layout: Layout) -> str:
    parts = [f"capsx takes batches of {layout.shape}"]
    if layout.channels != "first":
        parts.append(f"hands them on with the axis of channels {layout.channels}")
    if len(layout.shape) == 3:
        parts.append(f"gives the file values from 0 to {layout.scale:g}")
    if layout.labels:
        parts.append("stands in for its labels")
    return "; ".join(parts)
