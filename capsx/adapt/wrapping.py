"""`capsx.wrap`: checks its arguments, copies the module and has it analysed."""

import copy
import math
import numbers
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, Literal

import torch
from torch import Tensor, nn

from capsx.adapt.detect.analysis import analyse
from capsx.adapt.detect.input_kind import best_fit
from capsx.adapt.detect.recording import Hints
from capsx.adapt.examples import Examples, prepared_examples
from capsx.adapt.record.placing import move_whole
from capsx.adapt.run.caller import Caller, prepare_copy
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.thresholds import Thresholds, set_thresholds
from capsx.core import ANY_AXES, Architecture, CapsxError, CapsxWarning, Task, input_noun
from capsx.core.errors import describe, unknown_name
from capsx.core.preprocessing import input_floats
from capsx.core.tasks.naming import task_from
from capsx.data.transforms.preprocessing import Normalisation, UserPreprocessing
from capsx.runtime.modes import full_precision, recurrent_gradients
from capsx.runtime.seeding import seeded
from capsx.runtime.text_output import show
from capsx.runtime.torch_internals import without_compilation

#: A module of the user's network, or its name.
Part = str | nn.Module


def wrap(
    module: nn.Module,
    example: Any,
    *,
    transform: Callable[[Any], Any] | Literal["stretch"] | None = None,
    mean: float | Sequence[float] = 0.0,
    std: float | Sequence[float] = 1.0,
    classes: Sequence[str] | None = None,
    baseline: float | Sequence[float] | None = None,
    layer: Part | None = None,
    layout: str | None = None,
    scores: int | str | Callable[[Any], Tensor] | None = None,
    capsules: Part | int | None = None,
    decoder: Part | Callable[..., Any] | Literal[False] | None = None,
    squash: Part | Sequence[Part] | None = None,
    couplings: Part | Sequence[Part] | None = None,
    sample_rate: float | None = None,
    spatial_axes: int | None = None,
    task: Task | str | None = None,
    thresholds: Thresholds | None = None,
    verbose: bool = True,
) -> Wrapped:
    """Make a capsx model of your own network. It works on a copy, so wrap again after training.

    Args:
        module: a classifier of (B, C, H, W) images, (B, C, L) signals or (B, C, D, H, W) volumes.
        example: one or more images in [0, 1], not normalised; or files, a folder or Pillow images.
            Signals and volumes are tensors or arrays of any finite values.
        transform: your own preprocessing for testing, such as torchvision's `Compose` or timm's.
            Files and Pillow images go through it. With none, a file of other proportions than
            the input's is refused; `"stretch"` resizes it all the same.
        mean: with `std`, the normalisation that the module expects; one number or one per channel.
        std: see `mean`.
        classes: their names. Only an output with so many classes is taken for the scores.
        baseline: the neutral colour; by default the mean of `example`.
        layer: the module, or its name, whose output holds the primary capsules.
        layout: that output's axes as an einops pattern, such as `"b (k h w) z: h=6 w=6"`. The grid
            of a signal is `l`, and that of a volume `d h w`.
        scores: which output holds them (an index or a key), what kind it is (such as `"logits"`),
            or a function from the output to (B, classes).
        capsules: the last layer of capsules, such as those under a dense head: the module that
            gives them, its name, or an output's index or key.
        decoder: a module, its name or a function that decodes class capsules; False for none.
        squash: the module or modules that only squash, for `vote-map`.
        couplings: the module or modules whose output is the couplings, for `vote-map`.
        sample_rate: of signals, in hertz.
        spatial_axes: 1 for signals, 2 for images or 3 for volumes. It is needed only if the module
            runs on `example` in more than one of these senses.
        task: `"multilabel"` if an image may have any number of classes. Logits then get a sigmoid
            and no softmax. Or `"ordinal"`, if `classes` go from the lowest grade up.
        thresholds: with several labels, the score from which a class is predicted: one number, one
            for each class, or a dict by name; by default 0.5. Or a data set of validation images,
            on which they are chosen. Those images then count as seen, and are not scored.
        verbose: print what was found, and warn of common bugs.

    Returns:
        An `Architecture` in eval mode, which maps images in [0, 1] to (B, classes) scores in
        [0, 1]. Its `capabilities` are those that were found, and its `module` is the copy.

    Raises:
        CapsxError: if the module does not run on `example`, if an argument does not fit the module,
            or if more than one output could be the scores. The message says what to give.

    Examples:
        >>> import capsx, torch
        >>> from torch import nn
        >>> network = nn.Sequential(nn.Conv2d(1, 4, 5), nn.ReLU(), nn.Flatten(), nn.Linear(256, 3))
        >>> images = torch.rand(2, 1, 12, 12)
        >>> model = capsx.wrap(network, images, classes=["a", "b", "c"], verbose=False)
        >>> capsx.explain(model, images, "grad-cam").maps.shape
        torch.Size([2, 12, 12])
    """
    if not isinstance(module, nn.Module):
        raise CapsxError(f"capsx.wrap takes a torch.nn.Module, got {type(module).__name__}.")
    module = without_compilation(module)
    while isinstance(module, nn.DataParallel | nn.parallel.DistributedDataParallel):
        module = without_compilation(module.module)
    if task is None and isinstance(module, Architecture):
        task = module.task
    hints = Hints(
        task=task_from(task),
        names_task=task is not None,
        scores=None if callable(scores) else scores,
        classes=None if classes is None else len(classes),
        capsules=_capsules_in(module, capsules, scores),
        layer=None if layer is None else _name_in(module, layer, "layer"),
        layout=layout,
        decoder=_decoder_in(module, decoder),
        squash=_names_in(module, squash, "squash"),
        couplings=_names_in(module, couplings, "couplings"),
    )
    num_axes = _stated_axes(spatial_axes, sample_rate)
    device = _device_of(module)
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        full_precision(device),
        recurrent_gradients(module),
        seeded(0, device),
    ):
        copied = _private_copy(module)
        move_whole(copied, device)
        if isinstance(hints.decoder, nn.Module):
            move_whole(hints.decoder, device)
        ways = prepared_examples(example, transform, num_axes)
        caller_of = partial(_caller_of, copied, mean=mean, std=std, scores=scores)
        examples, caller, probe = best_fit(copied, ways, caller_of, hints.classes)
        model = analyse(caller, probe.images, hints)
        images, model.preprocessing = examples.images.to(device), examples.preprocessing
        if sample_rate is not None:
            model.preprocessing = replace(model.preprocessing, sample_rate=float(sample_rate))
        if caller.channels != "first":
            model.found["input"] = (
                f"capsx takes batches of {model.input_shape}, and hands them on with the axis of "
                f"channels {caller.channels}"
            )
        if isinstance(model.preprocessing, UserPreprocessing):
            model.found["transform"] = _describe_transform(model.preprocessing)
        if baseline is None:
            neutral = images.mean(dim=(0, *range(2, images.ndim)))
        else:
            neutral = _per_channel("baseline", baseline, images.shape[1])
        model.baseline = input_floats(neutral, model.num_axes, "baseline").to(device)
    if classes is not None:
        model.classes = [str(name) for name in classes]
    set_thresholds(model.eval(), thresholds)
    if verbose:
        announce(model)
    return model


def announce(model: Wrapped) -> None:
    """Print what was found, and warn of common bugs."""
    lines = (f"  {title}: {text}" for title, text in model.found.items())
    show(f"capsx.wrap: {model.heading}", *lines)
    for finding in model.faults():
        warnings.warn(f"{model.name}: {finding.meaning}", CapsxWarning, stacklevel=3)


def _stated_axes(spatial_axes: Any, sample_rate: Any) -> int | None:
    if spatial_axes is not None and spatial_axes not in list(ANY_AXES):
        raise CapsxError(f"spatial_axes must be 1, 2 or 3, got {spatial_axes!r}.")
    if sample_rate is None:
        return None if spatial_axes is None else int(spatial_axes)
    if not (isinstance(sample_rate, numbers.Real) and 0 < float(sample_rate) < math.inf):
        raise CapsxError(f"sample_rate must be a number of hertz above 0, got {sample_rate!r}.")
    if spatial_axes not in (None, 1):
        raise CapsxError(f"sample_rate= is for signals, not for {input_noun(spatial_axes)}s.")
    return 1


def _device_of(module: nn.Module) -> torch.device:
    return next(chain(module.parameters(), module.buffers()), torch.empty(0)).device


def _caller_of(module: nn.Module, examples: Examples, mean: Any, std: Any, scores: Any) -> Caller:
    images, preprocessing, device = examples.images, examples.preprocessing, _device_of(module)
    channels, order = images.shape[1], None
    shift, scale = _per_channel("mean", mean, channels), _per_channel("std", std, channels)
    if (scale <= 0).any():
        raise CapsxError(f"std must be above 0, got {std!r}.")
    if isinstance(preprocessing, UserPreprocessing):
        own = preprocessing.normalisation
        if not (shift.any() or (scale != 1).any()):
            shift, scale = torch.tensor(own.mean), torch.tensor(own.std)
        elif own.changes_values:
            raise CapsxError(
                f"transform= normalises already, with {_describe_values(own)}, so mean= and std= "
                "would do it twice. Leave them out."
            )
        order = None if list(own.order) == sorted(own.order) else list(own.order)
    caller = Caller(module, images.shape[1:], shift.to(device), scale.to(device))
    caller.channel_order, caller.channels = order, examples.channels
    caller.select = scores if callable(scores) else None
    return caller


def _describe_values(normalisation: Normalisation) -> str:
    mean, std = (
        ", ".join(f"{value:.4g}" for value in values)
        for values in (normalisation.mean, normalisation.std)
    )
    return f"mean {mean} and std {std}"


def _describe_transform(preprocessing: UserPreprocessing) -> str:
    normalisation = preprocessing.normalisation
    kinds = {1: "grey", 3: "RGB"}
    takes = " or ".join(kinds.get(n, f"{n}-channel") for n in preprocessing.transform.takes)
    parts = [f"is given {takes} images", "does not normalise"]
    if normalisation.changes_values:
        parts[1] = f"normalises with {_describe_values(normalisation)}"
    if list(normalisation.order) != sorted(normalisation.order):
        parts.append(f"orders the channels {normalisation.order}")
    return "; ".join(parts)


def _private_copy(module: nn.Module) -> nn.Module:
    memo: dict[int, Any] = {}
    prepare_copy(module, memo)
    try:
        copied = copy.deepcopy(module, memo)
    except Exception as error:
        raise CapsxError(
            f"capsx.wrap works on a copy, but copying failed: {describe(error)}"
        ) from error
    copied.zero_grad()
    return copied.float().eval().requires_grad_(False)


def _per_channel(name: str, values: Any, channels: int) -> Tensor:
    try:
        given = torch.as_tensor(values, dtype=torch.float32).detach()
        found = given.flatten().expand(channels).clone()
    except (TypeError, ValueError, RuntimeError) as error:
        raise CapsxError(
            f"{name} must be one number, or {channels} for the channels, got {values!r}."
        ) from error
    if not found.isfinite().all():
        raise CapsxError(f"{name} must be finite, got {values!r}.")
    return found


def _name_in(module: nn.Module, part: Any, argument: str) -> str:
    parts = dict(module.named_modules())
    for name, each in parts.items():
        if each is part or (isinstance(part, str) and name in (part, part.removeprefix("module."))):
            return name
    raise unknown_name(f"module for {argument}=", part, filter(None, parts))


def _names_in(module: nn.Module, parts: Any, argument: str) -> list[str]:
    if parts is None:
        return []
    listed = parts if isinstance(parts, list | tuple) else [parts]
    return [_name_in(module, part, argument) for part in listed]


def _capsules_in(module: nn.Module, capsules: Any, scores: Any) -> int | str | None:
    """A module by its name. Any other string may be an output's key, which only a pass can tell."""
    if capsules is None:
        return None
    is_output = isinstance(capsules, int | str) and capsules not in dict(module.named_modules())
    if not is_output:
        return _name_in(module, capsules, "capsules")
    if callable(scores):
        raise CapsxError(
            f"With a function for scores=, capsules= must be a module, and {capsules!r} is none. "
            "Name the module, or give scores= as an index or a key."
        )
    return capsules


def _decoder_in(module: nn.Module, decoder: Any) -> Any:
    """By name where it is a part or a method of the module, so that the copy's own is used."""
    if getattr(decoder, "__self__", None) is module:
        return decoder.__name__
    if isinstance(decoder, str) and callable(getattr(module, decoder, None)):
        return decoder
    if isinstance(decoder, str) or any(part is decoder for part in module.modules()):
        return _name_in(module, decoder, "decoder")
    return _private_copy(decoder) if isinstance(decoder, nn.Module) else decoder
