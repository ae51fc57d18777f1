import numpy as np
import pytest
import torch
from PIL import Image
from support.helpers import as_bytes, close, save_image

import capsx
from capsx.data.images import read_image


@pytest.fixture
def pixels(images):
    return as_bytes(images[0, 0]).numpy()


def test_every_form_of_one_image_gets_the_same_map(cli, checkpoint, model, pixels, tmp_path):
    grey, folder = Image.fromarray(pixels), tmp_path / "my scans"
    folder.mkdir()
    white = np.full_like(pixels, 255)
    forms = {
        "grey.png": grey,
        "rgb.BMP": grey.convert("RGB"),
        "opaque.png": grey.convert("RGBA"),
        "ink in alpha.png": Image.fromarray(np.dstack([white, white, white, pixels])),
        "palette é.PNG": grey.convert("P"),
        "deep.png": Image.fromarray(pixels.astype(np.uint16) * 257),
        "deep.TIFF": Image.fromarray(pixels.astype(np.uint16) * 257),
        "float.tif": Image.fromarray(pixels.astype(np.float32) / 255),
    }
    for name, image in forms.items():
        image.save(folder / name)
    exif = Image.Exif()
    exif[0x0112] = 6
    grey.transpose(Image.Transpose.ROTATE_90).save(folder / "rotated.png", exif=exif)
    for junk in (".DS_Store", "Thumbs.db", "README.md", "._grey.png"):
        (folder / junk).write_bytes(b"junk")

    result = cli("explain", checkpoint, folder, "--out", tmp_path / "out")
    assert (result.status, result.err) == (0, "")
    maps = np.load(tmp_path / "out/maps.npz")["auto"]
    close(maps, capsx.explain(model, grey).maps.expand(9, -1, -1), 1e-3)
    assert len(list((tmp_path / "out").glob("*.png"))) == 9 + 1


def test_a_large_jpeg_is_resized(model, pixels, tmp_path):
    Image.fromarray(pixels).resize((300, 280), Image.Resampling.BICUBIC).save(tmp_path / "a.JPG")
    seen = capsx.explain(model, tmp_path / "a.JPG").images[0, 0]
    assert (seen - torch.from_numpy(pixels) / 255).abs().mean() < 0.02


def test_dark_ink_on_nothing_reads_as_dark_on_light(pixels, tmp_path):
    Image.fromarray(np.dstack([0 * pixels] * 3 + [pixels])).save(tmp_path / "a.png")
    close(read_image(tmp_path / "a.png")[0], 1 - pixels / 255, 1e-6)


def test_dark_on_light_is_noticed_and_invert_mends_it(cli, checkpoint, model, images, tmp_path):
    clean = as_bytes(images[0]) / 255
    scan = save_image(tmp_path / "scan.png", 1 - clean)
    assert "Try with --invert" in cli("explain", checkpoint, scan, "--out", tmp_path / "a").err
    assert cli("explain", checkpoint, scan, "--invert", "--out", tmp_path / "b").err == ""
    close(np.load(tmp_path / "b/maps.npz")["auto"], capsx.explain(model, clean).maps, 1e-3)


@pytest.mark.parametrize("form", ["pdf", "svg"])
def test_names_never_collide_and_maps_keep_argument_order(
    cli, checkpoint, model, images, tmp_path, form
):
    files = [
        save_image(tmp_path / folder / "x.png", image)
        for folder, image in zip("ba", images, strict=False)
    ]
    methods = ["--method", "grad-cam", "--method", "caps-cam:top_z=3"]
    cli(
        "explain",
        checkpoint,
        *files,
        *methods,
        "--target",
        4,
        "--format",
        form,
        "--out",
        tmp_path / "o",
    )
    assert len(list((tmp_path / "o").glob(f"*.{form}"))) == 3
    maps = np.load(tmp_path / "o/maps.npz")
    assert list(maps)[:2] == ["grad-cam", "caps-cam:top_z=3"]
    close(maps["caps-cam:top_z=3"], capsx.explain(model, files, "caps-cam", 4, top_z=3).maps)


def test_an_image_is_never_overwritten_by_a_figure(cli, checkpoint, images, tmp_path):
    file = save_image(tmp_path / "overview.png", images[0])
    before = file.read_bytes()
    assert cli("explain", checkpoint, file, "--out", tmp_path).status == 0
    assert file.read_bytes() == before


def test_an_unreadable_image_is_named_and_nothing_is_written(refused, checkpoint, images, tmp_path):
    good = save_image(tmp_path / "good.png", images[0])
    (tmp_path / "cut.png").write_bytes(good.read_bytes()[:90])
    (tmp_path / "text.png").write_text("hello")
    for name in ("cut.png", "text.png", "missing.png"):
        assert name in refused(
            "explain", checkpoint, good, tmp_path / name, "--out", tmp_path / "o"
        )
    assert not (tmp_path / "o").exists()
