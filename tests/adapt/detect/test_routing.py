import pytest
import torch
from support import foreign
from support.foreign import IMAGES, make
from support.foreign_truth import NETWORKS
from support.helpers import close

import capsx

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")


@pytest.mark.parametrize("name", NETWORKS)
def test_vote_map_is_exact_or_not_applicable(name):
    network = make(name)
    model = capsx.wrap(network, IMAGES)
    if isinstance(network, foreign.MatrixCapsules):
        with pytest.raises(capsx.NotApplicable, match="couplings="):
            capsx.explain(model, IMAGES, "vote-map")
        return
    for module in model.modules():
        if getattr(module, "bias", None) is not None and isinstance(module, torch.nn.Conv2d):
            module.bias.data.zero_()
    result = capsx.explain(model, IMAGES, "vote-map", baseline=0, sigma=0)
    close(result.raw.sum(dim=(1, 2)), result.scores)


def test_named_couplings_make_vote_map_applicable():
    class Unusual(foreign.Base):
        def __init__(self):
            super().__init__()
            self.coupling = torch.nn.Softplus()

        def couple(self, logits):
            return self.coupling(logits) / 4

    network = Unusual()
    assert "frozen" not in capsx.wrap(network, IMAGES).capabilities
    found = capsx.voters(capsx.wrap(network, IMAGES, couplings="coupling"), IMAGES)
    close(found.terms.sum(dim=(1, 2, 3)), found.scores)
