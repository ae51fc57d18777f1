import numpy as np
import pytest
import torch
from scipy.io import savemat, wavfile

import capsx
from capsx import CapsxError
from capsx.data.matching import for_model
from capsx.data.splits.folds import assign_folds
from capsx.data.splits.sampling import hold_out, made_up_split


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(size=shape or 1300).astype(np.float32)


def place(root, name):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    return root / name


def bearings(folder, faults, load):
    for number, fault in enumerate(faults, 100 + 10 * load):
        channels = {f"X{number}_DE_time": noise(number), f"X{number}_FE_time": noise(number + 50)}
        savemat(place(folder, f"{fault}_{load}_{number}.mat"), {**channels, "RPM": 1797})
    return folder


def test_bearings_are_named_by_their_files_and_matched_across_loads(tmp_path):
    faults = ["12k_Drive_End_B007", "normal", "12k_Drive_End_OR007@6"]
    with pytest.raises(CapsxError, match="variable=DE_time"):
        capsx.dataset(bearings(tmp_path / "0", faults, 0), window=128)
    train = capsx.dataset(tmp_path / "0", window=128, variable="FE+DE")
    assert list(train.classes) == ["B007", "normal", "OR007@6"]
    assert np.array_equal(train[1][0], [noise(150)[128:256], noise(100)[128:256]])
    model = capsx.build("signal", (2, 128), 3)
    model.classes = train.classes
    test = capsx.dataset(bearings(tmp_path / "3", faults[::2], 3), window=128, variable="FE+DE")
    assert for_model(test, model).labels.tolist() == [0] * 10 + [2] * 10
    with pytest.raises(CapsxError, match="labels_from=names"):
        capsx.dataset(tmp_path, window=128, variable="DE")


def test_recordings_of_one_name_are_groups_that_no_split_divides(tmp_path):
    for seed in range(6):
        np.save(place(tmp_path, f"{'ab'[seed % 2]}/day{seed // 2}/run.npy"), noise(seed))
    data = capsx.dataset(tmp_path, window=128, hop=64)
    assert len(set(data.groups)) == 6
    parts = [made_up_split(data, split) for split in ("train", "validation", "test")]
    assert [len(set(part.groups)) for part in parts] == [2, 2, 2]
    assert len({group for part in parts for group in part.groups}) == 6
    assert all(part.labels.unique().tolist() == [0, 1] for part in parts)


def test_a_split_by_time_is_asked_for_and_shares_no_sample(tmp_path):
    for seed in range(2):  # the second channel says which sample each is
        np.save(place(tmp_path, f"{seed}/run.npy"), [noise(seed), np.arange(1300) + 2000 * seed])
    data = capsx.dataset(tmp_path, window=32, hop=8)
    for divide in (lambda: hold_out(data, 0.2, 0), lambda: assign_folds(data, 2)):
        with pytest.raises(CapsxError, match="split_by_time=true"):
            divide()
    rest, held = hold_out(capsx.dataset(tmp_path, window=32, hop=8, split_by_time=True), 0.2, 0)
    samples = [{int(at) for window, _ in part for at in window[1]} for part in (rest, held)]
    assert not samples[0] & samples[1]
    assert held.labels.unique().tolist() == [0, 1]


def tone(path, rate):
    wave = np.sin(2 * np.pi * 250 * np.arange(rate) / rate)
    wavfile.write(path, rate, (wave * 2**14).round().astype(np.int16))


def test_rates_must_agree_or_be_converted(tmp_path):
    tone(place(tmp_path, "a/1.wav"), 2000)
    tone(place(tmp_path, "b/1.wav"), 4000)
    with pytest.raises(CapsxError, match="resample=2000"):
        capsx.dataset(tmp_path, window=200)
    with pytest.raises(CapsxError, match="states 4,000 Hz"):
        capsx.dataset(tmp_path, window=200, sample_rate=2000)
    data = capsx.dataset(tmp_path, window=200, resample=2000)
    assert data[5][0].max() == 0.5
    assert torch.allclose(data[5][0], data[15][0], atol=2e-3)
    model = capsx.build("signal", (1, 200), 2, seed=0)
    model.preprocessing = data.preprocessing
    with pytest.raises(CapsxError, match="resample=2000"):
        capsx.predict(model, tmp_path / "b/1.wav")
    found = capsx.predict(model, [tmp_path / "a", f"{tmp_path}/b/1.wav:resample=2000"])
    assert torch.allclose(found.scores, capsx.predict(model, data.images).scores)


def table(path, titles, *columns):
    np.savetxt(path, np.stack(columns, 1), delimiter=",", header=titles, comments="", fmt="%.9g")
    return path


def test_a_column_of_times_is_no_channel(tmp_path):
    times, values = np.arange(1300) * 4.0, noise(0)
    options = {"window": 100, "labelled": False}
    data = capsx.dataset(table(tmp_path / "a.csv", "Time (ms),x", times, values), **options)
    assert data.preprocessing.sample_rate == 250
    assert np.array_equal(data.images.flatten(), values)
    bare = table(tmp_path / "b.csv", "", times, values)
    with pytest.raises(CapsxError, match="time_column=1"):
        capsx.dataset(bare, **options)
    assert torch.equal(capsx.dataset(bare, time_column=1, **options).images, data.images)
    times[700:] += 400
    with pytest.raises(CapsxError, match="line 702: the times are not evenly"):
        capsx.dataset(table(tmp_path / "c.csv", "time,x", times, values), **options)


def test_no_window_holds_two_labels(tmp_path):
    labels = np.arange(1300) >= 250
    data = capsx.dataset(table(tmp_path / "a.csv", "x,label", noise(0), labels), window=100)
    assert data.labels.tolist() == [0] * 2 + [1] * 10
    assert np.array_equal(data[2][0][0], noise(0)[250:350])


@pytest.mark.parametrize("suffix", [".mat", ".wav", ".npy"])
def test_a_damaged_recording_is_named(tmp_path, suffix):
    file = tmp_path / f"cut{suffix}"
    writers = {".mat": lambda: savemat(file, {"x": noise(0)}), ".wav": lambda: tone(file, 2000)}
    writers.get(suffix, lambda: np.save(file, noise(0)))()
    whole = file.read_bytes()
    for size in (0, 10, 30, 1000):
        file.write_bytes(whole[:size])
        with pytest.raises(CapsxError, match=file.name):
            capsx.dataset(file, window=16, labelled=False)
