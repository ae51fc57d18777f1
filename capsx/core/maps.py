"""The map operations of `capsx.toolkit`, under the path by which plugins also know them."""

from capsx.core.metric import pixel_ranks
from capsx.toolkit.maps import (
    CONSTANT_BELOW,
    blur,
    checked_sigma,
    heatmap,
    is_constant,
    min_max,
    upsample,
)

__all__ = [
    "CONSTANT_BELOW",
    "blur",
    "checked_sigma",
    "heatmap",
    "is_constant",
    "min_max",
    "pixel_ranks",
    "upsample",
]
