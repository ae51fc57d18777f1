import threading
import warnings

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.core import ArrayDataset, Dataset, Preprocessing
from capsx.data import images as image_files
from capsx.data.image_dataset import ImageFiles
from capsx.data.views import View
from capsx.training import images as training_images

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 9, 9, 3), dtype=np.uint8)


class Inverted(ArrayDataset):
    def __getitem__(self, index):
        assert threading.current_thread() is threading.main_thread()
        image, label = super().__getitem__(index)
        return 1 - image, label


def in_memory(kind=ArrayDataset):
    return kind(torch.from_numpy(PIXELS).permute(0, 3, 1, 2), torch.arange(12) % 2, ["a", "b"])


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{index}.png" for index in range(12)]
    for path, pixels in zip(paths, PIXELS, strict=True):
        Image.fromarray(pixels).save(path)
    return ImageFiles(list(zip(paths, "ab" * 6, strict=True)), "ab", Preprocessing(3, (9, 9)))


def test_a_batch_equals_its_items(files):
    for source in (in_memory(), in_memory(Inverted), files):
        backwards = View(source, torch.arange(12).flip(0), renumber=torch.tensor([1, 0]))
        resized = View(backwards, torch.arange(2, 10), Preprocessing(1, (5, 5)))
        for data in (source, backwards, resized, View(resized, None, source.preprocessing)):
            made, expected = data.batch([5, 0, 5, -1]), Dataset.batch(data, [5, 0, 5, -1])
            assert all(map(torch.equal, made, expected))
            assert made[0].stride() == expected[0].stride()


def test_arrays_are_not_read_an_image_at_a_time(monkeypatch):
    data = View(View(in_memory(), torch.arange(3, 9)))
    monkeypatch.setattr(ArrayDataset, "__getitem__", None)
    assert data.batch(range(6))[0].shape == (6, 3, 9, 9)


def test_files_are_decoded_together_and_reported_in_order(files, monkeypatch):
    for index in (1, 2):
        frames = [Image.fromarray(pixels) for pixels in PIXELS[:2]]
        frames[0].save(files.path(index), save_all=True, append_images=frames[1:])
    for index in (3, 4):
        with open(files.path(index), "wb") as stream:
            stream.write(b"damaged")
    read, last_begun = image_files._stored, threading.Event()

    def second_file_last(file):
        if file == files.path(4):
            last_begun.set()
        if file == files.path(1):
            assert last_begun.wait(20)
        return read(file)

    monkeypatch.setattr(image_files, "_stored", second_file_last)
    monkeypatch.setattr(image_files.os, "cpu_count", lambda: 4)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pytest.raises(capsx.CapsxError, match=r"3\.png"),
    ):
        files.batch(range(12))
    for index, warning in zip((1, 2), caught, strict=True):
        assert f"{index}.png has 2 frames" in str(warning.message)


@pytest.mark.parametrize("kind", [ArrayDataset, Inverted])
def test_only_a_thread_safe_set_is_read_ahead(kind, monkeypatch):
    monkeypatch.setattr(training_images, "CACHE_BYTES", 0)
    data, order = View(in_memory(kind)), torch.arange(12).flip(0)
    with training_images.TrainingImages(data).batches(order.split(5)) as batches:
        images = torch.cat([batch.images for batch in batches])
        reads_ahead = any("prefetch" in thread.name for thread in threading.enumerate())
    assert reads_ahead == (kind is ArrayDataset)
    assert torch.equal(images, data.batch(order.tolist())[0])
