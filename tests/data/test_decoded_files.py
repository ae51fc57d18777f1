import os
from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.core import Preprocessing
from capsx.data import decoded_files
from capsx.data.formats import pillow
from capsx.data.images import has_colour, read_image, read_prepared
from capsx.data.masks.reading import read_marked
from capsx.data.splits.duplicates import find_duplicates

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 20, 21), dtype=np.uint8)
AS_IT_IS = Preprocessing(1, (20, 21))


@pytest.fixture
def decoded(monkeypatch):
    counts, read = Counter(), pillow.read

    def counted(path, **options):
        counts[path] += 1
        return read(path, **options)

    monkeypatch.setattr(pillow, "read", counted)
    return counts


def test_each_file_is_decoded_once_for_all_its_uses(tmp_path, decoded):
    for index, pixels in enumerate(PIXELS):
        folder = tmp_path / "ab"[index // 3]
        folder.mkdir(exist_ok=True)
        Image.fromarray(pixels).convert("RGB").save(folder / f"{index}.png")
    data = capsx.dataset(tmp_path, image_size=16)
    find_duplicates(data)
    first, again = (data.batch(range(6))[0] for _ in range(2))
    assert first.equal(again)
    assert np.allclose(data.original(4), PIXELS[4] / 255) and len(data.original(4)) == 3
    assert list(decoded.values()) == [1] * 6


def test_a_file_rewritten_with_the_same_size_and_time_is_read_anew(tmp_path):
    file = tmp_path / "a.bmp"
    for pixels in PIXELS[:2]:
        Image.fromarray(pixels).save(file)
        os.utime(file, (0, 0))
        assert np.allclose(read_image(file), pixels / 255)
        assert np.allclose(read_prepared(file, AS_IT_IS), pixels / 255)


def test_writing_in_a_result_spoils_no_later_one(tmp_path, decoded):
    file, marked = tmp_path / "a.png", PIXELS[0].cumsum(axis=1) > 900
    Image.fromarray(255 * marked.astype(np.uint8)).save(file)
    for _ in range(2):
        for result in (read_image(file)[0], read_prepared(file, AS_IT_IS)[0], read_marked(file)):
            assert result.float().equal(torch.from_numpy(marked).float())
            result.zero_()
    assert decoded[file] == 2  # as an image, and as a mask


def test_one_coloured_pixel_survives(tmp_path):
    pixels = np.dstack([PIXELS[0]] * 3)
    pixels[3, 4, 2] ^= 1
    Image.fromarray(pixels).save(tmp_path / "a.png")
    assert has_colour(tmp_path / "a.png")


def test_memory_stays_within_the_limit(tmp_path, decoded, monkeypatch):
    monkeypatch.setattr(decoded_files.originals, "limit", 3000)  # room for two
    files = [tmp_path / f"{index}.png" for index in range(3)]
    for file, pixels in zip(files, PIXELS, strict=False):
        Image.fromarray(pixels).save(file)
    for index in (0, 1, 0, 2, 0, 1):
        read_image(files[index])
    assert [decoded[file] for file in files] == [1, 2, 1]
