"""Calling a user's transform with an image in the form that it takes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from PIL import ExifTags, Image
from torch import Tensor

from capsx.core.errors import CapsxError, describe
from capsx.core.preprocessing import Preprocessing

Form = Literal["pillow", "bytes", "floats"]


@dataclass(frozen=True)
class Transform:
    """A user's function, from (C, H, W) floats in [0, 1] to just what their network is given."""

    function: Callable[[Any], Any]
    form: Form
    #: The numbers of channels that it takes. Any other image is converted to the first.
    takes: tuple[int, ...]

    def __call__(self, image: Tensor, exif_orientation: int | None = None) -> Tensor:
        given = self._in_its_form(image.detach().cpu())
        if exif_orientation and isinstance(given, Image.Image):
            given.getexif()[ExifTags.Base.Orientation] = exif_orientation
        try:
            output = self.function(given)
        except Exception as error:
            raise CapsxError(f"transform= failed: {describe(error)}") from error
        return _as_image(output)

    def _in_its_form(self, image: Tensor) -> Tensor | Image.Image:
        channels = len(image) if len(image) in self.takes else self.takes[0]
        if self.form == "pillow":  # Pillow converts it, as in the user's own loader
            pixels = _as_bytes(image).permute(1, 2, 0).squeeze(2).numpy()
            return Image.fromarray(pixels).convert("L" if channels == 1 else "RGB")
        image = Preprocessing(channels, (image.shape[1], image.shape[2]))(image)
        # It is a copy, since a transform may write in its input.
        return _as_bytes(image) if self.form == "bytes" else image.clone()


def _as_bytes(image: Tensor) -> Tensor:
    return (image * 255).round_().byte()


def _as_image(output: Any) -> Tensor:
    if isinstance(output, Image.Image) and output.mode in ("L", "RGB"):  # as `ToTensor` would
        return torch.from_numpy(np.atleast_3d(np.array(output))).permute(2, 0, 1) / 255
    if isinstance(output, np.ndarray) and output.dtype.kind in "uif":
        output = torch.from_numpy(output.copy())
    if not isinstance(output, Tensor):
        raise CapsxError(f"transform= must give one image, but gives a {type(output).__name__}.")
    image = output.detach().as_subclass(Tensor).cpu().float()
    if image.ndim == 2:
        image = image[None]
    if image.ndim == 4 and len(image) == 1:
        image = image[0]
    if image.ndim != 3 or image.numel() == 0:
        raise CapsxError(
            f"transform= must give one image, as (C, H, W), but gives {tuple(output.shape)}."
        )
    return image
