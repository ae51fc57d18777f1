"""A model given as `file.py:factory` or `package.module:factory`."""

import contextlib
import importlib
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from capsx.adapt.detect.habits.devices import note_placing, refuse_if_it_needs_cuda
from capsx.adapt.detect.probe import WrongExample, convolutions_in
from capsx.adapt.record.placing import CPU, Placement, Placing, move_whole
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.weights import load_weights
from capsx.adapt.wrapping import announce, wrap
from capsx.core import Architecture, CapsxError, CapsxWarning, Preprocessing, input_noun
from capsx.core.errors import describe, unknown_name
from capsx.runtime.seeding import seeded
from capsx.runtime.source_imports import folder_for_file, folder_for_module, import_file

#: By the number of axes.
_USUAL_SIDES = {
    1: (128, 256, 512, 1000, 1024, 2048, 3000, 4096, 5000),
    2: (28, 32, 36, 40, 48, 64, 96, 128, 224),
    3: (16, 28, 32, 48, 64),
}
_LARGEST_NATIVE_SIDE = 256


def from_factory(
    text: str,
    weights: Path | None,
    examples: Sequence[Tensor],
    device: torch.device = CPU,
    any_size: bool = False,
    task: str | None = None,
) -> Architecture:
    """`examples` are (C, *S) inputs as they are on disk; there may be none.

    With none, a bare module of signals or volumes is refused, unless `any_size` that runs will do.
    `task` is for a bare module too, since a model has its own.
    """
    with _made_by(text, weights, device) as (made, notes):
        model = (
            made
            if isinstance(made, Architecture)
            else _wrap_at_its_size(made, examples, notes, {"task": task})
        )
    if model is not made and model.num_axes != 2 and not (examples or any_size):
        raise CapsxError(
            f"{text} takes {input_noun(model.num_axes)}s, and nothing tells the size and the "
            "baseline of its training. Give it a data set, or have the factory return "
            "capsx.wrap(module, example=...)."
        )
    return _named(model, text, weights)


def _named(model: Architecture, text: str, weights: Path | None) -> Architecture:
    model.loaded_from = f"{text} with {weights}" if weights else text
    return model


def from_factory_for(
    text: str, weights: Path | None, example: Any, device: torch.device = CPU, **deciding: Any
) -> Architecture:
    """For images like `example`, as `wrap` takes it. With None, it takes the one usual size that fits.

    `deciding` are `wrap`'s `task` and `thresholds`, where they were given.
    """
    with _made_by(text, weights, device) as (made, notes):
        if isinstance(made, Architecture):
            if deciding:
                raise CapsxError(
                    f"{text} returns a capsx model, which has its own task and thresholds. Give "
                    "them to capsx.wrap in the factory."
                )
            return _named(made, text, weights)
        if example is not None:
            return _named(_wrap_noting(made, example, notes, deciding), text, weights)
        model = _wrap_at_its_size(made, [], notes, deciding)
        _refuse_if_size_is_free(made, model, "Give example=images, at the size of its training.")
    message = (
        f"The input size of {text} is not known. capsx took {model.input_shape}, the first usual "
        "size at which it runs, and a grey baseline. To choose, give example=images."
    )
    warnings.warn(message, CapsxWarning, stacklevel=3)
    return _named(model, text, weights)


@contextlib.contextmanager
def _made_by(
    text: str, weights: Path | None, device: torch.device
) -> Iterator[tuple[nn.Module, dict[str, str]]]:
    """What the factory makes, with its weights and on `device`, and where its code names CUDA.

    It is built on the CPU, so that its first weights and its state dict's keys are the same for
    every device. Meanwhile, imports find the user's files first.
    """
    notes: dict[str, str] = {}
    on_the_cpu = Placing(Placement(CPU, notes, fills_in=False))
    source, _, name = (text, "", "") if text.endswith(".py") else text.rpartition(":")
    file = Path(source).expanduser().resolve() if source.endswith(".py") else None
    if file and not file.is_file():
        raise CapsxError(f"There is no file {source}.")
    folder = folder_for_file(file) if file else folder_for_module(source)
    # What the user's code prints must not mix with a command's results.
    with contextlib.redirect_stdout(sys.stderr), folder.in_use():
        arguments, sys.argv = sys.argv, [source]  # the file may parse a command line of its own
        try:
            with on_the_cpu:
                module = import_file(file, folder) if file else importlib.import_module(source)
        except (Exception, SystemExit) as error:
            refuse_if_it_needs_cuda(error)
            raise CapsxError(f"Importing {source} failed: {describe(error)}") from error
        finally:
            sys.argv = arguments
        with on_the_cpu:
            made = _call(module, source, name)
        if isinstance(made, nn.DataParallel):
            made = made.module
        if weights:
            load_weights(made.module if isinstance(made, Wrapped) else made, weights)
        if isinstance(made, Wrapped):
            note_placing(made, notes)
        elif not isinstance(made, Architecture):
            move_whole(made.float(), device)
        yield made.to(device), notes


def _call(module: ModuleType, file: str, name: str) -> nn.Module:
    members = vars(module).items()
    own = [key for key, member in members if callable(member) and _is_defined_in(module, member)]
    if not name:
        raise CapsxError(f"Say what makes the model: {file}:NAME, with one of {', '.join(own)}.")
    if not hasattr(module, name):
        raise unknown_name(f"factory in {file}", name, own)
    factory = getattr(module, name)
    try:
        with seeded(0):
            made = factory if isinstance(factory, nn.Module) else factory()
    except CapsxError:
        raise
    except Exception as error:
        refuse_if_it_needs_cuda(error)
        message = f"Calling {file}:{name}() failed: {describe(error)}"
        if isinstance(error, TypeError) and "required" in str(error):
            message += ". Name a function that takes no arguments and returns the model."
        raise CapsxError(message) from error
    if not isinstance(made, nn.Module):
        raise CapsxError(f"{file}:{name} must return a torch.nn.Module, got {type(made).__name__}.")
    return made


def _is_defined_in(module: ModuleType, member: object) -> bool:
    """In the module itself or, if it is a package, in one of its parts."""
    return f"{getattr(member, '__module__', '')}.".startswith(f"{module.__name__}.")


def _wrap_noting(
    module: nn.Module,
    example: Any,
    notes: dict[str, str],
    deciding: Mapping[str, Any],
    num_axes: int | None = None,
) -> Wrapped:
    """`wrap`, with a summary that also tells of the CUDA calls in the factory."""
    model = wrap(module, example, spatial_axes=num_axes, verbose=False, **deciding)
    note_placing(model, notes)
    announce(model)
    return model


def _wrap_at_its_size(
    module: nn.Module,
    examples: Sequence[Tensor],
    notes: dict[str, str],
    deciding: Mapping[str, Any],
) -> Wrapped:
    """At the images' own size if the module takes it, and else at the first usual size that it does."""
    if examples and examples[0].ndim != 3:  # another length would be other frequencies
        prepare = Preprocessing(len(examples[0]), tuple(examples[0].shape[1:]))
        return _wrap_noting(module, list(map(prepare, examples)), notes, deciding, prepare.num_axes)
    first_channels: dict[int, int] = {}  # by the convolution's number of axes
    for part in convolutions_in(module).values():
        first_channels.setdefault(len(part.kernel_size), part.in_channels)
    channels = first_channels.get(2, len(examples[0]) if examples else 1)
    shapes: list[tuple[int, ...]] = [(channels, side, side) for side in _USUAL_SIDES[2]]
    if not examples and (count := next(iter(first_channels), 2)) != 2:
        shapes += [(first_channels[count], *[side] * count) for side in _USUAL_SIDES[count]]
    native = []
    if examples:
        _, height, width = examples[0].shape
        if max(height, width) <= _LARGEST_NATIVE_SIDE:
            native.append((channels, height, width))
    errors = []
    for shape in dict.fromkeys([*native, *shapes]):
        size = shape[1:]
        prepare = Preprocessing(shape[0], size)
        example = [prepare(e) for e in examples] or torch.full((1, *shape), 0.5)
        try:
            model = _wrap_noting(module, example, notes, deciding, len(size))
        except WrongExample as error:
            errors.append(error)
            continue
        if examples and shape not in native:
            advice = "Have the factory return capsx.wrap(module, example=images) of the right size."
            _refuse_if_size_is_free(module, model, advice)
            message = (
                f"Images are resized to {size[0]} x {size[1]}, the first size at which the model "
                "runs. To choose, have the factory return capsx.wrap(module, example=...)."
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)
        return model
    raise CapsxError(f"{errors[0]} Have the factory return capsx.wrap(module, example=images).")


def _refuse_if_size_is_free(module: nn.Module, model: Wrapped, advice: str) -> None:
    """A network that also runs at the next usual size gives no sign of the one that it knows."""
    (channels, side, *_), count = model.input_shape, model.num_axes
    if larger := next((other for other in _USUAL_SIDES[count] if other > side), None):
        try:
            grey = torch.full((1, channels, *[larger] * count), 0.5)
            wrap(module, grey, spatial_axes=count, task=model.task, verbose=False)
        except WrongExample:
            return
        unit = {1: "samples", 2: "pixels a side", 3: "voxels a side"}[count]
        raise CapsxError(
            f"{model.name} runs at {side} {unit} and at {larger}, so capsx cannot tell the "
            f"size of its input. {advice}"
        )
