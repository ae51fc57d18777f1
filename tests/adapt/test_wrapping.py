import copy

import pytest
import torch
from support.foreign import IMAGES, make
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_the_users_module_is_left_unchanged(capsys):
    network = make("MatrixCapsules").train()
    network(IMAGES)  # it now holds tensors that deepcopy refuses
    state, seen, generator = (
        copy.deepcopy(network.state_dict()),
        network.seen,
        torch.get_rng_state(),
    )
    with torch.inference_mode():
        capsx.explain(capsx.wrap(torch.nn.DataParallel(network), IMAGES[0]), IMAGES)
    assert (
        network.training and network.seen is seen and torch.equal(generator, torch.get_rng_state())
    )
    assert all(map(torch.equal, state.values(), network.state_dict().values()))
    assert all(p.requires_grad and p.grad is None for p in network.parameters())
    assert "2 types of 16 dimensions on a 4 x 4 grid" in capsys.readouterr().out


def test_a_fixed_batch_is_normalised_and_classes_are_named():
    network = make("FixedBatch")
    model = capsx.wrap(network, IMAGES, mean=[0.1], std=0.3, classes="abcdef")
    close(model(IMAGES), network((IMAGES - 0.1) / 0.3))
    assert capsx.explain(model, IMAGES, target="c").targets.tolist() == [2] * 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"example": IMAGES[..., :9, :9]}, "does not run on example images"),
        ({"example": IMAGES - 1}, "mean= and std="),
        ({"layer": "primry"}, "Did you mean 'primary'"),
        ({"layer": "primary", "layout": "b k z"}, "does not fit"),
        ({"classes": "ab"}, "classes= has 2 names"),
        ({"std": [1, 2]}, "one number"),
        ({"decoder": "conv"}, "decoder= must take"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(capsx.CapsxError, match=message):
        capsx.wrap(make("Base"), **{"example": IMAGES, **arguments})


def two_colours():
    """One image of the colour (0.2, 0.4, 1.0) and one of (0.4, 0.8, 0.0)."""
    return torch.tensor([[0.2, 0.4, 1.0], [0.4, 0.8, 0.0]])[..., None, None].repeat(1, 1, 8, 8)


def colour_network():
    return torch.nn.Sequential(torch.nn.Conv2d(3, 2, 5), torch.nn.Flatten(), torch.nn.Linear(32, 4))


def test_the_module_is_given_each_channel_normalised():
    model = capsx.wrap(colour_network(), two_colours(), mean=[0.1, 0.6, 0.5], std=[0.1, 0.2, 0.25])
    given = []
    model.module.register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    model(two_colours())
    close(given[0][:, :, 0, 0], [[1.0, -1.0, 2.0], [3.0, 1.0, -2.0]])


@pytest.mark.parametrize(
    ("baseline", "expected"),
    [(None, [0.3, 0.6, 0.5]), (0.25, [0.25] * 3), ((0, 1, 0.5), [0.0, 1.0, 0.5])],
)
def test_the_baseline_is_a_colour_that_is_not_normalised(baseline, expected):
    model = capsx.wrap(colour_network(), two_colours(), mean=0.5, std=0.1, baseline=baseline)
    close(model.baseline, expected)
