"""A series of images from one class to another, and where the two lengths jump."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capsx.api.inputs import Inputs, as_inputs
from capsx.api.passes import class_scores
from capsx.core import Architecture, CapsxError
from capsx.core.errors import unknown_name
from capsx.data.polarity import check_invertible, warn_of_polarity
from capsx.data.tensors import class_index
from capsx.study.ranking.examples import decodings
from capsx.study.ranking.measuring import can_decode
from capsx.study.ranking.ranked_images import RankedImages
from capsx.toolkit.capsules import strongest_rival

MAX_FRAMES = 60
FADE_FRAMES = 11
#: A jump is a change between neighbours of at least this, and at least 2/3 of the largest one.
LEAST_JUMP = 0.1


@dataclass
class Morph:
    """Two classes' lengths along a series of images from one to the other."""

    frames: Tensor  #: (F, C, H, W)
    classes: tuple[int, int]
    lengths: Tensor  #: (F, 2)
    jumps: Tensor  #: (F, 2) bool: the length jumped on the way to this frame
    decodings: list[Tensor]  #: (F, C, H, W) for each class; empty without a decoder


def read_frames(model: Architecture, frames: Any, invert: bool) -> Tensor:
    """From a folder, in the natural order of its file names, or from images."""
    if isinstance(frames, str | os.PathLike) and not Path(frames).expanduser().is_dir():
        raise CapsxError(f"{frames} is not a folder of frames.")
    inputs = as_inputs(frames, model)
    if not 2 <= len(inputs) <= MAX_FRAMES:
        raise CapsxError(f"A morph has 2 to {MAX_FRAMES} frames, but there are {len(inputs)}.")
    return _as_frames(model, inputs, invert)


def _as_frames(model: Architecture, inputs: Inputs, invert: bool) -> Tensor:
    check_invertible(model, invert)
    images = inputs.read_all().cpu()
    images = 1 - images if invert else images
    warn_of_polarity(model, images, [f"frame {n + 1}" for n in range(len(images))], invert)
    return images


def read_ends(
    model: Architecture, classes: Sequence[str], ends: Any, invert: bool
) -> list[Tensor | int]:
    """Two ends of a morph: for each, a (1, C, H, W) image or a class's index."""
    if isinstance(ends, str) or len(ends) != 2:
        raise CapsxError("A morph goes between two things, each a class name or an image.")

    def read(end: Any) -> Tensor | int:
        if isinstance(end, int) or (isinstance(end, str) and end in classes):
            return class_index(end, classes)
        if isinstance(end, str) and not os.path.exists(end):
            raise unknown_name("class", end, classes, "No file has that path either.")
        inputs = as_inputs(end, model)
        if len(inputs) != 1:
            raise CapsxError(f"Each end of a morph is one image, but one has {len(inputs):,}.")
        return _as_frames(model, inputs, invert)

    return [read(end) for end in ends]


def fade(ranked: RankedImages, ends: list[Tensor | int]) -> Tensor:
    """A cross-fade. A class stands for its most typical image."""

    def image_of(end: Tensor | int) -> Tensor:
        return ranked.data[ranked.typical(end)][0][None] if isinstance(end, int) else end

    first, last = map(image_of, ends)
    return first.lerp(last, torch.linspace(0, 1, FADE_FRAMES).reshape(-1, *[1] * first[0].ndim))


def follow(model: Architecture, frames: Tensor) -> Morph:
    """Follows the first frame's class, and the strongest other class in the last frame."""
    scores = class_scores(model, frames)
    first = model.task.default_class(scores[:1])
    last = strongest_rival(scores[-1:], first)
    lengths = scores[:, torch.cat([first, last])]
    changes = lengths.diff(dim=0, prepend=lengths[:1]).abs()
    jumps = (changes >= LEAST_JUMP) & (changes >= 2 / 3 * changes.amax(dim=0))
    kept = ([end.expand(len(frames))] for end in (first, last))
    decoded = decodings(model, frames, *kept) if can_decode(model) else []
    return Morph(frames, (int(first), int(last)), lengths, jumps, decoded)
