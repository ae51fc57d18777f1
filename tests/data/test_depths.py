"""Depth, colour and range come from all the files, and a model reads later ones on its own scale."""

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import torch
from PIL import Image

import capsx
from capsx import CapsxError, CapsxWarning
from capsx.api.inputs import as_inputs
from capsx.data import images as image_files
from capsx.data.images import image_size, read_image, read_labels

pytestmark = pytest.mark.filterwarnings("error::capsx.CapsxWarning")
TINY = "dr:types=2,channels=8,decoder=false"
BYTES = np.random.default_rng(0).integers(0, 256, (4, 20, 20)).astype("u1")
TWELVE = BYTES.astype("u2") * 16
COPIES = {
    "8 bits": BYTES,
    "8 bits in 16": BYTES.astype("u2"),
    "12 bits": TWELVE,
    "14 bits": TWELVE * 4,
    "16 bits": TWELVE * 16,
    "unit floats": (BYTES / 255).astype("f4"),
    "floats": BYTES.astype("f4"),
}


def place(root, index, count, suffix):
    folder = root / "ab"[2 * index // count]
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{index:03}.{suffix}"


def folders(root, images):
    for index, image in enumerate(images):
        Image.fromarray(image).save(place(root, index, len(images), "tif"))
    return root


def scans(root, headers, stored=TWELVE[0]):
    for index, tags in enumerate(headers):
        scan = pydicom.Dataset()
        scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        scan.set_pixel_data(stored, "MONOCHROME2", 12)
        scan.update(tags)
        scan.save_as(place(root, index, len(headers), "dcm"), enforce_file_format=True)
    return root


def trained_on(data):
    model = capsx.build(TINY, (1, 20, 20), 2, seed=0)
    capsx.train(model, data, epochs=1)
    return model


def read(given, model, **options):
    return as_inputs(given, model, **options).read_all()[:, 0].numpy()


def pixels(data):
    return data.batch(range(len(data)))[0][:, 0].numpy()


def with_one(odd, usual):
    """The odd image is where no even sample finds it."""
    return [usual, odd, *[usual] * 138]


def test_one_colour_file_keeps_its_colour(tmp_path):
    colour = BYTES[:3].transpose(1, 2, 0)
    data = capsx.dataset(folders(tmp_path, with_one(colour, np.dstack([BYTES[0]] * 3))))
    assert np.allclose(data[1][0], BYTES[:3] / 255)


def test_headers_settle_a_set_of_grey_bytes(tmp_path, monkeypatch):
    decoded, decode = [], image_files._stored
    monkeypatch.setattr(image_files, "_stored", lambda file: decoded.append(file) or decode(file))
    assert capsx.dataset(folders(tmp_path, BYTES)).preprocessing.channels == 1
    assert len(decoded) == 1


@pytest.mark.parametrize(
    ("odd", "usual"),
    [
        ("12 bits", "8 bits"),
        ("8 bits", "12 bits"),
        ("floats", "8 bits"),
        ("16 bits", "12 bits"),
        ("12 bits", "16 bits"),
        ("unit floats", "floats"),
        ("floats", "unit floats"),
    ],
)
def test_one_file_of_an_unknown_depth_is_refused_on_opening(tmp_path, odd, usual):
    folders(tmp_path, with_one(COPIES[odd][0], COPIES[usual][0]))
    with pytest.raises(CapsxError, match="mixes.*pixel_range="):
        capsx.dataset(tmp_path)


def test_depths_that_the_files_declare_may_be_mixed(tmp_path):
    images = [COPIES[name][0] for name in ("8 bits", "16 bits", "unit floats", "8 bits")]
    assert np.allclose(pixels(capsx.dataset(folders(tmp_path, images))), BYTES[0] / 255, atol=0.005)


def test_an_archive_of_two_depths_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", x=[*TWELVE, *TWELVE * 16], y=[0, 1] * 4)
    with pytest.raises(CapsxError, match="mixes depths.*pixel_range="):
        capsx.dataset(tmp_path / "a.npz")


def test_a_hot_pixel_darkens_no_other_image(tmp_path):
    stored = np.stack([TWELVE[0]] * 12)
    stored[1, 0, 0] = 65535
    np.savez(tmp_path / "a.npz", x=stored, y=[0, 1] * 6)
    of_bytes = trained_on(folders(tmp_path / "bytes", BYTES))
    for path in (folders(tmp_path / "files", stored), tmp_path / "a.npz"):
        with pytest.warns(CapsxWarning, match="outside 0..4095 are clipped"):
            data = capsx.dataset(path)
        assert np.allclose(pixels(data), (stored / 4095).clip(0, 1))
        with pytest.raises(CapsxError, match="nearly black.*pixel_range="):
            read(data, of_bytes)


@pytest.mark.filterwarnings("ignore:.*are clipped")
@pytest.mark.parametrize("trained", ["8 bits", "12 bits", "floats"])
def test_a_copy_in_another_depth_is_read_alike_or_refused(tmp_path, trained):
    model = trained_on(folders(tmp_path / "training", COPIES[trained]))
    for name, stored in COPIES.items():
        root, labels = folders(tmp_path / name, stored), [0, 0, 1, 1]
        files = sorted(root.rglob("*.tif"))
        np.savez(tmp_path / "a.npz", x=stored, y=labels)
        forms = [root, files, files[0], capsx.dataset(root), tmp_path / "a.npz"]
        forms += [list(map(Image.fromarray, stored)), stored[:, None], (stored, labels)]
        for form in forms:
            try:
                found = read(form, model)
            except CapsxError as error:
                assert "pixel_range=" in str(error)
                is_float_array = name == "floats" and isinstance(form, np.ndarray | tuple)
                assert name != trained or is_float_array
            else:
                assert np.allclose(found, BYTES[: len(found)] / 255, atol=0.005), (name, form)


def test_arrays_take_a_pixel_range():
    model = capsx.build(TINY, (1, 20, 20), 2, seed=0)
    for stored in (TWELVE, TWELVE.astype("f4")):
        for form in (stored[:, None], torch.from_numpy(stored[:, None]), (stored, [0, 0, 1, 1])):
            assert np.allclose(read(form, model, pixel_range="0..4080"), BYTES / 255)


CT = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
WINDOWED = CT | {"WindowCenter": 500.5, "WindowWidth": 1001}
IN_WINDOW, IN_BITS = ((TWELVE[0] - 1024.0) / 1000).clip(0, 1), TWELVE[0] / 4095


@pytest.mark.parametrize(
    ("usual", "odd", "expected"), [(WINDOWED, CT, IN_WINDOW), (CT, WINDOWED, IN_BITS)]
)
def test_a_dicom_file_is_windowed_as_most_training_files_are(tmp_path, usual, odd, expected):
    data = capsx.dataset(scans(tmp_path / "mixed", [usual, odd, usual, usual]))
    assert np.allclose(pixels(data), expected, atol=1e-6)
    assert np.allclose(data.original(1), expected, atol=1e-6)
    capsx.save(trained_on(scans(tmp_path / "training", [usual] * 4)), tmp_path / "m")
    model = capsx.load(tmp_path / "m")
    later = scans(tmp_path / "later", [odd, odd])
    for form in (later, capsx.dataset(later)):
        assert np.allclose(read(form, model), expected, atol=1e-6)
        assert np.allclose(as_inputs(form, model).source(0).read(), expected, atol=1e-6)


def test_a_window_does_not_hide_that_a_file_is_an_8_bit_export(tmp_path):
    model = trained_on(folders(tmp_path / "training", TWELVE))
    export = scans(tmp_path / "later", [{"WindowCenter": 128, "WindowWidth": 256}], TWELVE[0] // 16)
    with pytest.raises(CapsxError, match="only 0 to 255.*pixel_range="):
        read(export, model)


def test_a_sliver_with_no_window_leaves_the_others_in_theirs(tmp_path):
    scans(tmp_path, [WINDOWED, CT, WINDOWED, WINDOWED])
    file = tmp_path / "a/001.dcm"
    scan = pydicom.dcmread(file)
    scan.set_pixel_data(TWELVE[0].astype("i2"), "MONOCHROME2", 16)
    scan.save_as(file)
    assert np.allclose(pixels(capsx.dataset(tmp_path)), IN_WINDOW, atol=1e-6)


@pytest.mark.parametrize("has_windows", [False, True])
def test_slices_with_a_slope_each_share_one_scale(tmp_path, has_windows):
    slopes = np.array([0.01, 0.2, 0.5, 1])
    headers = [{"Modality": "PT", "RescaleSlope": s, "RescaleIntercept": 0} for s in slopes]
    for tags, slope in zip(headers, slopes, strict=True) if has_windows else ():
        tags |= {"WindowCenter": round(2000 * slope), "WindowWidth": round(4000 * slope)}
    root, expected = scans(tmp_path / "pet", headers), slopes[:, None, None] * IN_BITS
    assert np.allclose(pixels(capsx.dataset(root)), expected, atol=1e-6)
    assert np.allclose(read(root, trained_on(root)), expected, atol=1e-6)
    other = trained_on(folders(tmp_path / "bytes", BYTES))
    for form in (root, capsx.dataset(root)):
        with pytest.raises(CapsxError, match="pixel_range="):
            read(form, other)


@pytest.mark.parametrize("suffix", ["png", "tif", "gif"])
def test_labels_are_not_looked_up_in_a_palette(tmp_path, suffix):
    image = Image.fromarray(BYTES[0] % 3)
    image.putpalette([255, 255, 255, 0, 0, 0, 9, 9, 9])
    image.save(tmp_path / f"a.{suffix}")
    assert np.array_equal(read_labels(tmp_path / f"a.{suffix}"), BYTES[0] % 3)


def test_deep_colour_png_of_which_pillow_keeps_8_bits(tmp_path):
    deep = TWELVE[:3].transpose(1, 2, 0).copy()
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    with Image.open(tmp_path / "a.png") as image:
        assert np.array(image).max() == 15
    assert np.allclose(read_image(tmp_path / "a.png", (0, 4080)), BYTES[:3] / 255)


def test_a_dicom_file_with_no_preamble_and_no_suffix(tmp_path):
    file = scans(tmp_path, [CT]) / "a/000.dcm"
    file.with_name("IM1").write_bytes(file.read_bytes()[132:])
    file.unlink()
    assert np.allclose(capsx.dataset(tmp_path)[0][0], IN_BITS, atol=1e-6)


def test_a_tiff_palette_of_8_bit_entries_which_pillow_makes_black(tmp_path):
    grey_ramp = np.stack([np.arange(256, dtype="u2")] * 3)
    tifffile.imwrite(tmp_path / "a.tif", BYTES[0], colormap=grey_ramp)
    with Image.open(tmp_path / "a.tif") as image:
        assert not np.array(image.convert("RGB")).any()
    assert np.allclose(read_image(tmp_path / "a.tif"), BYTES[0] / 255)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "gif", "bmp", "tga", "jp2", "pcx", "npy"])
def test_the_limit_is_checked_from_the_header(tmp_path, monkeypatch, suffix):
    file = tmp_path / f"a.{suffix}"
    np.save(file, BYTES[0]) if suffix == "npy" else Image.fromarray(BYTES[0]).save(file)
    monkeypatch.setattr("capsx.data.formats.stored.MAX_PIXELS", 399)
    for reader in (image_size, read_image, read_labels):
        with pytest.raises(CapsxError, match="more than 399 pixels"):
            reader(file)
