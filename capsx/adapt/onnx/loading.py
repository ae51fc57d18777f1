"""A model given as an `.onnx` file. Importing this needs no extra."""

from pathlib import Path
from typing import Any

import torch

from capsx.adapt.record.placing import CPU
from capsx.adapt.run.wrapped import Wrapped
from capsx.core import CapsxError


def load_onnx(
    path: Path, example: Any = None, device: torch.device = CPU, **deciding: Any
) -> Wrapped:
    """`example` is what `wrap` takes, a list of (C, *S) originals of any size, or None.

    `deciding` are `wrap`'s `task` and `thresholds`.
    """
    try:
        from capsx.adapt.onnx.converting import wrap_file
    except ImportError as error:
        raise CapsxError('ONNX files need: pip install "capsx[onnx]"') from error
    return wrap_file(Path(path).expanduser(), example, device, **deciding)
