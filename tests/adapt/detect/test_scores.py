import pytest
import torch
from support.foreign import IMAGES, make
from support.foreign_truth import true_caps_cam
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


def test_it_never_guesses_between_two_heads():
    network = make("TwoHeads")
    with pytest.raises(capsx.CapsxError, match="scores="):
        capsx.wrap(network, IMAGES)
    for scores in (1, -1, lambda output: output[1]):
        raw = capsx.explain(capsx.wrap(network, IMAGES, scores=scores), IMAGES[0], target=1).raw
        close(raw[0], true_caps_cam(network, IMAGES[0], 1), 1e-3)


def test_a_cnns_logits_become_probabilities():
    network = make("cnn")
    close(capsx.wrap(network, IMAGES)(IMAGES), network(IMAGES).softmax(dim=1))


def test_known_logits_give_known_probabilities():
    network = make("cnn")
    network[-1].weight.data.zero_()
    network[-1].bias.data = torch.tensor([1.0, 2, 3, 4, 10, 20]).log()
    close(capsx.wrap(network, IMAGES)(IMAGES[:1]), [[0.025, 0.05, 0.075, 0.1, 0.25, 0.5]])
