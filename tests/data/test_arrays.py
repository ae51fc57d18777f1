import contextlib
from unittest.mock import Mock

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
        ({"images": BYTES * np.nan, "labels": [0] * 4}, "NaN"),
        ({"images": BYTES, "labels": np.array(LABELS, dtype=object)}, "Python objects"),
    ],
)
def test_faults_in_an_npz_are_named(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(capsx.CapsxError, match=f"data.npz.*{message}"):
        capsx.dataset(tmp_path / "data.npz")


GREY = BYTES[:, 0]


def opened(folder, split="train", options=None, **arrays):
    np.savez(folder / "data.npz", **arrays)
    return capsx.dataset(folder / "data.npz", split=split, **options or {})


def test_medmnist_names_with_given_classes_and_masks(tmp_path):
    data = opened(
        tmp_path,
        "test",
        {"classes": "benign+malignant"},
        train_images=GREY[:3],
        train_labels=[[0], [1], [0]],
        val_images=GREY[3:],
        val_labels=[[1]],
        val_masks=GREY[3:] > 99,
    )
    assert contents(data)[1] == ["malignant"] and data.split_sizes == {"train": 3, "validation": 1}
    assert "stands in" in data.notes[0] and np.array_equal(data.mask(0), GREY[3] > 99)


def test_a_file_for_each_split_shares_scale_and_classes(tmp_path):
    np.savez(tmp_path / "train.npz", x=GREY[:2].astype("u2") * 16, y=["ant", "bee"])
    np.savez(tmp_path / "test.npz", x=GREY[:1].astype("u2"), y=["bee"])
    with pytest.raises(capsx.CapsxError, match="0..4095 its images are nearly black"):
        capsx.dataset(tmp_path, split="test")
    np.savez(tmp_path / "test.npz", x=GREY[:1].astype("u2") * 3, y=["bee"])
    data = capsx.dataset(tmp_path, split="test")
    assert data.classes == ["ant", "bee"] and data.labels.tolist() == [1]
    assert np.allclose(data[0][0], GREY[:1] / 4095 * 3)


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (GREY, [0, 1, np.nan, 0], "missing.*image 2"),
        (GREY, [[1, 0], [0, 0], [0, 1], [1, 0]], "missing.*image 1"),
        (GREY, [[1, 0], [1, 1], [0, 1], [1, 0]], "multi-label"),
        (GREY, ["cat", "Cat", "dog", "dog"], "only in case"),
        (np.zeros((2, 8, 8, 8)), [0, 1], "volumes"),
        (np.zeros((2, 1, 8, 8, 8)), [0, 1], "volumes"),
    ],
)
def test_what_is_not_one_class_for_each_flat_image_is_refused(tmp_path, images, labels, message):
    with pytest.raises(capsx.CapsxError, match=message):
        opened(tmp_path, images=images, labels=labels)


def test_an_array_past_the_limit_is_refused_unread(tmp_path, monkeypatch):
    monkeypatch.setattr("numpy.lib.format.read_array", Mock(side_effect=MemoryError))
    with pytest.raises(capsx.CapsxError, match="not enough memory"):
        opened(tmp_path, images=GREY, labels=[0] * 4)
    monkeypatch.setenv("CAPSX_MAX_MEMORY_GB", "1e-6")
    with pytest.raises(capsx.CapsxError, match=r"\(4, 20, 24\).*the limit is"):
        opened(tmp_path, images=GREY, labels=[0] * 4)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_random_damage_gives_the_same_images_or_a_refusal(tmp_path, save):
    path, generator = tmp_path / "data.npz", np.random.default_rng(0)
    save(path, images=GREY[:2, :4, :4], labels=[0, 1])
    sound, expected = np.fromfile(path, np.uint8), capsx.dataset(path).images
    for _ in range(300):
        damaged = sound.copy()
        damaged[generator.integers(len(sound), size=2)] = generator.integers(256, size=2)
        damaged.tofile(path)
        with contextlib.suppress(capsx.CapsxError):
            assert torch.equal(capsx.dataset(path).images, expected)


def test_an_archives_masks_are_labels(tmp_path):
    masks = np.zeros((2, *GREY.shape[1:]), np.uint8)
    masks[0, 0, :3], masks[0, 1, :2] = 1, 255
    masks[1], masks[1, 0, 0] = 1, 2
    np.savez(tmp_path / "set.npz", images=GREY[:2], labels=[0, 1], masks=masks)
    data = capsx.dataset(tmp_path / "set.npz")
    assert np.array_equal(data.mask(0), masks[0] == 1)
    with pytest.raises(capsx.CapsxError, match="no zero"):
        data.mask(1)
    assert capsx.dataset(tmp_path / "set.npz", masks=False).mask(1) is None
