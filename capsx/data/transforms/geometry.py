"""Which part of an original a transform shows, measured with stripes as a 3-D scanner does."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from capsx.core.preprocessing import Box

#: How far a pixel may be from its place, in pixels of the coarser image, and how many must be.
_TOLERANCE, _AGREEING = 1.5, 0.99
#: An edge that is nearer than this to the original's, in pixels of the coarser image, is on it.
_SAME_EDGE = 0.4
_MOST_FITTED = 200


def measure_box(prepare: Callable[[Tensor], Tensor], height: int, width: int) -> Box | None:
    """What the prepared image covers. None unless it is an upright part, evenly resized."""
    spans = []
    for axis, length in enumerate((height, width)):
        stripes = (_along(axis, pattern, height, width) for pattern in _gray_code(length))
        seen = np.stack([prepare(image).mean(dim=0).numpy() for image in stripes])
        spans.append(_span(*_decoded(seen.swapaxes(1, 2) if axis else seen), length))
    rows, columns = spans
    return Box(rows[0], columns[0], rows[1], columns[1]) if rows and columns else None


def _gray_code(length: int) -> Tensor:
    """Rows of black and white that spell each position, after the negative of the first row.

    Neighbours differ in one bit, so stripes that resizing blurs cost no more than its own pixel.
    """
    positions = torch.arange(length)
    code = positions ^ (positions >> 1)
    bits = torch.stack([(code >> bit) & 1 for bit in reversed(range(length.bit_length()))])
    return torch.cat([1 - bits[:1], bits]).float()


def _along(axis: int, pattern: Tensor, height: int, width: int) -> Tensor:
    return pattern.unsqueeze(1 - axis).expand(1, height, width)


def _decoded(seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pixel, its position in the original, and whether it shows that and no padding."""
    darkest, contrast = seen.min(axis=0), np.ptp(seen, axis=0)
    bits = (seen[1:] - darkest) / np.maximum(contrast, 1e-6)
    # A product of signs is an exclusive or, in which a grey bit stands for both of its halves.
    digits = (1 - np.cumprod(np.clip(2 - 4 * bits, -1, 1), axis=0)) / 2
    positions = np.tensordot(2 ** np.arange(len(digits))[::-1], digits, axes=1)
    return positions + 0.5, contrast > 0.5 * contrast.max()


def _span(positions: np.ndarray, shown: np.ndarray, length: int) -> tuple[float, float] | None:
    """Where the first axis starts and how far it reaches, in shares of the original's `length`."""
    from scipy.stats import siegelslopes  # slow to import

    centres = np.arange(len(positions)) + 0.5
    column = shown.sum(axis=0).argmax()
    line = positions[:, column]
    # Padding may repeat the original's edge, or mirror it, so the first fit is a robust one.
    within = np.flatnonzero(shown[:, column] & (line > 1) & (line < length - 1))
    if len(within) < 2:
        return None
    few = within[:: 1 + len(within) // _MOST_FITTED]
    step, start = siegelslopes(line[few], centres[few])
    rough, pixel = start + step * centres, max(step, 1)
    is_unmixed = (rough > pixel) & (rough < length - pixel)  # with any padding
    near = within[(is_unmixed & (np.abs(rough - line) <= _TOLERANCE * pixel))[within]]
    if step <= 0 or len(near) < 2:
        return None
    step, start = np.polyfit(centres[near], line[near], 1)
    expected = (start + step * centres)[:, None]
    inside = shown & (expected > 0) & (expected < length)
    agrees = np.abs(positions - expected) <= _TOLERANCE * pixel
    # Beyond the original there may be padding, but no part of it that is shown nowhere else.
    beyond = positions[shown & ~inside]
    end = start + step * len(positions)
    is_repeated = (beyond > start - _TOLERANCE * pixel) & (beyond < end + _TOLERANCE * pixel)
    if not inside.any() or agrees[inside].mean() < _AGREEING or not is_repeated.all():
        return None
    start = 0 if abs(start) < _SAME_EDGE * pixel else start
    end = length if abs(end - length) < _SAME_EDGE * pixel else end
    return float(start / length), float((end - start) / length)
