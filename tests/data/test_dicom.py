"""DICOM files against the standard's formulas, and against pydicom where it is right."""

import tracemalloc
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.pixels import apply_color_lut, apply_modality_lut, apply_voi_lut, get_decoder

from capsx import CapsxError
from capsx.data.formats import dicom
from capsx.data.formats.kinds import is_image
from capsx.data.images import read_image, stored_range

RAMP = np.linspace(0, 4095, 24 * 32).round().reshape(24, 32).astype(np.uint16)
BYTES = (RAMP // 16).astype(np.uint8)
SIGNED = RAMP.astype(np.int16) - 2048
RGB = np.dstack([BYTES, BYTES[::-1], BYTES // 2])
SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"


def tags(*raw, **named):
    made = pydicom.Dataset()
    made.update(named)
    for entry in raw:
        made.add_new(*entry)
    return made


@pytest.fixture
def write(tmp_path):
    def write(pixels, *raw, bits=12, syntax=uid.ExplicitVRLittleEndian, frame=None, **named):
        scan = tags(SOPClassUID=uid.SecondaryCaptureImageStorage, SOPInstanceUID="1.2.3")
        scan.file_meta = pydicom.dataset.FileMetaDataset(tags(TransferSyntaxUID=syntax))
        scan.Rows, scan.Columns, scan.SamplesPerPixel = np.atleast_3d(pixels).shape
        scan.PhotometricInterpretation = "MONOCHROME2" if pixels.ndim == 2 else "RGB"
        scan.BitsAllocated, scan.PlanarConfiguration = 8 * pixels.itemsize, 0
        if pixels.dtype.kind == "f":
            setattr(scan, "Double" * (pixels.itemsize == 8) + "FloatPixelData", pixels.tobytes())
        else:
            scan.BitsStored = min(bits, scan.BitsAllocated)
            scan.PixelRepresentation = int(pixels.dtype.kind == "i")
            scan.PixelData = pydicom.encaps.encapsulate([frame]) if frame else pixels.tobytes()
        scan.update(tags(*raw, **named))
        scan.save_as(tmp_path / "a.dcm", enforce_file_format=True)
        return tmp_path / "a.dcm"

    return write


def check(file, wanted, within=1e-5, **options):
    found = read_image(file, warn=False, **options).permute(1, 2, 0).numpy()
    np.testing.assert_allclose(found, np.atleast_3d(wanted).clip(0, 1), atol=within)


def window(centre, width, **more):
    return {"WindowCenter": centre, "WindowWidth": width, **more}


def table(entries, first, bits):
    descriptor = [len(entries) % 2**16, first, bits]
    return [tags(("LUTDescriptor", "US", descriptor), ("LUTData", "OW", entries.tobytes()))]


def palette(colours, first, bits):
    raw = []
    for name, entries in zip(("Red", "Green", "Blue"), colours.T, strict=True):
        raw += [(f"{name}PaletteColorLookupTableDescriptor", "US", [len(entries), first, bits])]
        raw += [(f"{name}PaletteColorLookupTableData", "OW", entries.tobytes())]
    return [*raw, ("PhotometricInterpretation", "CS", "PALETTE COLOR")]


def pydicom_gives(apply, file, wanted):
    scan = pydicom.dcmread(file)
    try:
        return np.array_equal(apply(scan.pixel_array, scan), wanted)
    except Exception:
        return False


def test_labels_are_the_stored_numbers(write):
    header = window(40, 400, RescaleSlope=2, RescaleIntercept=-1024)
    padding = ("PixelPaddingValue", "US", 0)
    file = write(BYTES, padding, PhotometricInterpretation="MONOCHROME1", **header)
    assert (dicom.read(file, as_labels=True).values[..., 0] == BYTES).all()
    file = write(BYTES, *palette(np.ones((256, 3), np.uint8), 0, 8))
    assert (dicom.read(file, as_labels=True).values[..., 0] == BYTES).all()


def test_slopes(write):
    check(write(RAMP, RescaleSlope=-2, RescaleIntercept=100), 1 - RAMP / 4095)
    check(write(RAMP, RescaleSlope="", RescaleIntercept=""), RAMP / 4095)
    check(file := write(RAMP, RescaleSlope=2), RAMP / 5000, pixel_range=(0, 10000))
    assert not pydicom_gives(apply_modality_lut, file, RAMP * 2)


def test_a_frames_own_group_comes_before_the_shared_one(write):
    def slope(value):
        return [tags(RescaleSlope=value, RescaleIntercept=-100)]

    shown = [tags(**window(1000, 2000, VOILUTFunction="LINEAR_EXACT"))]
    shared = [tags(PixelValueTransformationSequence=slope(9), FrameVOILUTSequence=shown)]
    own = [tags(PixelValueTransformationSequence=slope(0.5))]
    file = write(RAMP, SharedFunctionalGroupsSequence=shared, PerFrameFunctionalGroupsSequence=own)
    check(file, (RAMP / 2 - 100) / 2000)
    assert dicom.header(file).slope == 0.5


@pytest.mark.parametrize("bits", [12, 16])
def test_modality_table(write, bits):
    entries = np.abs(np.arange(4096) - 1000).astype(np.uint16)
    file = write(RAMP, ModalityLUTSequence=table(entries, 0, bits))
    check(file, entries[RAMP] / 3095)
    assert pydicom_gives(apply_modality_lut, file, entries[RAMP]) == (bits == 16)


@pytest.mark.parametrize(
    ("stored", "declared"),
    [
        (-32768, [("PixelPaddingValue", "SS", -32768)]),
        (-2000, [("PixelPaddingValue", "US", 63536)]),
        (32767, [("PixelPaddingValue", "SS", 32767)]),
        (-2500, [("PixelPaddingValue", "SS", -2000), ("PixelPaddingRangeLimit", "SS", -3000)]),
    ],
)
def test_padding_is_black_and_no_part_of_the_range(write, stored, declared):
    pixels = RAMP.astype(np.int16)
    pixels[:, 5:9] = stored
    file = write(pixels, *declared, bits=16, RescaleSlope=1, RescaleIntercept=-1024)
    assert (stored_range(file).low, stored_range(file).high) == (-1024, 3071)
    check(file, np.where(pixels == stored, 0, RAMP / 4095), pixel_range=(-1024, 3071))


def test_padding_stays_black_beside_a_bright_image(write):
    pixels = np.where(RAMP < 1000, 0, RAMP)
    check(write(pixels, ("PixelPaddingValue", "US", 0)), pixels / 4095)
    check(write(pixels, ("PixelPaddingValue", "US", 0), **window(2048, 4096)), pixels / 4095)
    check(write(pixels * 0, ("PixelPaddingValue", "US", 0)), pixels * 0)
    inverted = {"PhotometricInterpretation": "MONOCHROME1"}
    check(write(4095 - pixels, ("PixelPaddingValue", "US", 4095), **inverted), pixels / 4095)


def test_a_padding_value_among_the_real_ones_blackens_nothing(write):
    padding = ("PixelPaddingValue", "SS", int(SIGNED[12, 0]))
    check(write(SIGNED, padding), RAMP / 4095)


@pytest.mark.parametrize(
    ("slope", "intercept", "bits"), [(0.001, 0, 12), (0.05, 0, 16), (900, 0, 12), (1, -9000, 12)]
)
def test_a_window_meant_for_stored_values(write, slope, intercept, bits):
    header = window(2048, 4096, Modality="MR", RescaleSlope=slope, RescaleIntercept=intercept)
    check(write(RAMP, bits=bits, **header), RAMP / 4095)


def test_a_slice_that_rightly_misses_its_window_stays_dark(write):
    air = window(128, 256, Modality="CT", RescaleSlope=1, RescaleIntercept=-1024)
    check(write(RAMP // 16, **air), RAMP * 0)
    cold = window(2048, 4096, Modality="PT", RescaleSlope=0.001, RescaleIntercept=0)
    check(write(RAMP, **cold), RAMP / 4095 / 1000)
    edge = window(4096, 8192, Modality="MR", RescaleSlope=2, RescaleIntercept=0)
    check(write(RAMP // 64, **edge), RAMP // 64 * 2 / 8191)


def test_the_first_window_that_has_a_width_is_used(write):
    check(write(RAMP, **window([0, 1024, 9], [0, 2048, 9])), RAMP / 2047)
    check(write(RAMP, **window("", "")), RAMP / 4095)


def test_a_window_of_width_one_is_a_threshold(write):
    file = write(BYTES, **window(100, 1))
    check(file, apply_voi_lut(BYTES, pydicom.dcmread(file)) / 255)


def test_a_steep_sigmoid(write):
    file = write(RAMP, **window(3000, 4, VOILUTFunction="SIGMOID"))
    with pytest.warns(RuntimeWarning, match="overflow"):
        wanted = apply_voi_lut(RAMP, pydicom.dcmread(file))
    check(file, wanted / 4095)


@pytest.mark.parametrize(
    ("bits", "kind", "pydicom_is_right"),
    [(8, "u1", False), (8, "u2", False), (9, "u2", False), (12, "u2", True), (16, "u2", True)],
)
def test_voi_tables_of_any_entry_size(write, bits, kind, pydicom_is_right):
    entries = (np.linspace(0, 1, 3000) ** 2 * (2**bits - 1)).astype(kind)
    wanted = entries[RAMP.clip(500, 3499) - 500]
    check(file := write(RAMP, VOILUTSequence=table(entries, 500, bits)), wanted / (2**bits - 1))
    assert pydicom_gives(apply_voi_lut, file, wanted) == pydicom_is_right


def test_untidy_voi_tables(write):
    entries = np.arange(4096, dtype=np.uint16)
    for declared in (8, 16):
        check(write(RAMP, VOILUTSequence=table(entries, 0, declared)), RAMP / 4095)
    from_air = table(entries, 2**16 - 1024, 12)
    check(write(RAMP, RescaleIntercept=-1024, VOILUTSequence=from_air), RAMP / 4095)
    longest = table(np.arange(2**16, dtype=np.uint16)[::-1], 0, 16)
    check(write(RAMP, VOILUTSequence=longest), 1 - RAMP / 65535)
    for empty in ([], [tags()], [tags(("LUTDescriptor", "US", None), ("LUTData", "OW", None))]):
        check(file := write(RAMP, VOILUTSequence=empty), RAMP / 4095)
        assert not dicom.read(file).windowed


@pytest.mark.parametrize(("bits", "kind"), [(8, "u1"), (8, "u2"), (16, "u2")])
@pytest.mark.parametrize("count", [200, 4000])
def test_palettes(write, bits, kind, count):
    colours = np.random.default_rng(0).integers(0, 2**bits, (count, 3)).astype(kind)
    wanted = colours[RAMP.clip(10, 9 + count) - 10]
    check(file := write(RAMP, *palette(colours, 10, bits)), wanted / (2**bits - 1))
    assert pydicom_gives(apply_color_lut, file, wanted) == (kind == "u2")


def test_a_big_endian_palette(write):
    colours = np.random.default_rng(0).integers(0, 2**16, (4096, 3)).astype(">u2")
    file = write(RAMP.astype(">u2"), *palette(colours, 0, 16), syntax=uid.ExplicitVRBigEndian)
    check(file, colours[RAMP] / 65535)
    assert not pydicom_gives(apply_color_lut, file, colours[RAMP])


def test_a_segmented_palette(write):
    raw = [("PhotometricInterpretation", "CS", "PALETTE COLOR")]
    for name, start, end in [("Red", 0, 65535), ("Green", 65535, 0), ("Blue", 0, 0)]:
        segments = np.array([0, 1, start, 1, 255, end], "<u2").tobytes()
        raw += [(f"{name}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])]
        raw += [(f"Segmented{name}PaletteColorLookupTableData", "OW", segments)]
    check(write(BYTES, *raw), np.dstack([BYTES, 255 - BYTES, 0 * BYTES]) / 255)


def test_ybr(write):
    ybr = pydicom.pixels.convert_color_space(RGB, "RGB", "YBR_FULL")
    check(write(ybr, PhotometricInterpretation="YBR_FULL"), RGB / 255, within=0.005)
    with pytest.raises(CapsxError, match="YBR_PARTIAL_422 in 8 bits"):
        read_image(write(ybr, PhotometricInterpretation="YBR_PARTIAL_422"))


def test_one_bit_pixels(write):
    bits = BYTES % 2
    check(write(bits, bits=1, BitsAllocated=1, PixelData=pydicom.pixels.pack_bits(bits)), bits)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
def test_float_pixels(write, kind):
    check(write((RAMP / 4095).astype(kind)), RAMP / 4095)
    check(write(RAMP.astype(kind), RescaleSlope=0.5, **window(1024, 2048)), RAMP / 2 / 2047)
    name = "Double" * (kind is np.float64) + "FloatPixelPaddingValue"
    for value in (-1e9, np.nan):
        padded = np.where(RAMP < 99, value, RAMP / 4095).astype(kind)
        check(write(padded, **{name: value}), np.where(RAMP < 99, 0, RAMP / 4095))


def lossless_jpeg(pixels, bits):
    space = "RGB" if pixels.ndim == 3 else None
    options = {"colorspace": space, "outcolorspace": space}
    return imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=bits, **options)


LOSSLESS = {
    uid.JPEGLossless: lossless_jpeg,
    uid.JPEGLosslessSV1: lossless_jpeg,
    uid.JPEGLSLossless: lambda pixels, bits: imagecodecs.jpegls_encode(pixels),
    uid.JPEG2000Lossless: lambda pixels, bits: imagecodecs.jpeg2k_encode(
        pixels, codecformat="J2K", reversible=True, bitspersample=bits
    ),
}


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
def test_lossless_compression(write, syntax):
    encode = LOSSLESS[syntax]
    check(write(RAMP, syntax=syntax, frame=encode(RAMP, 12)), RAMP / 4095)
    check(write(RGB, syntax=syntax, frame=encode(RGB, 8)), RGB / 255)
    check(write(RAMP // 16, bits=8, syntax=syntax, frame=encode(BYTES, 8)), BYTES / 255)
    frame = encode(SIGNED.view(np.uint16), 16)
    check(write(SIGNED, syntax=syntax, frame=frame), RAMP / 4095)
    assert "imagecodecs" not in get_decoder(syntax).available_plugins


@pytest.mark.parametrize("syntax", LOSSLESS, ids=lambda syntax: syntax.keyword)
@pytest.mark.parametrize("stated", [RAMP[:4], RAMP.T], ids=["smaller", "turned"])
def test_a_frame_of_another_size_than_its_header_is_refused(write, syntax, stated):
    with pytest.raises(CapsxError, match="damaged"):
        read_image(write(stated, syntax=syntax, frame=LOSSLESS[syntax](RAMP, 12)))


def test_twelve_bit_jpeg(write):
    frame = imagecodecs.jpeg8_encode(RAMP, level=100, bitspersample=12)
    check(write(RAMP, syntax=uid.JPEGExtended12Bit, frame=frame), RAMP / 4095, within=0.002)


@pytest.mark.parametrize("declared", ["YBR_FULL_422", "RGB"])
def test_a_jpeg_with_adobes_marker_is_converted_once(write, declared):
    plain = imagecodecs.jpeg8_encode(RGB, level=100, subsampling="444")
    frame = plain[:2] + b"\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\x01" + plain[20:]
    syntax = uid.JPEGBaseline8Bit
    file = write(RGB, syntax=syntax, frame=frame, PhotometricInterpretation=declared)
    check(file, RGB / 255, within=0.02)
    by_pillow = pydicom.pixels.pixel_array(file, decoding_plugin="pillow")
    assert np.allclose(by_pillow, RGB, atol=5) == (declared == "RGB")


@pytest.mark.parametrize(
    "kind", ["RLE", "bigendian", "implicit", "jp2klossless", "jpeg_ls_lossless"]
)
def test_each_encoding_of_pydicoms_mr_slice(kind):
    scan = pydicom.dcmread(SHIPPED / "MR_small.dcm")
    wanted = (apply_voi_lut(scan.pixel_array, scan) + 32768) / 65535
    check(SHIPPED / f"MR_small_{kind}.dcm", wanted)


@pytest.mark.parametrize(("implicit", "little"), [(True, True), (False, True), (False, False)])
def test_a_file_with_no_preamble(write, implicit, little):
    scan = tags()
    scan.update(pydicom.dcmread(file := write(RAMP)))
    scan.add_new("PixelData", "OW", RAMP.astype("<u2" if little else ">u2").tobytes())
    scan.save_as(file, implicit_vr=implicit, little_endian=little)
    assert b"DICM" not in file.read_bytes()
    file = file.rename(file.with_name("IM0001"))
    assert is_image(file)
    check(file, RAMP / 4095)


def test_the_size_is_refused_from_the_header(write):
    with pytest.raises(CapsxError, match="more than 80,000,000 pixels"):
        read_image(write(RAMP, Rows=10000, Columns=10000))


def test_memory_is_a_small_multiple_of_the_pixels(write):
    pixels = np.resize(RAMP, (2000, 2000))
    file = write(pixels, ("PixelPaddingValue", "US", 0), **window(40, 400, RescaleIntercept=-1024))
    tracemalloc.start()
    try:
        dicom.read(file)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4.5 * pixels.nbytes
