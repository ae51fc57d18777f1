import random
import sys
import warnings
from types import SimpleNamespace

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
import torch
from PIL import Image, ImageOps

import capsx
from capsx import CapsxError, CapsxWarning
from capsx.api.inputs import as_inputs
from capsx.core.preprocessing import Preprocessing
from capsx.data import decoded_files
from capsx.data.images import (
    image_size,
    images_under,
    read_all_prepared,
    read_image,
    read_prepared,
    stored_range,
)

pytestmark = pytest.mark.filterwarnings("error::capsx.CapsxWarning")

DEEP = np.random.default_rng(0).integers(0, 65536, (16, 24, 3), dtype=np.uint16)
RGB = (DEEP >> 8).astype(np.uint8)
GREY = RGB[..., 0]
TWELVE = DEEP[..., 0] >> 4


def check(file, expected, tolerance=1e-6, **options):
    found = read_image(file, **options).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(found, np.atleast_3d(expected), atol=tolerance, rtol=0)
    assert image_size(file) == expected.shape[:2]


def write_dicom(file, pixels, kind="MONOCHROME2", bits=12, **tags):
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    scan.set_pixel_data(pixels, kind, bits)
    scan.SOPInstanceUID = "1.2.3"
    scan.update(tags)
    scan.save_as(file, enforce_file_format=True)
    return file


def write_phoenix(file, magnitudes, native=0):
    header = (
        f"[PhoenixHeaderVer01.04]\nPhoenixHeaderLength= 200\nnative_header_length= {native}\n"
        "NumberOfColumns= 24\nNumberOfRows= 16\n[EndofPhoenixHeader]\n"
    )
    file.write_bytes(header.encode().ljust(200 + native) + magnitudes.tobytes() * 2)
    return file


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientations(tmp_path, suffix, orientation):
    image = Image.fromarray(GREY)
    image.getexif()[274] = orientation
    image.save(tmp_path / f"a.{suffix}", exif=image.getexif())
    check(tmp_path / f"a.{suffix}", np.array(ImageOps.exif_transpose(image)) / 255)


@pytest.mark.parametrize(
    ("stored", "options", "expected"),
    [
        (DEEP, {"photometric": "rgb", "byteorder": ">"}, DEEP / 65535),
        (DEEP.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": 2}, DEEP / 65535),
        (np.float32(RGB / 255), {"photometric": "rgb", "tile": (16, 16)}, RGB / 255),
        (DEEP[..., 0].astype(np.int32), {}, DEEP[..., 0] / 65535),
        (DEEP[..., 0], {"photometric": "miniswhite"}, 1 - DEEP[..., 0] / 65535),
        (GREY > 99, {"photometric": "miniswhite"}, GREY <= 99),
        (np.dstack([RGB // 2, RGB.max(2)]), {"extrasamples": [1]}, RGB // 2 / 255),
    ],
)
def test_tiff_sample_kinds(tmp_path, stored, options, expected):
    tifffile.imwrite(tmp_path / "a.tif", stored, **options)
    check(tmp_path / "a.tif", expected)


def test_a_tiff_of_twelve_bits(tmp_path):
    # Packed here, since older versions of imagecodecs only unpack.
    bits = (TWELVE[..., None] >> np.arange(11, -1, -1)) & 1
    tifffile.imwrite(tmp_path / "a.tif", np.packbits(bits.reshape(len(bits), -1), 1), metadata=None)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        file.pages[0].tags["ImageWidth"].overwrite(TWELVE.shape[1])
        file.pages[0].tags["BitsPerSample"].overwrite(12)
    check(tmp_path / "a.tif", TWELVE / 4095)


@pytest.mark.parametrize("orientation", [1, 6])
def test_a_fax_whose_zero_is_white(tmp_path, orientation):
    tags = {262: 0, 274: orientation}
    Image.fromarray(GREY > 99).save(tmp_path / "a.tif", compression="group4", tiffinfo=tags)
    check(tmp_path / "a.tif", np.rot90(GREY > 99, -1 if orientation == 6 else 0).copy())


@pytest.mark.parametrize(
    "kind",
    [
        "1:group4",
        "1:group3",
        "1:tiff_ccitt",
        "P:raw",
        "RGB:tiff_lzw",
        "RGB:jpeg",
        "L:jpeg",
        "CMYK:packbits",
        "CMYK:jpeg",
        "YCbCr:raw",
        "YCbCr:jpeg",
        "YCbCr:tiff_lzw",
    ],
)
def test_tiff_colours_and_compressions_agree_with_pillow(tmp_path, kind):
    mode, compression = kind.split(":")
    image = Image.fromarray(RGB).convert(mode)
    image.save(tmp_path / "a.tif", compression=compression)
    with Image.open(tmp_path / "a.tif") as saved:
        source = saved if compression == "jpeg" else image
        expected = np.array(source.convert("L" if mode in "1L" else "RGB"))
    check(tmp_path / "a.tif", expected / 255, 2.1 / 255)


def test_signed_values_need_a_range(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY.astype(np.int16) - 100)
    assert stored_range(tmp_path / "a.tif").own is None
    with pytest.raises(CapsxError, match="pixel_range="):
        read_image(tmp_path / "a.tif")
    check(tmp_path / "a.tif", (GREY / 200).clip(0, 1), pixel_range=(-100, 100))


def test_pages_and_frames_are_named_but_thumbnails_are_not(tmp_path):
    image = Image.fromarray(GREY)
    image.save(tmp_path / "a.tif", save_all=True, append_images=[image.reduce(4)])
    check(tmp_path / "a.tif", GREY / 255)
    for name, other in [("b.tif", image.resize((30, 9))), ("b.gif", image.rotate(180))]:
        image.save(tmp_path / name, save_all=True, append_images=[other])
        with pytest.warns(CapsxWarning, match="has 2 (pages|frames)"):
            assert np.allclose(read_image(tmp_path / name)[0], GREY / 255)


def test_volumes_are_refused(tmp_path):
    stack = np.stack([TWELVE] * 5)
    tifffile.imwrite(tmp_path / "a.tif", stack)
    np.save(tmp_path / "a.npy", stack)
    write_dicom(tmp_path / "a.dcm", stack)
    (tmp_path / "a.nii.gz").write_bytes(b"\x1f\x8b")
    assert len(images_under(tmp_path)) == 4
    for file in images_under(tmp_path):
        with pytest.raises(CapsxError, match="is a volume"):
            read_image(file)


def test_deep_png_and_npy(tmp_path):
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(DEEP))
    np.save(tmp_path / "last.npy", DEEP)
    np.save(tmp_path / "first.npy", DEEP.transpose(2, 0, 1) / 65535)
    for file in tmp_path.iterdir():
        check(file, DEEP / 65535)
    np.save(tmp_path / "a.npy", np.full((2, 2), None))
    with pytest.raises(CapsxError, match="pickled"):
        read_image(tmp_path / "a.npy")


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_dicom_windows_agree_with_pydicom(tmp_path, function):
    window = {"WindowCenter": [40, 0], "WindowWidth": [900, 9], "VOILUTFunction": function}
    file = write_dicom(tmp_path / "a", TWELVE, RescaleSlope=2, RescaleIntercept=-1000, **window)
    units = TWELVE * 2.0 - 1000
    shown = pydicom.pixels.apply_voi_lut(units, pydicom.dcmread(file))
    check(file, (shown + 1000) / 8190)
    check(file, (units / 500).clip(0, 1), pixel_range=(0, 500))


def test_dicom_names_its_patients(tmp_path):
    def opened(*patients, **options):
        for index, patient in enumerate(patients):
            write_dicom(tmp_path / f"a/{index}.dcm", TWELVE, PatientID=patient)
        return capsx.dataset(tmp_path, **options)

    (tmp_path / "a").mkdir()
    assert opened("p1", "p2", "p1").groups == ["p1", "p2", "p1"]
    assert opened("anon", "anon", "anon").groups is None
    with pytest.raises(CapsxError, match="2.dcm has no PatientID"):
        opened("p1", "p2", "")
    assert opened(group_column=False).groups is None


def test_dicom_without_a_window(tmp_path, monkeypatch):
    check(write_dicom(tmp_path / "a", TWELVE, "MONOCHROME1"), 1 - TWELVE / 4095)
    check(write_dicom(tmp_path / "a", RGB, "RGB", 8), RGB / 255)
    monkeypatch.setitem(sys.modules, "pydicom", None)
    decoded_files.originals.clear()  # or the file would not be decoded again
    with pytest.raises(CapsxError, match=r'pip install "capsx\[dicom\]"'):
        read_image(tmp_path / "a")


@pytest.mark.parametrize("native", [0, 512])
def test_phoenix_scene(tmp_path, native):
    check(
        write_phoenix(tmp_path / "a.000", DEEP[..., 0].astype(">u2"), native), DEEP[..., 0] / 65535
    )


def test_a_bright_scatterer_does_not_widen_a_chips_range(tmp_path):
    chip = write_phoenix(tmp_path / "a.015", (GREY / 100).astype(">f4"))
    check(chip, (GREY / 100).clip(0, 1))
    assert stored_range(chip).high == 1


def test_which_files_are_images(tmp_path):
    for name, kind in [("a", "PNG"), ("a.jp2", None), ("a.tga", None), ("a.png.bak", "PNG")]:
        Image.fromarray(RGB).save(tmp_path / name, kind)
        check(tmp_path / name, RGB / 255)
    write_dicom(tmp_path / "1.2.840", TWELVE)
    np.save(tmp_path / "labels.npy", np.arange(3))
    (tmp_path / "README").write_text("BMW photographs")
    (tmp_path / "b.heic").write_bytes(b"\0\0\0\x18ftypheic")
    found = [file.name for file in images_under(tmp_path)]
    assert found == ["1.2.840", "a", "a.jp2", "a.tga", "b.heic"]
    with pytest.raises(CapsxError, match="does not read HEIC"):
        read_image(tmp_path / "b.heic")


@pytest.mark.parametrize("pixels", [TWELVE, GREY // 128])
def test_a_nearly_black_file_is_refused_until_a_range_is_given(tmp_path, pixels):
    file, white = tmp_path / "a.png", int(pixels.max())
    Image.fromarray(pixels).save(file)
    with pytest.raises(CapsxError, match="nearly black.*pixel_range="):
        read_all_prepared([file] * 3, Preprocessing(1, (8, 8)))
    with pytest.warns(CapsxWarning, match="nearly black.*pixel_range="):
        read_image(file)
    found = read_prepared(file, Preprocessing(1, (16, 24), pixel_range=(0, white)))
    assert np.allclose(found[0], pixels / white)


def test_an_eight_bit_file_for_a_twelve_bit_model(tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    with pytest.raises(CapsxError, match="only 0 to 255.*pixel_range="):
        read_prepared(tmp_path / "a.png", Preprocessing(1, (8, 8), pixel_range=(0, 4095)))


@pytest.mark.parametrize("steps", [Preprocessing(1, (28, 20)), Preprocessing(3, (9, 9), crop=601)])
def test_a_large_image_is_shrunk_to_the_same_values(tmp_path, steps):
    Image.fromarray(np.dstack([RGB, GREY])).resize((900, 700)).save(tmp_path / "a.tif")
    expected = steps(read_image(tmp_path / "a.tif"))
    torch.testing.assert_close(read_prepared(tmp_path / "a.tif", steps), expected)


def test_sizes_are_checked_before_allocation(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", GREY)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+b") as file:
        file.pages[0].tags["ImageWidth"].overwrite(10**7)
    write_dicom(tmp_path / "a.dcm", TWELVE, Rows=60000, Columns=60000)
    (tmp_path / "a.pgm").write_bytes(b"P5 9000 9000 255 ")
    for file in tmp_path.iterdir():
        with pytest.raises(CapsxError, match="more than 80,000,000 pixels"):
            read_image(file)


WRITERS = {
    "a.015": lambda file: write_phoenix(file, (GREY / 255).astype(">f4")),
    "a.tif": lambda file: tifffile.imwrite(file, RGB, compression="lzw"),
    "a.npy": lambda file: np.save(file, GREY / 255),
    "a.dcm": lambda file: write_dicom(file, TWELVE, WindowCenter=900, WindowWidth=500),
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", WRITERS)
def test_a_damaged_file_gives_an_image_or_an_error(tmp_path, name):
    file, chance, refused = tmp_path / name, random.Random(0), 0
    WRITERS[name](file)
    sound = file.read_bytes()
    for _ in range(120):
        damaged = bytearray(sound[: chance.choice([None, None, chance.randrange(1, len(sound))])])
        for _ in range(chance.randint(1, 4)):
            damaged[chance.randrange(min(len(damaged), 500))] = chance.randrange(256)
        file.write_bytes(damaged)
        try:
            pixels = read_image(file)
        except CapsxError as error:
            assert name in str(error)
            refused += 1
        else:
            assert len(pixels) in (1, 3) and 0 <= pixels.min() <= pixels.max() <= 1
    assert 0 < refused < 120


def test_a_data_set_and_its_model_read_files_alike(tmp_path):
    units = TWELVE.astype(np.int16) - 1000
    for name in "ab":
        (tmp_path / name).mkdir()
        file = write_dicom(tmp_path / name / "scan", units, bits=16)
    with warnings.catch_warnings(action="ignore"):
        data = capsx.dataset(tmp_path)
    assert np.allclose(data[0][0][0], (units - units.min()) / np.ptp(units), atol=1e-6)
    model = SimpleNamespace(preprocessing=data.preprocessing, num_axes=2)
    assert torch.equal(as_inputs(file, model).read_all()[0], data[1][0])


def test_explain_takes_a_pixel_range(cli, checkpoint, tmp_path):
    Image.fromarray(GREY).save(tmp_path / "a.png")
    Image.fromarray(GREY.astype(np.uint16) * 16).save(tmp_path / "b.png")
    for name, flags in [("a", []), ("b", ["--pixel-range", "0..4080"])]:
        file = tmp_path / f"{name}.png"
        cli("explain", checkpoint, file, "--method", "ink", "--out", tmp_path / name, *flags)
    first, second = (np.load(tmp_path / name / "maps.npz")["ink"] for name in "ab")
    assert np.array_equal(first, second)
