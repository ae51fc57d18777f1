import torch
from hypothesis import given
from hypothesis import strategies as st
from support.gradients import same_gradients, signed

from capsx.kernels.contraction import Contraction

SIZES = st.integers(1, 6)


# Five rounds or more take more sums than one backward product gathers.
@given(n=SIZES, j=SIZES, i=SIZES, d=SIZES, rounds=st.integers(1, 9))
def test_chained_sums_equal_their_formulas_at_any_shape(n, j, i, d, rounds):
    votes, weights = signed(n, j, i, d), signed(n, j, i, seed=1)
    contraction = Contraction(votes)
    fast = plain = weights
    for _ in range(rounds):
        fast = contraction.over_dimensions(contraction.over_children(fast))
        parents = torch.einsum("nji,njid->njd", plain, votes)
        plain = torch.einsum("njd,njid->nji", parents, votes)
    same_gradients(fast, plain, (votes, weights), 1e-10)
