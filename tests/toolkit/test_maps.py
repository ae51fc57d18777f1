from hypothesis import given
from hypothesis import strategies as st
from support.helpers import close, noise
from torch import nn

from capsx.toolkit import blur, min_max, upsample


def test_rounding_noise_does_not_become_a_heatmap():
    assert min_max(1000 + 1e-3 * noise(4, 4)).max() == 0
    assert min_max(1e-20 * noise(4, 4)).max() == 1


def test_blur_equals_scipy():
    from scipy.ndimage import gaussian_filter

    values = noise(2, 9, 12)
    expected = gaussian_filter(values.numpy(), (0, 1.5, 1.5), mode="nearest", radius=(0, 5, 5))
    close(blur(values, 1.5), expected, 1e-5)


@given(
    grid=st.tuples(st.integers(1, 7), st.integers(1, 7)),
    height=st.integers(7, 30),
    width=st.integers(7, 30),
)
def test_upsample_equals_torchs_bilinear_interpolation(grid, height, width):
    grids = noise(2, 3, *grid).double()
    expected = nn.functional.interpolate(grids, (height, width), mode="bilinear")
    close(upsample(grids, (height, width)), expected, 1e-10)
