import pytest
import torch
from support.helpers import as_bytes, noise, save_image

import capsx
from capsx.data.matching import for_model

IMAGES = as_bytes(noise(4, 3, 20, 24)) / 255
LABELS = ["cat", "café, big", "cat", "café, big"]


def contents(data):
    return data.batch(range(len(data)))[0], [data.classes[label] for label in data.labels]


@pytest.fixture
def folder(tmp_path):
    for index, (image, label) in enumerate(zip(IMAGES, LABELS, strict=True)):
        save_image(tmp_path / "pets" / label / f"{index}.png", image)
    (tmp_path / "pets/.DS_Store").write_text("junk")
    (tmp_path / "pets/cat/Thumbs.db").write_text("junk")
    return tmp_path / "pets"


def test_a_folder_with_no_splits_is_used_whole(folder):
    for split in ("train", "test"):
        images, labels = contents(capsx.dataset(folder, split=split))
        assert torch.equal(images, IMAGES[[1, 3, 0, 2]]) and labels == sorted(LABELS)


def test_splits_share_their_classes_and_shape(tmp_path):
    for name in ("Train/2/a.png", "Train/10/a.png"):
        save_image(tmp_path / name, IMAGES[0])
    save_image(tmp_path / "val/10/a.png", noise(1, 50, 50))
    data = capsx.dataset(tmp_path, split="test")
    assert (data.classes, data.labels.tolist(), data[0][0].shape) == (["2", "10"], [1], (3, 20, 24))


def test_a_class_may_be_called_train_or_masks(tmp_path):
    for name in ("train", "test", "masks"):
        save_image(tmp_path / name / "a.png", IMAGES[0])
    assert capsx.dataset(tmp_path).classes == ["masks", "test", "train"]


def test_faults_in_a_folder_are_named(folder, refused, tmp_path):
    def message():
        return refused("train", "--dataset", folder, "--out", tmp_path / "m")

    (folder / "cat/broken.jpg").write_text("not an image")
    assert "broken.jpg" in message()
    (folder / "dog").mkdir()
    assert "dog has no images" in message()


def test_a_models_classes_are_matched_by_name(folder):
    model = capsx.build("dr", (1, 17, 17), 3, decoder=False)
    model.classes = ["dog", "cat", "café, big"]
    data = for_model(capsx.dataset(folder), model)
    assert data.labels.tolist() == [2, 2, 1, 1] and data[0][0].shape == (1, 17, 17)
    model.classes = ["dog", "cat", "cow"]
    with pytest.raises(capsx.CapsxError, match="does not know.*café"):
        for_model(capsx.dataset(folder), model)


def test_training_on_a_folder_with_image_size(cli, folder, tmp_path):
    options = ("--image-size", "18x22", "--epochs", 1, "--architecture", "dr:decoder=false")
    result = cli("train", "--dataset", folder, *options, "--out", tmp_path / "m")
    assert result.status == 0 and "No image was held out" in result.out
    model = capsx.load(tmp_path / "m")
    assert (model.input_shape, model.classes) == ((3, 18, 22), ["café, big", "cat"])
