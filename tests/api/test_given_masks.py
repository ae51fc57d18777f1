import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.core import Metric
from capsx.core.preprocessing import Preprocessing

#: Each scan's lesion, in its 112 x 168 pixels. A crop of 112 leaves out 28 columns on each side.
LESIONS = {"scan": np.s_[16:48, 44:76], "scan_b": np.s_[64:96, 92:124]}
EXPECTED = torch.zeros(2, 28, 28, dtype=torch.bool)
EXPECTED[0, 4:12, 4:12] = EXPECTED[1, 16:24, 16:24] = True


def masks_received(model, images, maps, masks):
    received = []

    class Keeping(Metric):
        requires = frozenset({"masks"})

        def measure(self, model, batch):
            received.append(batch.masks)
            return batch.maps.sum(dim=(1, 2))

    capsx.evaluate(model, images, maps, Keeping(), masks=masks)
    return torch.cat(received)


@pytest.fixture
def forms(model, tmp_path):
    """The same two masks in each form. The scans are in `tmp_path / "scans"`."""
    model.preprocessing = Preprocessing(1, (28, 28), 112)
    for folder in ("scans", "outlines"):
        (tmp_path / folder).mkdir()
    arrays, paths = np.zeros((2, 112, 168), np.uint8), []
    for array, (name, lesion) in zip(arrays, LESIONS.items(), strict=True):
        array[lesion] = 1
        Image.fromarray(255 * array).save(tmp_path / f"scans/{name}.png")
        paths.append(tmp_path / f"outlines/{name}_mask.png")
        Image.fromarray(array[::2, ::2]).save(paths[-1])
    return {
        "paths": list(map(str, paths)),
        "folder": tmp_path / "outlines",
        "pillow": [Image.fromarray(array.repeat(2, 0).repeat(2, 1)) for array in arrays],
        "originals": arrays,
        "inputs": EXPECTED.float()[:, None],
        "files of inputs": [Image.fromarray(mask.numpy()) for mask in EXPECTED],
    }


def test_each_form_is_cropped_and_resized_as_its_image(model, forms, tmp_path):
    result = capsx.explain(model, tmp_path / "scans", "ink")
    for name, masks in forms.items():
        for images in (tmp_path / "scans", result.images):
            assert masks_received(model, images, result, masks).equal(EXPECTED), name
        points = result.plot(1, masks=masks).axes[0].collections[0].get_paths()[0].vertices
        assert [*points.min(0), *points.max(0)] == pytest.approx([43.5, 15.5, 75.5, 47.5]), name


def test_a_folder_does_not_give_an_image_its_neighbours_mask(model, forms, tmp_path):
    found = masks_received(model, tmp_path / "scans/scan.png", EXPECTED[:1], forms["folder"])
    assert found.equal(EXPECTED[:1])


def test_files_are_resized_for_tensors_unless_the_model_crops(model, images):
    files = [Image.fromarray(mask.numpy().repeat(3, 0).repeat(3, 1)) for mask in EXPECTED]
    assert masks_received(model, images[:2], EXPECTED, files).equal(EXPECTED)
    model.preprocessing = Preprocessing(1, (28, 28), 56)
    with pytest.raises(capsx.CapsxError, match="cannot be cropped"):
        masks_received(model, images[:2], EXPECTED, files)
    with pytest.raises(capsx.CapsxError, match="cannot be cropped"):
        capsx.explain(model, images[:2], "ink").plot(masks=files)


def test_masks_that_would_mark_the_wrong_pixels_are_refused(model, images, forms, tmp_path):
    with pytest.raises(capsx.CapsxError, match="no zero"):
        masks_received(model, images[:2], EXPECTED, EXPECTED + 1)
    with pytest.raises(capsx.CapsxError, match="list of files"):
        masks_received(model, images[:2], EXPECTED, forms["folder"])
    (tmp_path / "outlines/scan_b_mask.png").unlink()
    with pytest.raises(capsx.CapsxError, match="no mask for 1 of the 2"):
        masks_received(model, tmp_path / "scans", EXPECTED, forms["folder"])
