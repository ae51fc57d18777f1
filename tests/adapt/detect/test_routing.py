import pytest
import torch
from support import foreign
from support import foreign_routing as networks
from support.foreign_routing import IMAGES, held_reference, two_step_reference
from support.foreign_truth import NETWORKS
from support.helpers import close
from torch import nn

import capsx
from capsx.adapt.findings import Finding

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def wrapped(make, **hints):
    torch.manual_seed(0)
    network = make().eval()
    return network, capsx.wrap(network, IMAGES, verbose=False, **hints)


def check_held(network, model, exact=True):
    result = capsx.explain(model, IMAGES, "vote-map", 2, baseline=0, sigma=0)
    assert (result.details["form"], result.details["exact"]) == ("held", exact), result.details
    assert model.found["vote-map"].startswith("holds")
    assert ("not exact" in model.found["vote-map"]) != exact
    close(result.raw, held_reference(network, IMAGES, 2), 1e-4)
    return result


def check_two_step(model, images=IMAGES):
    result = capsx.explain(model, images, "vote-map", 2, baseline=0.3, sigma=0)
    assert (result.details["form"], result.details["exact"]) == ("two-step", False)
    assert model.found["vote-map"] == f"two-step form; not exact: {result.details['reason']}"
    close(result.raw, two_step_reference(model, images, 2, 0.3), 1e-3)


@pytest.mark.parametrize("name", NETWORKS)
def test_vote_map_is_exact_or_takes_two_steps(name):
    network = foreign.make(name)
    model = capsx.wrap(network, foreign.IMAGES)
    if isinstance(network, foreign.MatrixCapsules):
        check_two_step(model, foreign.IMAGES)
        return
    for module in model.modules():
        if getattr(module, "bias", None) is not None and isinstance(module, nn.Conv2d):
            module.bias.data.zero_()
    result = capsx.explain(model, foreign.IMAGES, "vote-map", baseline=0, sigma=0)
    close(result.raw.sum(dim=(1, 2)), result.scores)
    assert result.details["exact"]


@pytest.mark.parametrize(
    "name",
    [
        *("Routed", "Normalised", "BiasesBetweenLayers", "ImageByImage", "Gridless"),
        *("MaskedByLabel", "OverChildrenFlattened", "OverParentsFlattened", "DividedBySum"),
    ],
)
def test_a_sum_of_votes_is_held(name):
    network, model = wrapped(getattr(networks, name))
    check_held(network, model)
    assert (Finding.SOFTMAX_AXIS in model.findings) == (name == "OverChildrenFlattened")


@pytest.mark.parametrize(
    ("layer", "named"),
    [
        (nn.SiLU(), "SiLU"),
        (nn.GELU(), "GELU"),
        (nn.LayerNorm(10), "layer norm"),
        (nn.Softsign(), "do not add up"),
        (networks.Attention(), "softmax"),
        (networks.CosineAttention(), "softmax"),
    ],
)
def test_a_smooth_trunk_is_held_but_not_exact(layer, named):
    network, model = wrapped(lambda: networks.Routed(layer))
    assert named in check_held(network, model, exact=False).details["reason"]
    assert Finding.SOFTMAX_AXIS not in model.findings


@pytest.mark.parametrize("name", ["ByActivations", "plain_cnn"])
def test_other_scores_take_two_steps(name):
    check_two_step(wrapped(getattr(networks, name))[1])


@pytest.mark.parametrize("reentrant", [False, True])
def test_holding_works_under_checkpointing(reentrant):
    before = dict(vars(torch.utils.checkpoint))
    _, model = wrapped(lambda: networks.Checkpointed(reentrant))
    check_held(wrapped(networks.Routed)[0], model)
    assert vars(torch.utils.checkpoint).items() >= before.items()


@pytest.mark.parametrize(
    ("name", "hints"),
    [("UnusualCouplings", {"couplings": "weigh"}), ("UnusualSquash", {"squash": "shrink"})],
)
def test_a_hint_finds_its_tensor_among_several(name, hints):
    check_two_step(wrapped(getattr(networks, name))[1])
    check_held(*wrapped(getattr(networks, name), **hints))


def test_hints_that_leave_a_coupling_free_are_not_trusted():
    class Twice(networks.UnusualCouplings):
        def couple(self, logits):
            return super().couple(logits) * logits.cos()

    check_two_step(wrapped(Twice, couplings="weigh")[1])


@pytest.mark.parametrize("argument", ["squash", "couplings"])
@pytest.mark.parametrize("module", ["routing", "primary"])
def test_a_wrong_hint_is_refused_and_leaving_it_out_works(argument, module):
    with pytest.raises(capsx.CapsxError, match=f"leave {argument}= out"):
        wrapped(networks.OneRoutingModule, **{argument: module})
    check_held(*wrapped(networks.OneRoutingModule))
