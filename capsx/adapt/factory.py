"""A model given as `file.py:factory`."""

import contextlib
import hashlib
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

import torch
from torch import Tensor, nn

from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.weights import load_weights
from capsx.adapt.wrapping import WrongExample, wrap
from capsx.core import Architecture, CapsxError, CapsxWarning, Preprocessing
from capsx.core.errors import describe, unknown_name
from capsx.runtime.seeding import seeded

_USUAL_SIDES = (28, 32, 36, 40, 48, 64, 96, 128)
_LARGEST_NATIVE_SIDE = 256


def from_factory(text: str, weights: Path | None, examples: Sequence[Tensor]) -> Architecture:
    """`examples` are (C, H, W) images as they are on disk; there may be none."""
    file, _, name = text.rpartition(":") if ".py:" in text else (text, "", "")
    # What the user's code prints must not mix with a command's results.
    with contextlib.redirect_stdout(sys.stderr):
        made = _call(_import(Path(file).expanduser()), file, name)
        if isinstance(made, nn.DataParallel):
            made = made.module
        if weights:
            load_weights(made.module if isinstance(made, Wrapped) else made, weights)
        return made if isinstance(made, Architecture) else _wrap_at_its_size(made, examples)


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise CapsxError(f"There is no file {path}.")
    # Named by its place, so that two files called model.py stay apart.
    name = f"capsx_model_{hashlib.sha256(bytes(path.resolve())).hexdigest()[:8]}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = str(path.resolve())
    sys.path.insert(0, str(path.resolve().parent))  # for the files beside it, as when it is run
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise CapsxError(f"Importing {path} failed: {describe(error)}") from error
    finally:
        sys.argv = arguments
    return module


def _call(module: ModuleType, file: str, name: str) -> nn.Module:
    own = [
        n
        for n, thing in vars(module).items()
        if getattr(thing, "__module__", "") == module.__name__
    ]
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
        raise CapsxError(f"Calling {file}:{name}() failed: {describe(error)}") from error
    if not isinstance(made, nn.Module):
        raise CapsxError(f"{file}:{name} must return a torch.nn.Module, got {type(made).__name__}.")
    return made


def _wrap_at_its_size(module: nn.Module, examples: Sequence[Tensor]) -> Wrapped:
    """At the images' own size if the module takes it, and else at the first usual size that it does."""
    first = next((part for part in module.modules() if isinstance(part, nn.Conv2d)), None)
    channels = first.in_channels if first else len(examples[0]) if examples else 1
    native = [
        (e.shape[1], e.shape[2]) for e in examples[:1] if max(e.shape[1:]) <= _LARGEST_NATIVE_SIDE
    ]
    errors = []
    for size in dict.fromkeys([*native, *((side, side) for side in _USUAL_SIDES)]):
        prepare = Preprocessing(channels, size)
        try:
            model = wrap(module, [prepare(e) for e in examples] or torch.full(prepare.shape, 0.5))
        except WrongExample as error:
            errors.append(error)
            continue
        if examples and size not in native:
            message = (
                f"Images are resized to {size[0]} x {size[1]}, the first size at which the model "
                "runs. To choose, have the factory return capsx.wrap(module, example=...)."
            )
            warnings.warn(message, CapsxWarning, stacklevel=1)
        return model
    raise CapsxError(f"{errors[0]} Have the factory return capsx.wrap(module, example=images).")
