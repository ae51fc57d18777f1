"""Whatever the held-out images hold, the same model is trained."""

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.data.matching import for_model
from capsx.data.splits.copies_elsewhere import signatures_of_copies
from capsx.data.splits.sampling import hold_out
from capsx.data.splits.seen import signatures_of
from capsx.study.opening import open_study
from capsx.toolkit import open_dataset
from capsx.training.plan import Splits

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
TINY = "dr:types=2,channels=8,decoder=false"
NOISE = np.random.default_rng(0).random((20, 20, 20))
LABELS = np.arange(20) % 2
SIGNED = (NOISE * 2000 - 1000).astype("i2")


def arrays(root, images):
    root.mkdir()
    np.savez(root / "scans.npz", images=images, labels=LABELS)
    return root / "scans.npz"


def folders(root, images):
    """Its images are in the order of `images`."""
    for index, image in enumerate(images):
        place = root / "ab"[2 * index // len(images)]
        place.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(place / f"{index:02}.tif")
    return root


def listing(root, images):
    files = sorted(folders(root, images).rglob("*.tif"))
    rows = [f"{file},{label}" for file, label in zip(files, LABELS, strict=True)]
    (root / "list.csv").write_text("\n".join(["path,label", *rows]))
    return root / "list.csv"


def with_outlier(images, index):
    changed = images.copy()
    changed[index, 0, 0] = 30_000
    return changed


def assert_same(first, second):
    assert first.preprocessing == second.preprocessing
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    assert torch.equal(first.baseline, second.baseline)
    assert first.history["settings"] == second.history["settings"]


@pytest.mark.parametrize(
    ("write", "images", "settings"),
    [
        (arrays, SIGNED, {"validation": 0.2}),
        (arrays, SIGNED, {"keep_best": True}),
        (arrays, NOISE.astype("f4"), {"validation": 0.2}),
        (arrays, (NOISE * 255).astype("i8"), {"validation": 0.2}),
        (folders, (NOISE * 4000).astype("u2"), {"validation": 0.2}),
        (folders, NOISE.astype("f4"), {"validation": 0.2}),
        (listing, SIGNED.astype("f4"), {"validation": 0.2}),
    ],
)
def test_a_validation_share_changes_nothing(tmp_path, write, images, settings):
    plain = write(tmp_path / "plain", images)
    held = hold_out(capsx.dataset(plain), settings.get("validation", 0.1), seed=0)[1].indices
    changed = with_outlier(images, held[0])
    models = [capsx.build(TINY, (1, 20, 20), 2, seed=0) for _ in range(2)]
    for model, path in zip(models, [plain, write(tmp_path / "changed", changed)], strict=True):
        capsx.train(model, path, epochs=1, standardise=True, **settings)
    assert_same(*models)

    black, white = model.preprocessing.pixel_range or (0, 255 if images.dtype == "i8" else 1)
    validation = Splits.of(capsx.dataset(path), settings.get("validation", 0.1)).validation
    found = for_model(validation, model).batch(range(len(held)))[0][:, 0]
    assert np.allclose(found, ((changed[held] - black) / (white - black)).clip(0, 1), atol=1e-6)


def test_a_further_training_knows_the_images_that_it_read_in_another_range(tmp_path):
    held = hold_out(capsx.dataset(arrays(tmp_path / "plain", SIGNED)), 0.1, seed=0)[1].indices
    path = arrays(tmp_path / "changed", with_outlier(SIGNED, held[0]))
    model = capsx.build(TINY, (1, 20, 20), 2, seed=0)
    capsx.train(model, path, epochs=1, validation=0.1)
    with pytest.warns(capsx.CapsxWarning, match="8 of the 10 validation images"):
        capsx.train(model, path, epochs=1, validation=0.5)


def test_copies_in_the_test_split_are_recorded_in_the_models_range(tmp_path):
    rest, held = hold_out(capsx.dataset(arrays(tmp_path / "plain", SIGNED)), 0.2, seed=0)
    test = SIGNED[rest.indices[:2]]
    images, path = with_outlier(SIGNED, held.indices[0]), tmp_path / "both.npz"
    np.savez(path, x_train=images, y_train=LABELS, x_test=test, y_test=rest.labels[:2])
    training = Splits.of(capsx.dataset(path), 0.2).training
    assert torch.equal(
        signatures_of_copies(training, None), signatures_of(training.batch([0, 1])[0])
    )


def test_a_given_range_is_kept(tmp_path):
    data = capsx.dataset(arrays(tmp_path / "a", SIGNED), pixel_range="-2000..2000")
    assert Splits.of(data, 0.2).training.preprocessing.pixel_range == (-2000, 2000)


def benchmarked(cli, path, out):
    asked = ("--architecture", TINY, "--explainer", "saliency", "--metric", "sparseness")
    result = cli("benchmark", *asked, "--dataset", path, "--epochs", 1, "--out", out)
    assert result.status == 0, result
    (file,) = (out / "models").glob("*.safetensors")
    return capsx.load(file)


def test_a_benchmarks_held_out_fifth_changes_nothing(cli, tmp_path):
    plain = arrays(tmp_path / "plain", SIGNED)
    rest, held = hold_out(capsx.dataset(plain), 0.2, seed=0)
    changed = arrays(tmp_path / "changed", with_outlier(SIGNED, held.indices[0]))
    models = [benchmarked(cli, path, path.parent / "run") for path in (plain, changed)]
    assert_same(*models)
    learnt = SIGNED[rest.indices]
    assert models[1].preprocessing.pixel_range == (learnt.min(), learnt.max())


def of_two_sizes(root):
    """Most of the images have 24 pixels a side, but most of those that are learnt have 20."""
    images = list((NOISE * 255).astype("u1"))
    rest, held = hold_out(capsx.dataset(folders(root / "plain", images)), 0.2, seed=0)
    for index in [*held.indices, *rest.indices[:7]]:
        images[index] = np.pad(images[index], 2, mode="wrap")
    path = folders(root / "mixed", images)
    assert capsx.dataset(path).preprocessing.size == (24, 24)
    return path


def test_a_benchmark_takes_its_size_from_the_training_images(cli, tmp_path):
    assert benchmarked(cli, of_two_sizes(tmp_path), tmp_path / "run").input_shape == (1, 20, 20)


def train(cli, path, out, *flags):
    result = cli(
        "train", "--architecture", TINY, "--dataset", path, "--epochs", 1, "--out", out, *flags
    )
    assert result.status == 0, result
    return out


def test_the_command_takes_its_size_from_the_training_images(cli, tmp_path):
    out = train(cli, of_two_sizes(tmp_path), tmp_path / "m.safetensors", "--validation", 0.2)
    assert capsx.load(out).input_shape == (1, 20, 20)


@pytest.mark.parametrize(("write", "images"), [(arrays, SIGNED), (folders, NOISE.astype("f4"))])
def test_each_fold_has_its_own_range_and_is_studied_in_it(cli, tmp_path, write, images):
    changed, holders = with_outlier(images, 0), []
    for name, stored in [("plain", images), ("changed", changed)]:
        path = write(tmp_path / name, stored)
        out = train(cli, path, tmp_path / f"{name}.safetensors", "--folds", 2)
        folds, data = open_study(out, path)
        holders.append(folds.model_of(0))
    assert_same(*holders)
    assert len({model.preprocessing.pixel_range for model in folds.models}) == 2
    for index, found in enumerate(data.batch(range(20))[0]):
        black, white = folds.model_of(index).preprocessing.pixel_range or (0, 1)
        assert np.allclose(found, ((changed[index] - black) / (white - black)).clip(0, 1))
    assert len(capsx.rank(out, path).lengths) == 20


def test_made_up_splits_are_in_the_range_of_their_training_part(tmp_path):
    held = open_dataset(arrays(tmp_path / "plain", SIGNED), None, "test", divide=True).indices
    path = arrays(tmp_path / "changed", with_outlier(SIGNED, held[0]))
    test, training = (open_dataset(path, None, part, divide=True) for part in ("test", "train"))
    learnt = SIGNED[training.indices]
    assert training.preprocessing.pixel_range == (learnt.min(), learnt.max())
    assert test.preprocessing == training.preprocessing
