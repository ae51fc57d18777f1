"""What a transform does, found by running it: what it takes, its normalisation and its channels."""

import hashlib
import itertools
import math
import pickle
import random
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capsx.core.errors import CapsxError
from capsx.data.transforms.preprocessing import Normalisation, UserPreprocessing
from capsx.data.transforms.running import Form, Transform

#: How often an image is transformed again: more often if the global generators are drawn from.
_REPEATS, _REPEATS_IF_IT_DRAWS = 16, 300
_QUICK_SIDE = 512
_UPSIDE_DOWN = 3  # as an EXIF orientation


def readings_of(function: Callable[[Any], Any], example: Tensor) -> Iterator[UserPreprocessing]:
    """One for each shape that it can give, since a transform may take both grey and colour.

    `example` is a (C, H, W) original. The reading for its own channels comes first.
    """
    for transform in _ways_to_call(function, example):
        channels, *size = shape = transform(example).shape
        textured = _small_stand_in(transform, example, shape)
        _, height, width = textured.shape
        _refuse_if_random(transform, textured)
        normalisation = _normalisation(transform, height, width)
        yield UserPreprocessing(
            channels,
            (size[0], size[1]),
            transform=transform,
            normalisation=normalisation,
            digest=_digest(transform, height, width),
            turns_upright=not transform(textured, _UPSIDE_DOWN).equal(transform(textured)),
        )


def _ways_to_call(function: Callable[[Any], Any], example: Tensor) -> list[Transform]:
    errors: list[CapsxError] = []

    def ways_in(form: Form) -> list[Transform]:
        by_shape: dict[torch.Size, tuple[int, ...]] = {}
        for channels in dict.fromkeys([len(example), 3, 1]):
            try:
                shape = Transform(function, form, (channels,))(example).shape
                by_shape[shape] = (*by_shape.get(shape, ()), channels)
            except CapsxError as error:
                errors.append(error)
        return [Transform(function, form, takes) for takes in by_shape.values()]

    if len(example) in (1, 3) and (of_pillow := ways_in("pillow")):
        return of_pillow
    of_bytes, of_floats = ways_in("bytes"), ways_in("floats")
    if of_bytes and of_floats:
        _refuse_if_scale_is_open(of_bytes[0], of_floats[0], _textured(example))
    if not (of_bytes or of_floats):
        raise CapsxError(
            f"transform= runs neither on a Pillow image nor on a (C, H, W) tensor. {errors[0]}"
        ) from errors[0]
    return of_bytes or of_floats


def _refuse_if_scale_is_open(of_bytes: Transform, of_floats: Transform, image: Tensor) -> None:
    _refuse_if_random(of_floats, image)
    first, second = of_bytes(image), of_floats(image)
    if first.shape != second.shape or (first - second).abs().mean() > 0.05 * second.std():
        raise CapsxError(
            "transform= takes tensors both of bytes and of floats in [0, 1], and gives other values "
            "for each, so capsx cannot tell which you give it. Start it with ToTensor() for floats, "
            "or with PILToTensor() for bytes."
        )


def _noise(*shape: int) -> Tensor:
    frozen_stream = np.random.RandomState(0)
    return torch.from_numpy(frozen_stream.randint(256, size=shape)).float() / 255


def _textured(example: Tensor) -> Tensor:
    """An image like `example` in which every step shows, even if that is blank or grey."""
    channels = 3 if len(example) == 1 else len(example)
    return _noise(channels, *example.shape[1:]) * 0.8 + 0.1


def _small_stand_in(transform: Transform, example: Tensor, shape: torch.Size) -> Tensor:
    """`_textured`, at a size that is quick to experiment on if the transform allows one."""
    step = math.ceil(max(example.shape[1:]) / _QUICK_SIDE)
    small = _textured(example[:, ::step, ::step])
    with suppress(CapsxError):
        output = transform(small)
        if output.shape == shape and not output.equal(transform(1 - small)):
            return small
    return _textured(example)


def _refuse_if_random(transform: Transform, image: Tensor) -> None:
    """Drawing numbers is not enough, since `RandomInvert(p=1)` does the same every time."""
    before = _generators_state()
    first = transform(image).nan_to_num()
    repeats = _REPEATS if _generators_state() == before else _REPEATS_IF_IT_DRAWS
    if not all(transform(image).nan_to_num().equal(first) for _ in range(repeats)):
        raise CapsxError(
            "transform= is random, as one for training is: it makes different inputs of the same "
            "image. Give the one that you test with, such as Resize and CenterCrop, or timm's "
            "create_transform(..., is_training=False)."
        )


def _generators_state() -> bytes:
    return pickle.dumps((torch.get_rng_state().numpy(), np.random.get_state(), random.getstate()))


def _normalisation(transform: Transform, height: int, width: int) -> Normalisation:
    """From flat images of black, white and the pure colours, which span each output channel."""
    channels = max(transform.takes)
    colours = torch.tensor(list(itertools.product([0.0, 1.0], repeat=channels)), device="cpu")
    responses = _flat_responses(transform, colours, height, width)
    if responses is None:  # it goes by the content, as stretching the contrast does
        halves = [torch.arange(side, device="cpu") < side / 2 for side in (height, width)]
        chequered = transform((halves[0][:, None] ^ halves[1]).float().expand(channels, -1, -1))
        responses = torch.stack([chequered.amin(dim=(1, 2)), chequered.amax(dim=(1, 2))])
    low, high = responses.amin(dim=0), responses.amax(dim=0)
    if not (high > low).any():
        raise CapsxError("transform= gives the same values for black and for white.")
    is_inverted = (responses[0] == high) & (responses[-1] == low)
    black, white = low.where(~is_inverted, high), high.where(~is_inverted, low)
    gain = (white - black).where(high > low, 1)
    order = _channel_order((responses - black) / gain, colours)
    return Normalisation(tuple((0 - black / gain).tolist()), tuple((1 / gain).tolist()), order)


def _flat_responses(
    transform: Transform, colours: Tensor, height: int, width: int
) -> Tensor | None:
    """(colours, C), at a pixel that is no padding. None if flat images tell nothing."""
    with suppress(CapsxError):
        outputs = [transform(colour[:, None, None].expand(-1, height, width)) for colour in colours]
        if len({output.shape for output in outputs}) == 1:
            values = torch.stack(outputs).flatten(2).double()
            contrast = (values[-1] - values[0]).abs().sum(dim=0)
            if values.isfinite().all() and contrast.max() > 0:
                return values[..., contrast.argmax()]
    return None


def _channel_order(responses: Tensor, colours: Tensor) -> tuple[int, ...]:
    """For each output channel the image's, if they are the same channels, as in BGR."""
    unchanged = tuple(range(responses.shape[1]))
    if responses.shape == colours.shape:
        for order in itertools.permutations(unchanged):
            if (responses - colours[:, order]).abs().max() < 0.01:
                return order
    return unchanged


def _digest(transform: Transform, height: int, width: int) -> str:
    digest = hashlib.sha256()
    for size in ((height, width), (height, 2 * width), (2 * height, width)):
        with suppress(CapsxError):
            digest.update(transform(_noise(max(transform.takes), *size)).numpy().tobytes())
    return digest.hexdigest()[:16]
