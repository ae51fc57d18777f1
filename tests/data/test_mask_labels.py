import io

import numpy as np
import pytest
import tifffile
from PIL import Image

import capsx
from capsx.data.masks.reading import read_marked

SPOT = np.zeros((24, 32), bool)
SPOT[3:14, 5:19] = True
ONES = SPOT.astype(np.uint8)
BORDER = np.roll(SPOT, 1, axis=0) & ~SPOT


def palette(indices, colours, **info):
    picture = Image.frombytes("P", indices.shape[::-1], indices.astype(np.uint8).tobytes())
    picture.putpalette(colours)
    picture.info.update(info)
    return picture


def after_jpeg(pixels):
    content = io.BytesIO()
    Image.fromarray(pixels).save(content, "jpeg")
    return Image.fromarray(np.array(Image.open(content)))


PICTURES = {
    "white first.png": palette(ONES, [255, 255, 255, 0, 0, 0]),
    "white first.tif": palette(ONES, [255, 255, 255, 0, 0, 0]),
    "clear second.png": palette(1 - ONES, [255, 0, 0, 0, 0, 0], transparency=1),
    "ignored.png": palette(ONES + 255 * BORDER, [9] * 768),
    "deep.png": Image.fromarray(ONES.astype(np.uint16)),
    "bits.png": Image.fromarray(SPOT),
    "black paint.png": Image.fromarray(np.dstack([0 * ONES, 255 * ONES])),
    "clear white.png": Image.fromarray(np.dstack([0 * ONES + 255] * 3 + [128 * ONES])),
    "once a jpeg.png": after_jpeg(255 * ONES),
    "blue.jpg": Image.fromarray(np.dstack([0 * ONES, 0 * ONES, 255 * ONES])),
    "lossy.webp": Image.fromarray(255 * ONES),
    "two classes.png": Image.fromarray(128 * ONES + 127 * (SPOT & np.roll(SPOT, 2, 0)).view("u1")),
    "signed.tif": Image.fromarray(ONES.astype(np.int32) - BORDER),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_file_and_a_pillow_image_mark_their_labels(tmp_path, name):
    PICTURES[name].save(tmp_path / name, subsampling=0)
    assert np.array_equal(read_marked(tmp_path / name), SPOT)
    with Image.open(tmp_path / name) as opened:
        assert np.array_equal(read_marked(opened), SPOT)


@pytest.mark.parametrize("kind", [bool, np.uint8, np.uint16])
def test_a_tiff_that_is_white_at_zero_is_not_inverted(tmp_path, kind):
    tifffile.imwrite(tmp_path / "m.tif", SPOT.astype(kind), photometric="miniswhite")
    assert np.array_equal(read_marked(tmp_path / "m.tif"), SPOT)


@pytest.mark.parametrize(
    "header",
    [
        {"RescaleSlope": 1, "RescaleIntercept": -1024},
        {"WindowCenter": 400, "WindowWidth": 100},
        {"PhotometricInterpretation": "MONOCHROME1"},
    ],
)
def test_a_dicom_header_does_not_touch_the_labels(tmp_path, header):
    pydicom = pytest.importorskip("pydicom")
    scan = pydicom.Dataset()
    scan.SOPClassUID = pydicom.uid.CTImageStorage
    scan.set_pixel_data(SPOT.astype(np.uint16), "MONOCHROME2", 16)
    scan.update(header)
    scan.save_as(tmp_path / "m.dcm", enforce_file_format=True)
    assert np.array_equal(read_marked(tmp_path / "m.dcm"), SPOT)


@pytest.mark.parametrize(
    ("levels", "cause"),
    [
        (ONES + 1, "no zero"),
        (0 * ONES + 1, "no zero"),
        (0 * ONES + 255, "no zero"),
        (255 * ONES + np.eye(24, 32, -22, np.uint8), "may mean 'ignore'"),
    ],
)
def test_labels_that_do_not_tell_the_background_are_refused(levels, cause):
    with pytest.raises(capsx.CapsxError, match=cause):
        read_marked(Image.fromarray(levels))
