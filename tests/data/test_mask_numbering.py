"""Which mask each image gets. A file's bright column says which image it is, or is meant for."""

import warnings

import numpy as np
import pytest
from PIL import Image

import capsx
from capsx.core import CapsxError, CapsxWarning

SIDE = 16


def write(root, images, masks):
    """Both map a path to a column."""
    random = np.random.default_rng(0)
    for files, noise in ((images, 120), (masks, 1)):
        for name, column in files.items():
            pixels = random.integers(0, noise, (SIDE, SIDE), dtype=np.uint8)
            pixels[:, column] = 255
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(root / name)


def named(pattern, numbers=range(1, 13)):
    return {
        pattern.format(n=n, half=n // 6, rest=n % 6, down=13 - n, side=["left", "right"][n % 2]): n
        for n in numbers
    }


def columns(data):
    """Each image's column, and that of its mask."""
    masks = [data.original_mask(index) for index in range(len(data))]
    return {
        int(data.original(index)[0].sum(0).argmax()): None
        if mask is None
        else int(mask[0].int().argmax())
        for index, mask in enumerate(masks)
    }


@pytest.mark.parametrize(
    ("images", "masks"),
    [
        ("scans/Test_Image_{n}.png", "outlines/mask_{n}.png"),
        ("scans/TestImage{n}.png", "outlines/Mask{n:03}.png"),
        ("scans/img_{n:02}.png", "outlines/mask_{n}.png"),
        ("scans/scan ({n}).png", "outlines/{n}_outline.png"),
        ("scans/scan_{n}.png", "outlines/scan_{n}.png"),
        ("scans/us_2023_{n}.png", "outlines/mask_{n}.png"),
        ("scans/us_{n}.png", "outlines/mask_{n}_512x512.png"),
        ("scans/2024010{rest}_{n}.png", "outlines/mask_{n}.png"),
        ("scans/p{half}_slice{rest}.png", "outlines/mask_{half}_{rest}.png"),
        ("scans/patient{half}/us{rest}.png", "outlines/p{half}/mask{rest}.png"),
        ("scans/{side}/us_{half}{rest}.png", "outlines/{side}/mask_{half}{rest}.png"),
        ("scans/{side}/us_{n}.png", "outlines/mask_{n}.png"),
        ("scans/us_{n}.png", "outlines/drawn/mask_{n}.png"),
        ("scans/us_{n}.png", "scans/outlines/mask_{n}.png"),
        ("scans/us_{n}.png", "scans/masks/mask_{n}.png"),
        ("scans/us_{n}.png", "scans/mask_{n}.png"),
        ("scans/us_{n}.png", "mask_{n}.png"),
    ],
)
def test_each_image_gets_its_own_mask(tmp_path, images, masks):
    write(tmp_path, named(images), named(masks))
    parts = masks.split("/")[:-1]
    place = tmp_path.joinpath(*(parts if parts[:1] != ["outlines"] else parts[:1]))
    data = capsx.dataset(tmp_path / "scans", labelled=False, masks=place)
    assert columns(data) == {n: n for n in range(1, 13)}


IMAGES = named("scans/us_{n}.png")
UNCLEAR = {
    "masks from 0": (IMAGES, named("outlines/mask_{n}.png", range(12))),
    "some masks, from 0": (IMAGES, named("outlines/mask_{n}.png", range(5))),
    "images from 0": (named("scans/us_{n}.png", range(12)), named("outlines/mask_{n}.png")),
    "some masks, from 1": (named("scans/{n}.png", range(12)), named("outlines/{n}.png", [1, 2, 3])),
    "names off by one": (named("scans/{n}.png", range(12)), named("outlines/mask_{n}.png")),
    "another range": (IMAGES, named("outlines/mask_{n}.png", range(3, 15))),
    "two images": ({"scans/a/us_1.png": 1, "scans/b/us_1.png": 2}, {"outlines/mask_1.png": 1}),
    "two masks": (IMAGES, named("outlines/liver_{n}.png") | named("outlines/cyst_{n}.png")),
    "two kinds": (IMAGES, {"outlines/mask_1.png": 1, "outlines/overlay_2.png": 2}),
    "either number": (named("scans/us_{n}_{down}.png"), named("outlines/mask_{n}.png")),
    "another split": (named("scans/Test_{n}.png"), named("outlines/train_mask_{n}.png")),
    "another patient": (named("scans/p1_{n}.png"), named("outlines/mask_p2_{n}.png")),
    "another order": (
        {"scans/p1_s2.png": 1, "scans/p2_s1.png": 2},
        {"outlines/s2_p1.png": 1, "outlines/s1_p2.png": 2},
    ),
}


@pytest.mark.parametrize("case", UNCLEAR)
def test_an_unclear_match_is_refused(tmp_path, case):
    write(tmp_path, *UNCLEAR[case])
    with pytest.raises(CapsxError, match="unclear which mask is whose"):
        capsx.dataset(tmp_path / "scans", labelled=False, masks=tmp_path / "outlines")


def test_masks_that_are_found_unasked_are_not_paired_off_by_one(tmp_path):
    write(tmp_path, named("images/{n}.png", range(12)), named("masks/mask_{n}.png"))
    with pytest.raises(CapsxError, match="off by one"):
        capsx.dataset(tmp_path, labelled=False)


def test_an_image_whose_mask_is_missing_gets_none(tmp_path):
    write(tmp_path, IMAGES, named("outlines/mask_{n}.png", [2, 5, 11]))
    with pytest.warns(CapsxWarning, match="9 of 12 images have no mask"):
        data = capsx.dataset(tmp_path / "scans", labelled=False, masks=tmp_path / "outlines")
    assert columns(data) == {n: n if n in (2, 5, 11) else None for n in range(1, 13)}
    model = capsx.build("dr:types=2,channels=8,decoder=false", (1, 20, 20), 2, seed=0)
    values = capsx.evaluate(model, data, np.ones((12, 20, 20)), "localisation")
    assert values.isfinite().tolist() == [n in (2, 5, 11) for n in range(1, 13)]


def test_a_folder_of_masks_is_never_scored_as_images(tmp_path):
    write(tmp_path, IMAGES, named("scans/outlines/{n}.png"))
    with pytest.raises(CapsxError, match="seems to hold masks"):
        capsx.dataset(tmp_path / "scans", labelled=False)


@pytest.mark.parametrize("source", ["scans", "labels.csv"])
def test_labelled_data_takes_masks_by_number(tmp_path, source):
    images = named("scans/{side}/us_{n}.png")
    write(tmp_path, images, named("outlines/mask_{n}.png"))
    rows = [f"{name},{name.split('/')[1]}" for name in images]
    (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))
    with warnings.catch_warnings(action="error"):
        data = capsx.dataset(tmp_path / source, masks=tmp_path / "outlines")
    assert columns(data) == {n: n for n in range(1, 13)}
    assert data.labels.bincount().tolist() == [6, 6]


def test_evaluate_matches_a_folder_by_number(tmp_path):
    write(tmp_path, IMAGES, named("outlines/mask_{n}.png"))
    model = capsx.build("dr:types=2,channels=8,decoder=false", (1, 20, 20), 2, seed=0)
    data = capsx.dataset(tmp_path / "scans", labelled=False, masks=tmp_path / "outlines")
    maps = np.random.default_rng(0).random((12, 20, 20))
    expected = capsx.evaluate(model, data, maps, "localisation")
    files = [data.path(7), data.path(2)]
    found = capsx.evaluate(model, files, maps[[7, 2]], "localisation", masks=tmp_path / "outlines")
    assert found.tolist() == expected[[7, 2]].tolist()
