import torch
from support.helpers import close

from capsx.toolkit import squash


def test_squash_is_the_formula_and_is_finite_at_zero():
    close(squash(torch.tensor([3.0, 4.0])), [3 * 5 / 26, 4 * 5 / 26], 1e-6)
    zero = torch.zeros(4, requires_grad=True)
    squash(zero).sum().backward()
    assert squash(zero).tolist() == zero.grad.tolist() == [0] * 4
