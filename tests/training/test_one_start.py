"""One study gives the same held-out images and weights in the command, a benchmark and Python."""

import numpy as np
import pytest
import torch
from support.helpers import as_bytes, noise, save_image

import capsx
from capsx.core import ArrayDataset
from capsx.data.splits import duplicates

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]
NETWORK = "dr:channels=2,types=1,primary_dim=2,class_dim=2,decoder=false"
SHAPE = (1, 17, 17)
IMAGES = as_bytes(noise(50, *SHAPE)).numpy()
LABELS = (np.arange(50) % 5 < 2).astype(np.int64)


def fresh():
    return capsx.build(NETWORK, SHAPE, 2, seed=0)


def trained(data, **keys):
    model = fresh()
    capsx.train(model, data, 2, **keys)
    return model


def assert_same(*models):
    first, *others = models
    for other in others:
        for key in ("settings", "validation_fingerprint", "best_epoch"):
            assert other.history.get(key) == first.history.get(key)
        torch.testing.assert_close(other.state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.fixture
def split_file(tmp_path):
    arrays = {"x_train": IMAGES[:40], "y_train": LABELS[:40]}
    np.savez(tmp_path / "split.npz", **arrays, x_test=IMAGES[40:], y_test=LABELS[40:])
    return tmp_path / "split.npz"


@pytest.fixture
def patients_file(tmp_path):
    """Two images to a patient. Ten images of the first patients recur under the last."""
    images = np.concatenate([IMAGES[:40], IMAGES[:10]])
    np.savez(tmp_path / "patients.npz", images=images, labels=LABELS, groups=np.arange(50) // 2)
    return tmp_path / "patients.npz"


@pytest.fixture
def study(cli, tmp_path, monkeypatch):
    """Gives the models of the command and of a benchmark, each of which may search `most` times."""
    searches, search = [], duplicates._search
    monkeypatch.setattr(duplicates, "_search", lambda *given: searches.append(1) or search(*given))
    monkeypatch.setattr(duplicates, "_remembered", {})

    def run(file, *flags, keep_best, folds=None, most=1):
        flags += ("--keep-best",) * keep_best + (("--folds", folds) if folds else ())
        out = tmp_path / "command.safetensors"
        command = ("train", "--architecture", NETWORK, "--dataset", file, "--epochs", 2)
        result = cli(*command, *flags, "--out", out)
        assert result.status == 0 and len(searches) <= most, result.err
        searches.clear()
        duplicates._remembered.clear()
        grid = {"architectures": [NETWORK], "datasets": [str(file)], "seeds": [0, 1]}
        grid["train"] = {"epochs": 2, "keep_best": keep_best}
        assert not capsx.benchmark(grid, tmp_path / "run", explainers="none", folds=folds).failed
        assert len(searches) <= most
        stored = map(capsx.load, (tmp_path / "run/models").glob("*.safetensors"))
        return (
            [capsx.load(path) for path in sorted(tmp_path.glob("command*.safetensors"))],
            [model for model in stored if model.history["settings"]["seed"] == 0],
        )

    return run


@pytest.mark.parametrize("keep_best", [False, True])
def test_a_data_set_with_splits(study, split_file, keep_best):
    # The test split is searched alone and against each part that the model sees.
    (command,), (benchmark,) = study(split_file, keep_best=keep_best, most=4 if keep_best else 2)
    assert_same(command, benchmark, trained(split_file, keep_best=keep_best))
    assert command.history["settings"]["images"] == (36 if keep_best else 40)


def test_a_share_of_groups_and_duplicates(study, patients_file):
    (command,), (benchmark,) = study(patients_file, "--validation", 0.2, keep_best=False)
    assert_same(command, benchmark, trained(patients_file, validation=0.2))


def test_folds_of_groups_and_duplicates_that_keep_their_best(study, patients_file):
    commands, benchmarks = study(patients_file, keep_best=True, folds=2)
    by_images = {model.history["settings"]["data_fingerprint"]: model for model in benchmarks}
    data = capsx.dataset(patients_file)
    assert len(commands) == 2
    for command in commands:
        rest = sorted(set(range(50)) - set(command.history["fold"]["held_out"]))
        assert all((index in rest) == (index + 40 in rest) for index in range(10))
        own = ArrayDataset(*data.batch(rest), data.classes)
        own.groups = [data.groups[index] for index in rest]
        benchmark = by_images[command.history["settings"]["data_fingerprint"]]
        assert_same(command, benchmark, trained(own, keep_best=True))


def test_the_defaults_come_from_the_images_that_are_left_to_learn_from():
    images, labels = noise(10, *SHAPE), torch.tensor([0] * 6 + [1] * 4)
    assert not trained((images, labels)).history["settings"]["balance"]
    uneven = ArrayDataset(images, labels, "ab")
    uneven.groups = ["a"] * 6 + ["b", "b", "c", "c"]  # only two of the rarer class can be held out
    assert trained(uneven, validation=0.4).history["settings"]["balance"]


def test_a_splits_name_means_that_split(split_file):
    expected = trained(split_file, validation=capsx.dataset(split_file, split="test")).history
    assert trained(split_file, validation="test").history["epochs"] == expected["epochs"]
    with pytest.raises(capsx.CapsxError, match="cannot be chosen on the test split"):
        trained(split_file, validation="test", keep_best=True)
    with pytest.raises(capsx.CapsxError, match="names a split"):
        trained(capsx.dataset(split_file), validation="test")


def test_a_path_as_validation_is_never_the_training_images(split_file, patients_file, tmp_path):
    with pytest.raises(capsx.CapsxError, match="no validation split"):
        trained(split_file, validation=split_file)
    with pytest.raises(capsx.CapsxError, match="gives the training images"):
        trained(patients_file, validation=patients_file)
    with pytest.warns(capsx.CapsxWarning, match="set apart"):
        trained(capsx.dataset(patients_file, limit=10), validation=patients_file)
    for index, image in enumerate(noise(4, *SHAPE, seed=1)):
        save_image(tmp_path / f"others/{index % 2}/{index}.png", image)
    by_path = trained(split_file, validation=tmp_path / "others").history["epochs"]
    assert (
        by_path
        == trained(split_file, validation=capsx.dataset(tmp_path / "others")).history["epochs"]
    )
