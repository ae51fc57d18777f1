import numpy as np
import pytest
from PIL import Image

import capsx
from capsx.api.inputs import as_inputs
from capsx.data.matching import for_model

RAMP = np.linspace(0, 1, 2 * 28 * 28).reshape(2, 28, 28)
TINY = "dr:types=2,channels=8,decoder=false"


def npz(path, images):
    np.savez(path, images=images, labels=[0, 1])
    return path


def folder(root, images):
    for name, image in zip("01", images, strict=True):
        (root / name).mkdir(parents=True)
        Image.fromarray(image).save(root / name / "scan.png")
    return root


def trained_on(path):
    model = capsx.build(TINY, (1, 28, 28), 2, seed=0)
    capsx.train(model, capsx.dataset(path), epochs=1)
    return model


def pixels(data):
    return data.batch([0, 1])[0][:, 0].numpy()


@pytest.mark.parametrize(
    ("kind", "low", "high", "expected"),
    [
        ("u1", 0, 200, None),
        ("f4", 0, 1, None),
        ("u1", 0, 1, (0, 1)),
        ("u2", 0, 200, (0, 255)),
        ("f8", 0, 250, (0, 255)),
        (">u2", 9, 4000, (0, 4095)),
        ("i2", -1024, 3000, (-1024, 3000)),
    ],
)
def test_the_range_fits_the_values(tmp_path, kind, low, high, expected):
    stored = (low + RAMP * (high - low)).astype(kind)
    data = capsx.dataset(npz(tmp_path / "a.npz", stored))
    assert data.preprocessing.pixel_range == expected
    black, white = expected or (0, 255 if kind == "u1" else 1)
    assert np.allclose(pixels(data), (stored.astype(float) - black) / (white - black))


@pytest.mark.filterwarnings("ignore:.*are clipped")
@pytest.mark.parametrize(
    ("write", "kind", "white"), [(folder, "u2", 4095), (npz, "u2", 4095), (npz, "f4", 1)]
)
def test_no_test_pixel_changes_the_range(tmp_path, write, kind, white):
    stored = (RAMP * 0.9 * white).astype(kind)
    with_metal = stored.copy()
    with_metal[0, 0, 0] = 30_000
    write(tmp_path / "train", stored), write(tmp_path / "test", with_metal)
    assert np.allclose(pixels(capsx.dataset(tmp_path)), stored / white)
    test = capsx.dataset(tmp_path, split="test")
    assert np.allclose(pixels(test), (with_metal / white).clip(0, 1))


@pytest.mark.parametrize("write", [folder, npz])
def test_a_test_split_on_another_scale_is_refused(tmp_path, write):
    dim = (RAMP * 200).astype("u2")
    write(tmp_path / "train", dim), write(tmp_path / "test", dim * 20)
    assert np.allclose(pixels(capsx.dataset(tmp_path)), dim / 255)
    with pytest.raises(capsx.CapsxError, match="outside 0..255 are clipped.*pixel_range="):
        capsx.dataset(tmp_path, split="test")


def test_a_model_keeps_its_range_unless_another_is_given(tmp_path):
    capsx.save(trained_on(npz(tmp_path / "a.npz", (RAMP * 4000).astype("u2"))), tmp_path / "m")
    model, stored = capsx.load(tmp_path / "m"), (RAMP * 6000).astype("u2")
    later = folder(tmp_path / "later", stored)
    with pytest.warns(capsx.CapsxWarning, match="outside 0..4095 are clipped"):
        data = for_model(capsx.dataset(later, image_size=28), model)
    assert np.allclose(pixels(data), (stored / 4095).clip(0, 1))
    given = for_model(capsx.dataset(later, pixel_range="0..6000"), model)
    assert np.allclose(pixels(given), stored / 6000)


@pytest.mark.parametrize(
    ("stored", "message"),
    [((RAMP * 4000).astype("u2"), "nearly black"), (RAMP - 0.5, "no pixel range of its own")],
)
def test_a_model_without_a_range_refuses_values_of_an_unknown_scale(tmp_path, stored, message):
    model = trained_on(npz(tmp_path / "a.npz", (RAMP * 255).astype("u1")))
    with pytest.raises(capsx.CapsxError, match=f"{message}.*pixel_range="):
        for_model(capsx.dataset(npz(tmp_path / "later.npz", stored)), model)
    deep = (RAMP * 40_000).astype("u2")
    data = for_model(capsx.dataset(folder(tmp_path / "deep", deep)), model)
    assert np.allclose(pixels(data), deep / 65535)


def test_the_flag(cli, refused, tmp_path):
    path, out = npz(tmp_path / "a.npz", RAMP * 900), tmp_path / "m"
    train = ("train", "--architecture", TINY, "--dataset", path, "--epochs", 1, "--out", out)
    assert "--pixel-range 0..4095" in refused(*train, "--pixel-range", "9..1")
    assert cli(*train, "--pixel-range", "-100..400").status == 0
    assert capsx.load(out).preprocessing.pixel_range == (-100, 400)


@pytest.mark.parametrize("count", [2, 40])
def test_a_dark_deep_file_among_8_bit_ones_is_refused(tmp_path, count):
    folder(tmp_path, (RAMP * 255).astype("u1"))
    for index in range(count):
        stored = (RAMP[1] * 4000).astype("u2") if index == 1 else (RAMP[1] * 255).astype("u1")
        Image.fromarray(stored).save(tmp_path / "0" / f"{index}.png")
    if count == 2:  # so few that opening them reads all
        with pytest.raises(capsx.CapsxError, match="stay dark"):
            capsx.dataset(tmp_path)
        return
    with pytest.raises(capsx.CapsxError, match="nearly black.*pixel_range="):
        capsx.dataset(tmp_path)[1]
    given = capsx.dataset(tmp_path, pixel_range="0..65535")
    assert given[1][0].max() == pytest.approx(4000 / 65535)


@pytest.mark.parametrize("stored", [RAMP / 16, (30_000 + RAMP * 500).astype("u2")])
def test_a_set_that_shows_nothing_is_refused_until_a_range_is_given(tmp_path, stored):
    path = npz(tmp_path / "a.npz", stored)
    with pytest.raises(capsx.CapsxError, match="nearly bla.*pixel_range="):
        capsx.dataset(path)
    data = capsx.dataset(path, pixel_range=(stored.min(), stored.max()))
    assert np.allclose(pixels(data), RAMP, atol=0.003)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("write", [folder, npz])
def test_dark_8_bit_images_are_truly_dark(tmp_path, write):
    stored = (RAMP * 9).astype("u1")
    path = write(tmp_path / ("a.npz" if write is npz else "a"), stored)
    assert np.allclose(pixels(for_model(capsx.dataset(path), trained_on(path))), stored / 255)


def test_a_given_range_holds_for_a_file_that_it_makes_dark(tmp_path):
    stored, model = (RAMP * 255).astype("u1"), capsx.build(TINY, (1, 28, 28), 2, seed=0)
    inputs = as_inputs(folder(tmp_path, stored) / "1/scan.png", model, "0..4095")
    assert np.allclose(inputs.read_all()[0, 0], stored[1] / 4095)
