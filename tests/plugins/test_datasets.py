import contextlib
import gzip
import shutil
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import torch
from hypothesis import given
from hypothesis import strategies as st
from support.helpers import as_bytes, close, noise, save_image

import capsx
from capsx.data.images import read_image
from capsx.plugins.datasets import sources
from capsx.plugins.datasets.idx import read_idx
from capsx.training.recipes import make_recipe

PIXELS = as_bytes(noise(4, 28, 28))


def write_idx(path, array):
    path.parent.mkdir(parents=True, exist_ok=True)
    content = bytes([0, 0, 8, array.ndim]) + struct.pack(f">{array.ndim}I", *array.shape)
    content += array.numpy().astype(np.uint8).tobytes()
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)
    return path


def write_split(folder, prefix, labels, suffix=""):
    write_idx(folder / f"{prefix}-labels-idx1-ubyte{suffix}", torch.tensor(labels))
    return write_idx(folder / f"{prefix}-images-idx3-ubyte{suffix}", PIXELS)


def write_chip(path, magnitudes, target="t72", depression=17, serial=""):
    rows, columns = magnitudes.shape
    header = (
        "\n[PhoenixHeaderVer01.04]\nPhoenixHeaderLength= 00300\nnative_header_length= 12\n"
        f"NumberOfColumns= {columns}\nNumberOfRows= {rows}\nTargetType= {target}\n"
        f"TargetSerNum= {serial}\nDesiredDepression= {depression}\n[EndofPhoenixHeader]\n"
    )
    values = torch.stack([magnitudes, 6 * torch.ones_like(magnitudes)]).numpy().astype(">f4")
    path.write_bytes(header.encode().ljust(312) + values.tobytes())
    return path


@pytest.mark.parametrize(("folder", "suffix"), [(".", ".gz"), ("mnist", ".gz"), ("MNIST/raw", "")])
def test_mnist_layouts(tmp_path, folder, suffix):
    write_split(tmp_path / folder, "t10k", [3, 1, 4, 1], suffix)
    images, labels = capsx.dataset("mnist", tmp_path, "test").batch(range(4))
    assert torch.equal(images[:, 0], PIXELS / 255) and labels.tolist() == [3, 1, 4, 1]


def test_a_folder_of_idx_files_by_its_path(tmp_path):
    write_split(tmp_path / "mnist", "train", [3, 1, 4, 1])
    assert capsx.dataset(tmp_path / "mnist").labels.tolist() == [3, 1, 4, 1]


def test_a_root_that_torchvision_accepts_reads_the_same(tmp_path, monkeypatch):
    from torchvision import datasets

    for prefix in ("train", "t10k"):
        write_split(tmp_path / "MNIST/raw", prefix, [0, 1, 2, 3])
        write_split(tmp_path / "FashionMNIST/raw", prefix, [9, 8, 7, 6])
    monkeypatch.setenv("CAPSX_DATA_ROOT", str(tmp_path))
    ours, theirs = capsx.dataset("fashion-mnist"), datasets.FashionMNIST(tmp_path)
    assert ours.labels.tolist() == theirs.targets.tolist() and ours.classes == theirs.classes


def test_emnist_is_upright_with_26_classes(tmp_path):
    write_split(tmp_path / "EMNIST/raw", "emnist-letters-train", [1, 2, 25, 26])
    data = capsx.dataset("emnist-letters", tmp_path)
    assert [data.classes[label] for label in data.labels] == list("ABYZ") and len(
        data.classes
    ) == 26
    assert torch.equal(data[0][0][0], PIXELS[0].T / 255)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_a_truncated_idx_file_is_named(tmp_path, suffix):
    path = write_split(tmp_path, "train", [0, 1, 2, 3], suffix)
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(capsx.CapsxError, match=f"{path.name} is truncated"):
        capsx.dataset("mnist", tmp_path)


def test_missing_files_are_downloaded_through_torchvision(tmp_path, monkeypatch):
    def download(folder, download):
        write_split(folder / "MNIST/raw", "train", [5, 6, 7, 8])

    monkeypatch.setattr("torchvision.datasets.MNIST", download)
    monkeypatch.setattr(sources, "default_root", lambda: tmp_path)
    assert capsx.dataset("mnist").labels.tolist() == [5, 6, 7, 8]
    assert len(capsx.dataset("mnist", tmp_path, download=False)) == 4


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "emnist-letters", "svhn", "cifar10"])
def test_a_failed_download_says_what_to_do_and_leaves_nothing(tmp_path, name):
    with pytest.raises(capsx.CapsxError, match=r"download failed.* root="):
        capsx.dataset(name, tmp_path / "root")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "other", "labels"),
    [
        ("mnist", "fashion-mnist", [7, 2, 1, 0, 4, 1, 4, 9, 5, 9]),
        ("fashion-mnist", "mnist", [9, 2, 1, 1, 6, 1, 4, 6, 5, 7]),
        ("fashion-mnist", "mnist", list(range(10)) * 1000),
    ],
)
def test_mnist_and_fashion_mnist_are_told_by_their_labels(tmp_path, name, other, labels):
    write_idx(tmp_path / "t10k-labels-idx1-ubyte", torch.tensor(labels))
    write_idx(tmp_path / "t10k-images-idx3-ubyte", torch.zeros(len(labels), 2, 2))
    assert capsx.dataset(name, tmp_path, "test").labels.tolist() == labels
    with pytest.raises(capsx.CapsxError, match=f"looks like {name},"):
        capsx.dataset(other, tmp_path, "test", download=False)


def test_fashion_mnist_is_downloaded_beside_mnist(tmp_path, monkeypatch):
    def download(folder, download):
        write_split(folder / "FashionMNIST/raw", "train", [5, 6, 7, 8])

    monkeypatch.setattr("torchvision.datasets.FashionMNIST", download)
    write_split(tmp_path / "mnist", "train", [0, 1, 2, 3])
    assert capsx.dataset("fashion-mnist", tmp_path / "mnist").labels.tolist() == [5, 6, 7, 8]
    assert capsx.dataset("mnist", tmp_path / "mnist").labels.tolist() == [0, 1, 2, 3]


def test_only_the_letters_of_emnist_are_kept(tmp_path, monkeypatch):
    for kind in ("letters", "digits"):
        write_split(tmp_path / "gzip", f"emnist-{kind}-train", [1, 2, 3, 4], ".gz")

    def download_url(url, folder, name, md5):
        with zipfile.ZipFile(folder / name, "w") as archive:
            for file in (tmp_path / "gzip").iterdir():
                archive.write(file, f"gzip/{file.name}")

    monkeypatch.setattr("torchvision.datasets.utils.download_url", download_url)
    assert capsx.dataset("emnist-letters", tmp_path / "root").labels.tolist() == [0, 1, 2, 3]
    kept = sorted(file.name for file in (tmp_path / "root").rglob("*") if file.is_file())
    assert kept == [f"emnist-letters-train-{end}-ubyte" for end in ("images-idx3", "labels-idx1")]


@pytest.mark.parametrize(("count", "held"), [(4, 30_000_000), (1_000_000, 9), (2**32 - 1, 9)])
def test_a_false_idx_header_takes_no_memory(tmp_path, count, held):
    header = bytes([0, 0, 8, 3]) + struct.pack(">3I", count, 28, 28)
    (tmp_path / "images").write_bytes(gzip.compress(header + bytes(held), 1))
    tracemalloc.start()
    try:
        with pytest.raises(capsx.CapsxError, match="header promises"):
            read_idx(tmp_path / "images", 3)
        assert tracemalloc.get_traced_memory()[1] < 10_000_000
    finally:
        tracemalloc.stop()


@given(
    suffix=st.sampled_from(["", ".gz"]),
    victim=st.integers(0, 1),
    start=st.integers(0, 24) | st.integers(0, 3200),
    length=st.sampled_from([0, 1, 2, 4, 5000]),
    scrap=st.binary(max_size=4),
)
def test_a_damaged_idx_file_is_read_or_refused(
    tmp_path_factory, suffix, victim, start, length, scrap
):
    folder = write_split(tmp_path_factory.mktemp("idx"), "train", [0, 1, 2, 3], suffix).parent
    file = sorted(folder.iterdir())[victim]
    content = file.read_bytes()
    file.write_bytes(content[:start] + scrap + content[start + length :])
    with contextlib.suppress(capsx.CapsxError):
        assert capsx.dataset("mnist", folder, download=False)[3][0].shape == (1, 28, 28)


def test_loose_chips_give_the_standard_vehicles(tmp_path):
    chips = [
        ("bmp2_tank", 17, "9563"),
        ("zsu23-4_gun", 17, "d08"),
        ("t72_tank", 15, "132"),
        ("bmp2_tank", 17, "c21"),
        ("t72_tank", 15, "812"),
        ("slicey", 15, "1"),
        ("2s1_gun", 30, "b01"),
    ]
    for index, chip in enumerate(chips):
        write_chip(tmp_path / f"HB{index}.000", noise(64, 64), *chip)
    with pytest.warns(capsx.CapsxWarning, match="4 .000 files"):
        data = capsx.dataset("mstar", tmp_path)
    assert data.classes == ["bmp2_tank", "t72_tank", "zsu23-4_gun"]
    assert data.labels.tolist() == [0, 2] and data.split_sizes == {"train": 2, "test": 1}
    assert "30 degrees of depression (1), bmp2_tank c21 (1), slicey 1 (1)" in data.notes[0]
    with pytest.warns(capsx.CapsxWarning):
        assert len(capsx.dataset("mstar", tmp_path, "test", variants=True)) == 3


def test_svhn_axes_and_its_zero(tmp_path):
    images = as_bytes(noise(3, 3, 32, 32))
    stored = {"X": images.permute(2, 3, 1, 0).numpy(), "y": np.array([[10], [1], [9]], np.uint8)}
    scipy.io.savemat(tmp_path / "test_32x32.mat", stored)
    found, labels = capsx.dataset("svhn", tmp_path, "test").batch(range(3))
    assert torch.equal(found, images / 255) and labels.tolist() == [0, 1, 9]


def test_cifar_pickles_are_opened_only_if_their_checksums_match(tmp_path, monkeypatch):
    import pickle

    images, folder = as_bytes(noise(2, 3, 32, 32)), tmp_path / "cifar-10-batches-py"
    folder.mkdir()
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": []}))
    (folder / "test_batch").write_bytes(
        pickle.dumps({"data": images.flatten(1).numpy(), "labels": [3, 9]})
    )
    with pytest.raises(capsx.CapsxError, match="checksums"):
        capsx.dataset("cifar10", tmp_path, "test")
    monkeypatch.setattr("torchvision.datasets.cifar.check_integrity", lambda *_: True)
    data = capsx.dataset("cifar10", tmp_path, "test")
    assert torch.equal(data[1][0], images[1] / 255) and data.classes[data[1][1]] == "truck"


def test_mstar_is_cropped_first_so_that_size_does_not_leak(tmp_path, model):
    scene = noise(1, 192, 192)
    for split in ("train", "test"):
        save_image(tmp_path / f"mstar/{split}/large/a.png", scene)
        save_image(tmp_path / f"mstar/{split}/small/a.png", scene[:, 32:-32, 32:-32])
    data = capsx.dataset("mstar", tmp_path)
    assert data[0][0].shape == (1, 32, 32) and torch.equal(data[0][0], data[1][0])

    model = capsx.build("dr", (1, 32, 32), 2, channels=4, types=2, decoder=False)
    capsx.train(model, data, 1, out=tmp_path / "m")
    assert torch.equal(
        capsx.explain(capsx.load(tmp_path / "m"), data.path(0)).images[0], data[0][0]
    )


def test_phoenix_chips_are_labelled_and_split_by_their_headers(tmp_path):
    magnitudes = noise(70, 66)
    chip = write_chip(tmp_path / "HB1.000", magnitudes)
    write_chip(tmp_path / "HB2.015", magnitudes, "bmp2", depression=15)
    assert torch.equal(read_image(chip)[0], magnitudes)
    train, test = (capsx.dataset("mstar", tmp_path, split) for split in ("train", "test"))
    assert (train.classes, train.labels.tolist(), test.labels.tolist()) == (
        ["bmp2", "t72"],
        [1],
        [0],
    )
    chip.write_bytes(chip.read_bytes()[:5000])
    with pytest.raises(capsx.CapsxError, match=r"HB1.000.*cut short"):
        train[0]


def test_the_caps_cam_recipe_augments_mstar_only(tmp_path, model, digits):
    write_chip(tmp_path / "HB1.015", noise(128, 128))
    mstar = capsx.dataset("mstar", tmp_path)
    assert make_recipe("caps-cam", model, mstar).augment == "shift,crop"
    assert make_recipe("caps-cam", model, mstar, augment="none").augment == "none"
    assert make_recipe("compact", model, mstar).augment == "none"
    assert make_recipe("caps-cam", model, digits).augment == "none"


def test_mstar_says_where_to_fetch_it(tmp_path):
    with pytest.raises(capsx.CapsxError, match="sdms.afrl.* root="):
        capsx.dataset("mstar", tmp_path)


def test_digits_splits_are_disjoint():
    splits = (capsx.dataset("digits", split=split) for split in ("train", "test"))
    assert len(torch.cat([data.images for data in splits]).unique(dim=0)) == 1797


@pytest.mark.realdata
@pytest.mark.parametrize(
    ("name", "size", "shape", "classes"),
    [
        ("mnist", 10_000, (1, 28, 28), 10),
        ("emnist-letters", 20_800, (1, 28, 28), 26),
        ("cifar10", None, (3, 32, 32), 10),
        ("mstar", 2425, (1, 32, 32), 10),
    ],
)
def test_real_sets_and_stratified_subsets(data_root, name, size, shape, classes):
    data = capsx.dataset(name, data_root, "test")
    assert size in (None, len(data)) and (data[0][0].shape, len(data.classes)) == (shape, classes)
    few, other = (capsx.dataset(name, data_root, "test", limit=260, seed=seed) for seed in (0, 1))
    assert (few.labels.bincount() - 260 * data.labels.bincount() / len(data)).abs().max() <= 1.5
    assert not torch.equal(few.indices, other.indices)


@pytest.mark.realdata
def test_a_real_letter_i_is_tall(data_root):
    data = capsx.dataset("emnist-letters", data_root, "test")
    mean = data.images[data.labels == data.classes.index("I"), 0].float().mean(dim=0)
    assert mean[:, 14].sum() > 2 * mean[14].sum()


@pytest.mark.realdata
def test_real_phoenix_chips(data_root, tmp_path):
    shutil.copytree(data_root / "mstar-raw", tmp_path / "chips")
    data = capsx.dataset("mstar", tmp_path / "chips")
    assert data.classes == ["bmp2_tank", "btr70_transport", "t72_tank"] and data.unsplit
    chip = data.original(0)[0]
    close(chip[0, 0], np.fromfile(data.path(0), ">f4", 1, offset=1976).astype("f4")[0])
    assert chip[54:74, 54:74].mean() > 1.5 * chip[:20].mean()
