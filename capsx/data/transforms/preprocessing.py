"""A model's preprocessing that runs the user's own transform."""

from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.core.preprocessing import Box, Preprocessing
from capsx.data.transforms.geometry import measure_box
from capsx.data.transforms.running import Transform

_ROUNDING = 1e-4


@dataclass(frozen=True)
class Normalisation:
    """A transform's output is `(image[order] - mean) / std`, for an image in [0, 1]."""

    mean: tuple[float, ...]
    std: tuple[float, ...]
    order: tuple[int, ...]

    @property
    def changes_values(self) -> bool:
        return not (np.allclose(self.mean, 0, atol=1e-3) and np.allclose(self.std, 1, atol=1e-3))

    def undo(self, output: Tensor) -> Tensor:
        mean, std = torch.tensor([self.mean, self.std], device="cpu")[..., None, None]
        return (output * std + mean)[np.argsort(self.order).tolist()]


@dataclass(frozen=True, repr=False, kw_only=True)
class UserPreprocessing(Preprocessing):
    """All of a transform but its normalisation, which the model applies so that inputs stay in [0, 1]."""

    transform: Transform
    normalisation: Normalisation
    #: Of what it makes of some fixed images, by which a run folder tells transforms apart.
    digest: str
    turns_upright: bool  #: whether it follows a photograph's EXIF tag, as capsx's readers do
    _boxes: dict[tuple[int, int], Box | None] = field(default_factory=dict, compare=False)

    def __repr__(self) -> str:
        return f"UserPreprocessing({self.at_size(self.size)!r}, transform={self.digest!r})"

    def __call__(self, image: Tensor) -> Tensor:
        prepared = self._unchecked(image)
        if not (prepared.min() >= -_ROUNDING and prepared.max() <= 1 + _ROUNDING):
            raise CapsxError(
                "transform= gives values beyond those that it gives for black and for white. If "
                "it scales each image by its own mean or spread, move that step into the network's "
                "forward. If it resizes floats bicubically, which overshoots, resize the Pillow "
                "image or the bytes."
            )
        return prepared.clamp(0, 1).to(image.device)

    def _unchecked(self, image: Tensor) -> Tensor:
        output = self.transform(image)
        if output.shape != self.shape:
            raise CapsxError(
                f"transform= turns an image of {image.shape[1]} x {image.shape[2]} into "
                f"{tuple(output.shape)}, but the model was wrapped for {self.shape}. Give it a "
                "step that fixes the size, such as CenterCrop."
            )
        return self.normalisation.undo(output)

    def at_size(self, size: tuple[int, ...]) -> Preprocessing:
        return Preprocessing(self.channels, size, None, self.pixel_range, self.window)

    def input_box(self, height: int, width: int) -> Box:
        if (height, width) not in self._boxes:
            try:
                self._boxes[height, width] = measure_box(self._unchecked, height, width)
            except CapsxError:  # what fails on stripes goes by an image's content
                self._boxes[height, width] = None
        if box := self._boxes[height, width]:
            return box
        raise CapsxError(
            f"capsx cannot follow where transform= puts the pixels of an image of {height} x "
            f"{width}, so no map, mask or stamp can be placed on the original. It follows resizing, "
            "cropping and padding, but no flip, turn or warp, nor a crop that goes by the content. "
            "Save the images as they are after that step, or give them as tensors: "
            "model.preprocessing(image)."
        )

    def reframe(self, image: Tensor) -> Tensor:
        """Cropped, padded with black and resized to the place that the transform gives it."""
        _, height, width = image.shape
        box = self.input_box(height, width)
        top, left = box.top * height, box.left * width
        bottom, right = top + box.height * height, left + box.width * width
        # Cutting first keeps out what lies just beside the box.
        cut = (round(left), round(top), round(right), round(bottom))
        exact = (left - cut[0] + 1, top - cut[1] + 1, right - cut[0] + 1, bottom - cut[1] + 1)
        planes = []
        for plane in image.cpu().float().numpy():
            part = np.pad(np.asarray(Image.fromarray(plane).crop(cut)), 1, mode="edge")
            resized = Image.fromarray(part).resize(
                list(self.size[::-1]), Image.Resampling.BILINEAR, exact
            )
            planes.append(np.asarray(resized))
        return torch.from_numpy(np.stack(planes)).to(image.device)
