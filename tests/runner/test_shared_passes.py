import torch
from support.helpers import noise

from capsx.runner.execute.shared_passes import SharedPasses


@torch.no_grad()
def test_only_batches_that_agree_in_every_bit_share_a_pass():
    model, calls = torch.nn.Flatten(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    passes, images = SharedPasses(model), noise(2, 3, 8, 8)
    nudged = images.clone()
    nudged[1, 2, 7, 7] = nudged[1, 2, 7, 7].nextafter(torch.tensor(2.0))
    batches = [images, nudged, -images, images.flip(0), images.flip(3), images.reshape(2, 3, 4, 16)]
    for batch in batches:
        for same in (batch, batch.clone(memory_format=torch.channels_last)):
            assert torch.equal(passes(model, same), batch.flatten(1))
    assert len(calls) == len(batches)
