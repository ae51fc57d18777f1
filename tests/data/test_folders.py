import numpy as np
import pytest
from PIL import Image
from support.helpers import noise, save_image

import capsx
from capsx.data.folders.file_finding import FileFinder
from capsx.data.masks.reading import read_mask

MARKED = np.zeros((16, 16), bool)
MARKED[3:9, 2:7] = True
GREY = MARKED.astype(np.uint8)


def write(root, *patterns, masks=()):
    for name in "ab":
        for pattern in patterns:
            save_image(root / pattern.format(name), noise(1, 16, 16))
        for pattern in masks:
            (root / pattern.format(name)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(GREY * 255).save(root / pattern.format(name))
    return root


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize(
    "folders",
    [
        ("training_set/{}", "test_set/{}"),
        ("seg_train/seg_train/{}", "seg_test/seg_test/{}", "seg_pred/seg_pred"),
        ("all/Training/{}", "all/eval/{}", "all/test"),
        ("{}/train", "{}/test"),
        ("asl_train/{}", "asl_test/{}"),
    ],
)
def test_splits(tmp_path, folders):
    write(tmp_path, *(f"{folder}/1.png" for folder in folders))
    for split, folder in zip(("train", "test"), folders, strict=False):
        data = capsx.dataset(tmp_path, split=split)
        assert (data.classes, list(data.split_sizes.values())) == (["a", "b"], [2, 2])
        assert data.path(1) == str(tmp_path / folder.format("b") / "1.png")
        assert len(data.passed_over) == len(folders) - 2


def test_doubts_are_settled_by_options(tmp_path):
    write(tmp_path, "train/{}/1.png", "car/{}/1.png")
    with pytest.raises(capsx.CapsxError, match="train_folder=train.*splits=false"):
        capsx.dataset(tmp_path)
    assert capsx.dataset(f"{tmp_path}:splits=false").classes == ["car", "train"]
    assert capsx.dataset(tmp_path, test_folder="car").split_sizes == {"train": 2, "test": 2}


def test_classes_agree_across_splits(tmp_path):
    write(tmp_path, "train/ant/1.png", "train/cat/1.png", "test/Cat/1.png")
    with pytest.warns(capsx.CapsxWarning, match="'cat' and 'Cat'.*no images of 'ant'"):
        assert capsx.dataset(tmp_path, split="test").labels.tolist() == [1]


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}/x.png", "{}/x_mask_1.png"),
        ("{}/img_1.png", "{}/mask_1.png"),
        ("{}/x.jpg", "{}/x.png"),
        ("{}/images/x.png", "{}/masks/x.png"),
        ("images/{}/x.jpg", "masks/{}/x_seg.png"),
        ("{}/x.png", "masks/{}/x.png"),
        ("train/{}/x.png", "train_masks/{}/x.png"),
    ],
)
def test_masks_are_not_samples(tmp_path, image, mask):
    data = capsx.dataset(write(tmp_path, image, masks=[mask]))
    assert (len(data), data.classes, data.passed_over) == (2, ["a", "b"], [])
    assert np.array_equal(data.mask(1), MARKED)
    assert [file.path for file in FileFinder().find(tmp_path)] == [
        tmp_path / image.format(n) for n in "ab"
    ]


def test_photographs_of_masks_are_samples(tmp_path):
    write(tmp_path, "mask/{}.png", "face/{}.png", "face_mask/{}.png", "face/face_mask.png")
    assert capsx.dataset(tmp_path).labels.bincount().tolist() == [3, 2, 2]


def test_what_has_no_partner_is_named(tmp_path):
    write(tmp_path, "{}/x.png", "a/y.png", "loose.png", masks=["{}/x_gt.png", "a/z_gt.png"])
    with pytest.warns(capsx.CapsxWarning) as seen:
        data = capsx.dataset(tmp_path)
    assert any("1 of 3 images have no mask" in str(warning.message) for warning in seen)
    assert data.passed_over == [str(tmp_path / "loose.png"), str(tmp_path / "a/z_gt.png")]


@pytest.mark.parametrize(
    ("suffix", "picture"),
    [
        ("png", Image.frombytes("P", (16, 16), GREY.tobytes())),
        ("png", Image.fromarray(np.dstack([GREY * 0] * 3 + [GREY * 255]))),
        ("png", Image.fromarray(np.dstack([GREY] * 3 + [GREY * 0 + 255]))),
        ("png", Image.fromarray(GREY.repeat(2, 0).repeat(2, 1))),
        ("tif", Image.fromarray(GREY.astype(np.uint16))),
        ("jpg", Image.fromarray(GREY * 255)),
    ],
)
def test_mask_values(tmp_path, suffix, picture):
    if picture.mode == "P":
        picture.putpalette([255, 255, 255, 0, 0, 0])
    picture.save(tmp_path / f"m.{suffix}")
    image = save_image(tmp_path / "x.png", noise(1, 16, 16))
    assert np.array_equal(read_mask([tmp_path / f"m.{suffix}"], image), MARKED)


def test_versions_are_not_taken_for_classes(tmp_path):
    write(tmp_path, "raw/{}/1.png", "augmented/{}/1.png")
    with pytest.raises(capsx.CapsxError, match="splits or versions"):
        capsx.dataset(tmp_path)
    assert capsx.dataset(tmp_path, splits=False).classes == ["augmented", "raw"]


@pytest.mark.parametrize(("mask", "message"), [(GREY + 1, "no zero"), (GREY[:10], "cropped")])
def test_a_mask_that_would_mark_the_wrong_pixels_is_refused(tmp_path, mask, message):
    Image.fromarray(mask).save(tmp_path / "m.png")
    image = save_image(tmp_path / "x.png", noise(1, 16, 16))
    with pytest.raises(capsx.CapsxError, match=message):
        read_mask([tmp_path / "m.png"], image)


def test_a_square_mask_of_an_oblong_image_is_stretched_only_if_asked(tmp_path):
    mask = np.zeros((10, 10), np.uint8)
    mask[2:4, 5:] = 255
    for name in "ab":
        (tmp_path / name).mkdir()
        Image.new("L", (20, 10), 99).save(tmp_path / name / "scan.png")
        Image.fromarray(mask).save(tmp_path / name / "scan_mask.png")
    with pytest.raises(capsx.CapsxError, match="stretch_masks=true"):
        capsx.dataset(tmp_path).mask(0)
    stretched = capsx.dataset(f"{tmp_path}:stretch_masks=true").mask(0)
    assert np.array_equal(stretched, mask.repeat(2, axis=1) > 0)
