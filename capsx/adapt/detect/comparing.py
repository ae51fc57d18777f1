"""Whether two results of an experiment agree."""

from torch import Tensor


def agree(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    """`tolerance` is a share of the largest expected value. NaN counts as 0."""
    if found.shape != expected.shape:
        return False
    found, expected = found.nan_to_num(0), expected.nan_to_num(0)
    return bool((found - expected).abs().max() <= tolerance * expected.abs().max())
