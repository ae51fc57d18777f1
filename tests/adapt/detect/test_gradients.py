"""A network with no gradient keeps the methods that need none."""

import pytest
import torch
from support.foreign import IMAGES
from support.foreign_scores import Returning, lengths
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


class Stale(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        return x * 1

    @staticmethod
    def backward(context, gradient):
        raise TypeError("written for an older torch")


class Faulty(Returning):
    """Passes its images through `first`, and its capsules through `last`."""

    def __init__(self, first=torch.clone, last=torch.clone):
        super().__init__(lambda net, v: lengths(last(v)))
        self.first = first

    def forward(self, x):
        return super().forward(self.first(x))


def through_numpy(x):
    return torch.from_numpy(x.detach().numpy() * 1)


def overwritten(x):
    return x * (0 * x).exp().mul_(1)


#: The arguments of `Faulty`, and the cause that is given.
FAULTS = {
    "error first": ({"first": Stale.apply}, "older torch"),
    "error last": ({"last": Stale.apply}, "older torch"),
    "in place": ({"first": overwritten}, "inplace operation"),
    "no_grad": ({"first": torch.no_grad()(torch.clone)}, "switched off"),
    "numpy first": ({"first": through_numpy}, "NumPy"),
    "numpy last": ({"last": through_numpy}, "NumPy"),
    "numpy with no detach": ({"first": lambda x: torch.tensor(x.numpy())}, "requires grad"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_only_the_methods_that_need_a_gradient_are_lost(name):
    arguments, cause = FAULTS[name]
    model, sound = (
        capsx.wrap(net, IMAGES, verbose=False) for net in (Faulty(**arguments), Faulty())
    )
    close(model(IMAGES), sound(IMAGES))
    expected = capsx.explain(sound, IMAGES[0], "occlusion").raw
    close(capsx.explain(model, IMAGES[0], "occlusion").raw, expected)
    close(capsx.explain(model, IMAGES[0], "auto").raw, expected)
    for method in ("vote-map", "grad-cam", "integrated-gradients"):
        with pytest.raises(capsx.NotApplicable, match=cause):
            capsx.explain(model, IMAGES[0], method)


def test_a_lack_of_memory_is_not_blamed_on_the_network(monkeypatch):
    def backward(context, gradient):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Stale, "backward", staticmethod(backward))
    with pytest.raises(torch.OutOfMemoryError):
        capsx.wrap(Faulty(first=Stale.apply), IMAGES, verbose=False)
