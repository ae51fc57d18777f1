import base64
import io
import re
import tracemalloc

import matplotlib
import numpy as np
import pytest
from PIL import ExifTags, Image

import capsx
from capsx.drawing import figures, large_images, pictures


def pixels_of(figure):
    return np.array(Image.open(io.BytesIO(figures.figure_bytes(figure)))).astype(int)


def explained_scan(model, tmp_path, size, channels):
    coarse = np.random.default_rng(0).integers(0, 256, (5, 5, channels), np.uint8)
    Image.fromarray(coarse.squeeze()).resize(size).save(tmp_path / "scan.bmp")
    mask = np.zeros(size[::-1], np.uint8)
    mask[10:40, 20:60] = 1
    Image.fromarray(mask).save(tmp_path / "scan_mask.png")
    return capsx.explain(model, tmp_path / "scan.bmp", "ink")


@pytest.mark.parametrize("channels", [1, 3])
def test_a_picture_in_bands_looks_as_matplotlib_draws_it(model, tmp_path, monkeypatch, channels):
    result = explained_scan(model, tmp_path, (300, 200), channels)
    expected = pixels_of(result.plot(masks=False))
    monkeypatch.setattr(pictures, "_LARGE_SIDE", 240)
    figure = result.plot(masks=False)
    assert figure.axes[0].images[0].get_array().dtype == np.uint8
    assert np.quantile(np.abs(pixels_of(figure) - expected), 0.98) <= 6
    assert re.search(rb"/Width 300\s+/Height 200", figures.figure_bytes(figure, "pdf"))
    embedded = re.search(rb'base64,([^"]+)"', figures.figure_bytes(figure, "svg"))[1]
    drawn = np.array(Image.open(io.BytesIO(base64.b64decode(embedded))))[..., :channels]
    scan = np.atleast_3d(Image.open(tmp_path / "scan.bmp"))
    assert np.abs(drawn.astype(int) - scan).max() <= 1


def test_a_png_in_strips_is_the_whole_figure(model, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_LARGE_SIDE", 240)
    figure = explained_scan(model, tmp_path, (300, 200), 3).plot()
    figure.savefig(tmp_path / "whole.png")
    expected = np.array(Image.open(tmp_path / "whole.png")).astype(int)
    monkeypatch.setattr(large_images, "STRIP_PIXELS", 100_000)
    written = Image.open(io.BytesIO(figures.figure_bytes(figure)))
    assert written.info["Software"] == figures.SOFTWARE
    assert written.info["dpi"][0] == pytest.approx(figure.dpi, abs=0.1)
    assert (np.abs(np.array(written) - expected) > 64).mean() < 0.0001


def test_drawing_a_large_scan_makes_no_copy_of_it_in_doubles(model, tmp_path):
    figure = explained_scan(model, tmp_path, (1100, 1100), 1).plot()
    tracemalloc.start()
    try:
        figure.savefig(tmp_path / "figure.rgba")
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8 * 1100**2


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_a_figure_that_the_user_saves_names_capsx(model, images, tmp_path, suffix):
    capsx.explain(model, images[:1], "ink").plot().savefig(tmp_path / f"a.{suffix}")
    with Image.open(tmp_path / f"a.{suffix}") as saved:
        software = saved.info.get("Software") or saved.getexif()[ExifTags.Base.Software]
    assert software == figures.SOFTWARE


def test_a_pdf_holds_a_large_grey_scan_as_one_channel(model, tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "_LARGE_SIDE", 240)
    figure = explained_scan(model, tmp_path, (300, 200), 1).plot()
    with matplotlib.rc_context({"pdf.compression": 0}):
        content = figures.figure_bytes(figure, "pdf")
    scan = np.array(Image.open(tmp_path / "scan.bmp"))[::-1]  # a PDF's y axis points up
    stream = re.search(rb"/Width 300\s+/Height 200.*?stream\n(.{60000})\nendstream", content, re.S)
    assert np.abs(np.frombuffer(stream[1], np.uint8).astype(int) - scan.ravel()).max() <= 1
