"""Building a model by name."""

import json
import os
from collections.abc import Sequence
from contextlib import nullcontext
from functools import lru_cache, partial
from typing import Any

import torch

from capsx import registry
from capsx.api.passes import BATCH_SIZE
from capsx.core import Architecture, CapsxError, NotApplicable, Router
from capsx.core.axes import ANY_AXES, unfit_axes
from capsx.core.errors import unknown_name
from capsx.core.memory_limit import memory_limit_gb
from capsx.core.options import Spec, check_options, in_range, parameters_of
from capsx.core.seeds import check_seed
from capsx.data.arrays.labels import MAX_CLASSES
from capsx.runtime.seeding import seeded
from capsx.runtime.torch_internals import prepare_meta_device
from capsx.toolkit.trunk_loading import without_pretrained_weights

MEMORY_LIMIT_GB = 8.0
VOLUME_BATCH_SIZE = 8
#: What is trained when no architecture is named, by the number of spatial axes.
DEFAULT_ARCHITECTURES = {1: "signal", 2: "dr", 3: "volume"}
_FILLED_IN = ("input_shape", "num_classes", "router")


def build(
    architecture: str,
    input_shape: Sequence[int],
    num_classes: int,
    preset: str | None = None,
    router: str | None = None,
    seed: int | None = None,
    **options: Any,
) -> Architecture:
    """Make an untrained model.

    Args:
        architecture: a registered name, perhaps with options, as in `dr:types=16`.
        input_shape: (channels, height, width); (channels, samples) for `signal`, and (channels,
            depth, height, width) for `volume`.
        num_classes: at least 2.
        preset: `compact` (the default) or `paper`. An architecture with a pretrained trunk also
            has `tiny`, which downloads nothing.
        router: a registered name, perhaps with options; by default the architecture's own.
        seed: for the first weights; by default they come from torch's global generator.
        options: the architecture's, over those of the preset.

    Returns:
        The model, on the CPU.

    Raises:
        CapsxError: for an unknown name or option, or a model too large to train.
        NotApplicable: the router needs more than the architecture tells it.

    Examples:
        >>> build("em", (3, 32, 32), num_classes=4, router="dynamic", seed=0).blueprint["router"]
        'dynamic'
    """
    blueprint = make_blueprint(architecture, input_shape, num_classes, preset, router, **options)
    check_size(blueprint)
    return construct(blueprint, seed)


def make_blueprint(
    architecture: str,
    input_shape: Sequence[int],
    num_classes: int,
    preset: str | None = None,
    router: str | None = None,
    **options: Any,
) -> dict[str, Any]:
    """All that rebuilds a model, with the preset spelled out so that presets may change."""
    spec = Spec.parse(architecture, **options)
    plugin = registry.load("architecture", spec.name)
    if not isinstance(input_shape, Sequence) or len(input_shape) - 1 not in ANY_AXES:
        raise CapsxError(
            "input_shape must be (channels, height, width), or the channels and the one axis of a "
            f"signal or the three of a volume, but got {input_shape!r}."
        )
    if reason := unfit_axes(plugin.spatial_axes, len(input_shape) - 1):
        raise NotApplicable(f"{spec.name} is not applicable: {reason}.")
    preset = preset or ("compact" if "compact" in plugin.presets else None)
    if plugin.presets and preset and preset not in plugin.presets:
        raise unknown_name(f"preset of {spec.name}", preset, plugin.presets)
    resolved = {**plugin.presets.get(preset, {}), **spec.options}
    for key, value in resolved.items():
        if isinstance(value, os.PathLike):  # a checkpoint stores the options as JSON
            resolved[key] = os.fspath(value)
    check_options(plugin, resolved, spec.name, given=_FILLED_IN)
    routing = None
    if takes_router(spec.name):
        routing = str(Spec.parse(router or plugin.default_router))
        registry.create("router", routing)
    elif router:
        raise CapsxError(f"{spec.name} has no routing, so it cannot use the router {router!r}.")
    return {
        "architecture": spec.name,
        "preset": preset,
        "options": resolved,
        "router": routing,
        "input_shape": [int(in_range("Each of input_shape", side, 1)) for side in input_shape],
        "num_classes": int(in_range("num_classes", num_classes, 2, MAX_CLASSES)),
    }


def takes_router(architecture: str) -> bool:
    return "router" in parameters_of(registry.load("architecture", architecture))


def construct(blueprint: dict[str, Any], seed: int | None = None) -> Architecture:
    arguments = {}
    if blueprint["router"]:
        arguments["router"] = partial(registry.create, "router", blueprint["router"])
    with nullcontext() if seed is None else seeded(check_seed(seed)):
        model = registry.load("architecture", blueprint["architecture"])(
            input_shape=tuple(blueprint["input_shape"]),
            num_classes=blueprint["num_classes"],
            **arguments,
            **blueprint["options"],
        )
    _check_routers(model, blueprint)
    model.blueprint = blueprint
    return model


def _check_routers(model: Architecture, blueprint: dict[str, Any]) -> None:
    for part in model.modules():
        if isinstance(part, Router) and part.needs_children and not hasattr(part, "child_layout"):
            raise NotApplicable(
                f"The router {blueprint['router']} is not applicable in {blueprint['architecture']}"
                ": it needs the children's layout, and that architecture does not call the router's "
                "setup_children."
            )


def outline(blueprint: dict[str, Any]) -> Architecture | None:
    """The model with no memory behind its tensors; None if its constructor needs real values.

    Nothing is downloaded. The outline may be shared, so it is only to be read.
    """
    if not has_trunk(blueprint):
        return _outline(blueprint)
    router = blueprint["router"] and registry.load("router", Spec.name_in(blueprint["router"]))
    plugins = (registry.load("architecture", blueprint["architecture"]), router)
    return _outline_with_trunk(json.dumps(blueprint, sort_keys=True), plugins)


def has_trunk(blueprint: dict[str, Any]) -> bool:
    """Whether the model stands on a pretrained network, which is slow to build even in outline."""
    return registry.load("architecture", blueprint["architecture"]).needs_pretrained_weights


@lru_cache(maxsize=16)
def _outline_with_trunk(description: str, plugins: tuple[Any, ...]) -> Architecture:
    """`plugins` are part of the key because a name may be registered anew."""
    blueprint = json.loads(description)
    with without_pretrained_weights():
        return _outline(blueprint) or construct(blueprint, seed=0).to("meta")


def _outline(blueprint: dict[str, Any]) -> Architecture | None:
    prepare_meta_device()
    try:
        with torch.device("meta"), without_pretrained_weights():
            return construct(blueprint, seed=0)
    except (RuntimeError, NotImplementedError):
        return None


def check_size(blueprint: dict[str, Any], batch_size: int = BATCH_SIZE) -> None:
    """Refuse a model too large to train, before anything is allocated."""
    model = outline(blueprint)
    if model is None:
        return
    parameters = sum(parameter.numel() for parameter in model.parameters())
    trained = sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)
    # Weights, gradients and Adam's two moments, and a batch's activations. A larger batch than
    # the usual one is split if it does not fit.
    usual = VOLUME_BATCH_SIZE if model.num_axes == 3 else BATCH_SIZE
    floats = parameters + 3 * trained + min(batch_size, usual) * model.floats_per_image
    needed = 4 * floats / 2**30
    limit = memory_limit_gb(MEMORY_LIMIT_GB)
    if needed > limit:
        _, *size = blueprint["input_shape"]
        smaller = 224 if has_trunk(blueprint) and min(size) > 224 else 48
        unit, remedy = {
            1: ("samples", "Cut the signals shorter with window="),
            2: ("pixels", f"Shrink the images with image_size={smaller}"),
            3: ("voxels", "Shrink the volumes with image_size=64"),
        }[len(size)]
        raise CapsxError(
            f"{blueprint['architecture']} at {' x '.join(map(str, size))} {unit} has "
            f"{parameters:,} parameters and needs about {needed:.1f} GB of memory to train; the "
            f"limit is {limit:g} GB. {remedy}, or "
            "raise CAPSX_MAX_MEMORY_GB if the machine has that much."
        )
