import io
import itertools

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import capsx
from capsx.core import ArrayDataset
from capsx.data.splits import duplicates
from capsx.data.splits.duplicate_report import report_duplicates
from capsx.data.splits.duplicates import find_duplicates


def scan(seed):
    random = np.random.default_rng(seed)
    field = sum(gaussian_filter(random.normal(size=(128, 128)), s) * s**1.3 for s in (2, 5, 12))
    return Image.fromarray((30 + 180 * (field - field.min()) / np.ptp(field)).astype(np.uint8))


def recompressed(image):
    stream = io.BytesIO()
    image.save(stream, "jpeg", quality=40)
    return Image.open(stream)


def annotated(image):
    image = image.copy()
    ImageDraw.Draw(image).text((20, 100), "LEFT  +   +", fill=255)
    return image


CHANGES = [
    lambda image: image,
    lambda image: image.resize((80, 90)),
    lambda image: image.point(lambda value: 0.8 * value + 50),
    lambda image: image.crop((6, 3, 126, 122)),
    recompressed,
    annotated,
]


def test_changed_copies_are_found_and_listed_when_labels_or_splits_differ(tmp_path):
    for folder in ("train/a", "train/b", "test/a", "test/b"):
        (tmp_path / folder).mkdir(parents=True)
    for seed in range(30):
        scan(seed).save(tmp_path / f"train/a/{seed}.png")
    for seed, change in enumerate(CHANGES):
        change(scan(seed)).save(tmp_path / f"train/b/{seed}.png")
    recompressed(scan(20)).save(tmp_path / "test/a/leak.png")
    scan(99).save(tmp_path / "test/b/new.png")
    data = capsx.dataset(tmp_path)
    assert find_duplicates(data) == [[seed, 30 + seed] for seed in range(6)]
    report = report_duplicates(data)
    assert len(report.label_conflicts) == 6 and len(report.split_conflicts) == 1
    assert report.lines()[-1] == "  20.png [a, train] = leak.png [a, test]"


def test_similar_images_are_not_chained(digits):
    assert find_duplicates(digits) == []
    assert find_duplicates(capsx.dataset("digits", limit=40)) == []


@pytest.mark.parametrize(("levels", "expected"), [([0.5], []), ([0, 0.5, 1, 0.5], [[1, 3]])])
def test_flat_images_are_copies_only_if_equal(levels, expected):
    images = torch.tensor(levels).view(-1, 1, 1, 1).expand(-1, 1, 4, 4)
    assert find_duplicates(ArrayDataset(images, torch.zeros(len(levels)), "ab")) == expected


@pytest.mark.realdata
def test_busi_has_one_picture_with_two_labels(data_root):
    if not (data_root / "busi").is_dir():
        pytest.skip("the data root has no busi folder")
    lines = report_duplicates(capsx.dataset(data_root / "busi")).lines()
    assert "  benign (433).png [benign] = malignant (145).png [malignant]" in lines


def test_copies_in_every_orientation_are_found(tmp_path):
    for folder in "ab":
        (tmp_path / folder).mkdir()
    originals = [scan(seed).crop((0, 0, 128, 90)) for seed in range(30)]
    for seed, image in enumerate(originals):
        image.save(tmp_path / f"a/{seed}.png")
    changes = [lambda image: image, recompressed, lambda image: image.resize((70, 60))]
    for seed, (way, change) in enumerate(itertools.product(Image.Transpose, changes)):
        change(originals[seed].transpose(way)).save(tmp_path / f"b/{seed}.png")
    assert find_duplicates(capsx.dataset(tmp_path)) == [[seed, 30 + seed] for seed in range(21)]


def test_a_turned_character_is_a_copy_only_under_the_same_label(digits):
    images, labels = digits.batch(range(100))
    images = torch.cat([images, images[:10].flip(3), images[10:20].flip(2, 3)])
    labels = torch.cat([labels, labels[:10], (labels[10:20] + 3) % 10])
    found = find_duplicates(ArrayDataset(images, labels, digits.classes))
    assert found == [[index, 100 + index] for index in range(10)]


def test_the_same_images_are_searched_once_and_an_edited_file_again(tmp_path, monkeypatch):
    searches, search = [], duplicates._search
    monkeypatch.setattr(duplicates, "_search", lambda *given: searches.append(1) or search(*given))
    (tmp_path / "a").mkdir()
    for seed in range(3):
        scan(200 + seed).save(tmp_path / f"a/{seed}.png")
    for size in (16, 32):
        assert find_duplicates(capsx.dataset(tmp_path, image_size=size)) == []
    assert len(searches) == 1
    scan(200).save(tmp_path / "a/2.png")
    assert find_duplicates(capsx.dataset(tmp_path)) == [[0, 2]]
