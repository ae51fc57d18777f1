"""`planted` on a user's signals and volumes."""

import numpy as np
import pytest
import torch

import capsx


def source(folder, shape):
    values = np.random.default_rng(0).normal(-50, 20, (20, *shape)).astype(np.float32)
    np.savez(folder / "own.npz", images=values, labels=np.arange(20) % 2)
    return {"source": folder / "own.npz", "spatial_axes": len(shape) - 1, "count": 10}


def background(data, index):
    return data.source[int(data._pictures[index])][0]


@pytest.mark.parametrize("kind", ["tone", "burst"])
def test_a_signal_gains_the_frequency_of_its_class(tmp_path, kind):
    data = capsx.dataset("planted", kind=kind, sample_rate=1000, **source(tmp_path, (2, 400)))
    assert data.classes == ["80 Hz", "180 Hz", "280 Hz", "380 Hz", "none"]
    for index, (signal, label) in enumerate(data):
        before = background(data, index).numpy()
        added = signal.numpy() - (before - before.mean(1)[:, None]) / before.std(1)[:, None]
        if data.classes[label] == "none":
            assert np.abs(added).max() < 1e-5
            continue
        hertz = np.fft.rfftfreq(400, 1 / 1000)[np.abs(np.fft.rfft(added)).argmax(1)]
        assert np.abs(hertz - float(data.classes[label].split()[0])).max() <= 2.5
        if kind == "tone":
            assert data.mask(index) is None
        else:
            assert data.mask(index).sum() == 25
            assert np.abs(added[:, ~data.mask(index)]).max() < 1e-5


def test_a_volume_gains_a_cube_in_its_own_range_and_is_in_one_split(tmp_path):
    options = source(tmp_path, (1, 14, 12, 13))
    train, test = (capsx.dataset("planted", split=name, **options) for name in ("train", "test"))
    for index, (volume, _) in enumerate(test):
        before, mask = background(test, index), test.mask(index)
        assert mask.sum() == 6**3
        assert torch.equal(volume[:, ~mask], before[:, ~mask])
        assert torch.equal(volume[:, mask].unique(), torch.stack([before.min(), before.max()]))
        assert not any(torch.equal(before, other) for other, _ in train.source)
    assert train.classes[4] == "none" and not train.mask(4).any()


def test_recordings_are_divided_whole_even_if_each_is_a_class(tmp_path):
    for number, name in enumerate("abcde"):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "run.npy", np.random.default_rng(number).normal(size=400))
    train, test = (
        capsx.dataset("planted", split=name, source=tmp_path, window=50, count=40)
        for name in ("train", "test")
    )
    assert (len(set(train.groups)), len(set(test.groups))) == (3, 1)
    assert not set(train.groups) & set(test.groups)
