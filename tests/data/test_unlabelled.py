"""Data with no labels gives what the same images give with labels, less all that needs them."""

from dataclasses import dataclass

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.core import Analysis, CapsxError, NotApplicable


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("hospital"), np.random.default_rng(0)
    images = random.integers(0, 255, (12, 20, 20), dtype=np.uint8)
    for folder in ("scans/a", "scans/b", "outlines"):
        (root / folder).mkdir(parents=True)
    paths = [f"scans/{'ab'[number // 6]}/Test_Image_{number + 1}.png" for number in range(12)]
    for number, (image, path) in enumerate(zip(images, paths, strict=True)):
        mask = np.zeros_like(image)
        mask[number : number + 8] = 255
        Image.fromarray(image).save(root / path)
        Image.fromarray(mask).save(root / f"outlines/mask_{number + 1}.png")
    (root / "list.csv").write_text("\n".join(["path", *paths]))
    np.savez(root / "arrays.npz", images=images)
    return root


@pytest.fixture(scope="module")
def model():
    return capsx.build("dr:types=2,channels=8,decoder=false", (1, 20, 20), 2, seed=0)


def opened(root, labelled):
    return capsx.dataset(root / "scans", labelled=labelled, masks=root / "outlines")


@pytest.mark.parametrize("source", ["scans", "list.csv", "arrays.npz"])
def test_every_image_is_predicted_and_no_accuracy_is_given(root, model, source):
    found = capsx.predict(model, capsx.dataset(root / source, labelled=False))
    assert torch.allclose(found.scores, capsx.predict(model, opened(root, True)).scores)
    assert found.labels is None and found.accuracy is None


def test_a_named_set_gives_no_labels():
    data = capsx.dataset("digits:labelled=false", limit=5)
    assert data.batch(range(5))[1].tolist() == [-1] * 5
    with pytest.raises(NotApplicable, match="needs labels"):
        _ = data.labels


def test_evidence_is_that_of_the_labelled_images_and_labels_reach_no_analysis(root, model):
    @dataclass
    class Count:
        zeros: int

    class ReadsItems(Analysis):
        def measure(self, run):
            return Count(sum(label == 0 for _, label in run.data))

        def section(self, result):
            raise NotImplementedError

    def groups(inspection):
        found = [group for each in inspection.evidence.classes for group in each.groups]
        return [(group.reliance, group.inside_masks, group.masked_images) for group in found]

    found = capsx.inspect(model, opened(root, False), analyses=["evidence", ReadsItems()])
    assert list(found.results) == ["evidence"] and not found.warnings
    assert sum(masked for _, _, masked in groups(found)) == 12
    with pytest.warns(capsx.core.CapsxWarning):  # the model is untrained
        labelled = capsx.inspect(model, opened(root, True), analyses="evidence")
    assert groups(found) == groups(labelled)


def test_the_page_has_only_what_needs_no_labels(root, model, tmp_path):
    found = capsx.inspect(model, opened(root, False), tmp_path)
    assert set(found.results) == {"evidence", "capsule-types", "duplicates"}
    assert found.capsule_types.chance_of_one_label is None


@pytest.mark.parametrize("verb", ["train", "rank"])
def test_what_needs_labels_refuses(root, model, verb):
    with pytest.raises(CapsxError, match="needs labels"):
        getattr(capsx, verb)(model, opened(root, False))
