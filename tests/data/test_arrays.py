import numpy as np
import pytest
import torch
from support.helpers import as_bytes, noise

import capsx

IMAGES = as_bytes(noise(4, 3, 20, 24)) / 255
LABELS = ["cat", "café, big", "cat", "café, big"]


def contents(data):
    return data.batch(range(len(data)))[0], [data.classes[label] for label in data.labels]


BYTES = as_bytes(IMAGES).numpy()


@pytest.mark.parametrize(
    "arrays",
    [
        {
            "images": BYTES.transpose(0, 2, 3, 1),
            "labels": [1, 0, 1, 0],
            "classes": ["café, big", "cat"],
        },
        {"X": IMAGES.double().numpy(), "y": LABELS},
        {"x_train": BYTES[:1], "y_train": ["dog"], "x_test": BYTES.astype(int), "y_test": LABELS},
        {"images": BYTES, "labels": np.eye(2)[[0, 1, 0, 1]], "class_names": LABELS[:2]},
    ],
)
def test_npz_forms(tmp_path, arrays):
    np.savez(tmp_path / "data.npz", **arrays)
    images, labels = contents(capsx.dataset(tmp_path / "data.npz", split="test"))
    assert torch.equal(images, IMAGES) and labels == LABELS


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"pictures": BYTES, "labels": [0] * 4}, "named images and labels"),
        ({"images": BYTES, "labels": [0] * 3}, "4 images but 3 labels"),
        ({"images": BYTES, "labels": [0, 1, -1, 0]}, "whole numbers"),
        ({"images": BYTES * 1.0, "labels": [0] * 4}, r"in \[0, 1\]"),
        ({"images": BYTES, "labels": np.array(LABELS, dtype=object)}, "Python objects"),
    ],
)
def test_faults_in_an_npz_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(capsx.CapsxError, match=f"data.npz.*{message}"):
        capsx.dataset(tmp_path / "data.npz")
