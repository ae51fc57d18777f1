import pytest
import torch
from support.foreign import IMAGES
from support.foreign_scores import OtherRanksInside, other_rank
from support.helpers import close

import capsx
from capsx.adapt.factory import from_factory


@pytest.mark.parametrize("rank", [1, 3])
@pytest.mark.parametrize("shape", [(32,), (4, 32), (4, 1, 32), (1, 8, 8, 8), (2, 1, 8, 8, 8)])
def test_signals_and_volumes_are_refused_plainly(rank, shape):
    with pytest.raises(capsx.CapsxError, match=f"2-D images only.* takes {rank}-D"):
        capsx.wrap(other_rank(rank), torch.randn(shape))


def test_a_factory_of_a_signal_model_is_refused_plainly(tmp_path):
    (tmp_path / "net.py").write_text("import torch\nnet = torch.nn.Conv1d(1, 2, 3)")
    with pytest.raises(capsx.CapsxError, match=r"2-D images only.* takes 1-D signals\.$"):
        from_factory(f"{tmp_path}/net.py:net", None, [])


def test_a_model_of_images_may_use_other_convolutions():
    network = OtherRanksInside()
    with pytest.raises(capsx.CapsxError, match="give example= in their shape"):
        capsx.wrap(network, IMAGES[..., :9])
    close(capsx.wrap(network, IMAGES, verbose=False)(IMAGES), network(IMAGES).softmax(1))
