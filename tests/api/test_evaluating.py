import pytest
import torch
from support.helpers import as_bytes

import capsx
from capsx.core import Metric


def test_an_explanation_of_other_images_is_refused_before_the_model_runs(model, images):
    result, faint = capsx.explain(model, images), capsx.explain(model, images / 300)
    capsx.evaluate(model, as_bytes(images), result, "density")
    capsx.evaluate(model, images.flip(0), result.raw, "density", target=result.targets)
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    for given, made in ((images.flip(0), result), (images.flip(0) / 300, faint)):
        with pytest.raises(capsx.CapsxError, match="2 of the 3 images are not those"):
            capsx.evaluate(model, given, made, "density")


@pytest.mark.parametrize("as_given", [torch.Tensor.detach, torch.Tensor.numpy])
def test_a_result_keeps_its_images_when_the_caller_edits_them(model, images, as_given):
    buffer = images.clone()
    result = capsx.explain(model, as_given(buffer))
    buffer.copy_(images.flip(0))
    assert result.images.equal(images)
    with pytest.raises(capsx.CapsxError, match="are not those"):
        capsx.evaluate(model, buffer, result, "density")


def test_an_explanation_by_another_model_is_refused(images):
    first, second = (
        capsx.build("dr:types=2,channels=4", (1, 28, 28), 10, seed=seed) for seed in (0, 1)
    )
    result = capsx.explain(first, images)
    capsx.evaluate(first, images, result, "density", "paper")
    capsx.evaluate(second, images, result.raw, "density", target=result.targets)
    with pytest.raises(capsx.CapsxError, match="another model"):
        capsx.evaluate(second, images, result, "density")


def test_a_model_with_random_scores_is_not_taken_for_another(model, images):
    model.register_forward_hook(lambda _, __, scores: scores * torch.rand_like(scores))
    capsx.evaluate(model, images, capsx.explain(model, images, "ink", batch_size=2), "density")


def test_one_image_of_a_metrics_batch_has_its_own_map_and_mask(model, images):
    class OneByOne(Metric):
        def measure(self, model, batch):
            rows = [batch.only(row) for row in range(len(batch.images))]
            return torch.stack([(one.maps * one.raw * one.masks).sum() for one in rows])

    result, masks = capsx.explain(model, images), images[:, 0] > 0.5
    found = capsx.evaluate(model, images, result, OneByOne(), masks=masks)
    torch.testing.assert_close(found, (result.maps * result.raw * masks).sum(dim=(1, 2)))
