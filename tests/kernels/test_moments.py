import torch
from hypothesis import given
from hypothesis import strategies as st
from support.gradients import same_gradients, signed

from capsx.kernels.moments import centred_with_squares

SIZES = st.integers(1, 6)


@given(n=SIZES, j=SIZES, i=SIZES, d=SIZES)
def test_centred_votes_and_squares_equal_their_formula_at_any_shape(n, j, i, d):
    votes, centre = signed(n, j, i, d), signed(n, j, d, seed=1).detach()
    centred = votes - centre[:, :, None]
    plain = torch.cat([centred, centred**2], dim=-1)
    same_gradients(centred_with_squares(votes, centre), plain, (votes,), 1e-12)
