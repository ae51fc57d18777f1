import pytest
import torch
from support.helpers import as_bytes

import capsx
from capsx.core import Metric


def test_an_explanation_of_other_images_is_noticed(model, images, recwarn):
    result = capsx.explain(model, images)
    capsx.evaluate(model, as_bytes(images), result, "density")
    assert not recwarn
    with pytest.warns(capsx.CapsxWarning, match="2 of the 3 images are not those"):
        capsx.evaluate(model, images.flip(0), result, "density")


def test_one_image_of_a_metrics_batch_has_its_own_map_and_mask(model, images):
    class OneByOne(Metric):
        def measure(self, model, batch):
            rows = [batch.only(row) for row in range(len(batch.images))]
            return torch.stack([(one.maps * one.raw * one.masks).sum() for one in rows])

    result, masks = capsx.explain(model, images), images[:, 0] > 0.5
    found = capsx.evaluate(model, images, result, OneByOne(), masks=masks)
    torch.testing.assert_close(found, (result.maps * result.raw * masks).sum(dim=(1, 2)))
