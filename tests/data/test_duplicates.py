import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw
from scipy.ndimage import gaussian_filter

import capsx
from capsx.core import ArrayDataset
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
