"""A model given as `file.py:factory`."""

import contextlib
import hashlib
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType

import torch
from torch import Tensor, nn

from capsx.adapt.detect.probe import WrongExample
from capsx.adapt.run.wrapped import Wrapped
from capsx.adapt.weights import load_weights
from capsx.adapt.wrapping import wrap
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


class _FreshLoader(SourceFileLoader):
    """Ignores cached bytecode, which misses an edit made in the same second at the same length."""

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)


def _import(path: Path) -> ModuleType:
    if not path.is_file():
        raise CapsxError(f"There is no file {path}.")
    location = path.resolve()
    # Named by its place, so that two files called model.py stay apart.
    name = f"capsx_model_{hashlib.sha256(bytes(location)).hexdigest()[:8]}"
    loader = _FreshLoader(name, str(location))
    spec = importlib.util.spec_from_file_location(name, location, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    # The folder stays on the path, since the factory or `forward` may import a sibling later.
    sys.path.insert(0, str(location.parent))
    importlib.invalidate_caches()
    arguments, sys.argv = sys.argv, [str(path)]  # the file may parse a command line of its own
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise CapsxError(f"Importing {path} failed: {describe(error)}") from error
    finally:
        sys.argv = arguments
    return module


def _call(module: ModuleType, file: str, name: str) -> nn.Module:
    own = []
    for member_name, member in vars(module).items():
        if getattr(member, "__module__", "") == module.__name__:
            own.append(member_name)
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
    channels = len(examples[0]) if examples else 1
    if first:
        channels = first.in_channels
    native = []
    if examples:
        _, height, width = examples[0].shape
        if max(height, width) <= _LARGEST_NATIVE_SIDE:
            native.append((height, width))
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
