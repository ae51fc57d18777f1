import re

import numpy as np
import pytest
import torch
from PIL import Image

import capsx
from capsx.api.figures import explanation_files
from capsx.core.preprocessing import Preprocessing

SIZES = [(140, 200), (170, 150)]


@pytest.fixture
def scans(tmp_path):
    """A folder of two classes. Each scan is bright in rows 40 to 79 and columns 60 to 99."""
    for name, size in zip("01", SIZES, strict=True):
        folder = tmp_path / "scans" / name
        folder.mkdir(parents=True)
        mask = np.zeros(size, np.uint8)
        mask[40:80, 60:100] = 255
        noise = np.random.default_rng(0).integers(0, 20, size, np.uint8)
        Image.fromarray(np.maximum(mask, noise)).save(folder / f"scan {name}.png")
        Image.fromarray(mask).save(folder / f"scan {name}_mask.png")
    return tmp_path / "scans"


def outline_bounds(axes):
    (outline,) = axes.collections
    points = outline.get_paths()[0].vertices
    return [*points.min(axis=0), *points.max(axis=0)]


def test_a_folder_is_drawn_from_its_files_with_their_masks(model, scans):
    result = capsx.explain(model, scans, "ink")
    assert result.files == [str(scans / name / f"scan {name}.png") for name in "01"]
    assert result.masks.shape == result.maps.shape
    figure = result.plot(cmap="inferno", alpha=0.5, size=2.5)
    for row, size in enumerate(SIZES):
        axes = figure.axes[2 * row + 1]
        assert [image.get_array().shape for image in axes.images] == [size, size]
        assert (axes.images[1].get_cmap().name, axes.images[1].get_alpha()) == ("inferno", 0.5)
        assert axes.get_window_extent().width >= size[1]
        assert outline_bounds(axes) == pytest.approx([59.5, 39.5, 99.5, 79.5])
    assert figure.axes[0].get_window_extent().width / figure.dpi == pytest.approx(2.5)
    assert figure.legends[0].get_texts()[0].get_text() == "true mask"
    assert any("scan 1.png" in text.get_text() for text in figure.texts)
    assert not result.plot(masks=False).legends


@pytest.mark.parametrize("crop", [None, 112])
def test_a_map_and_a_small_mask_go_back_through_the_resize_and_the_crop(model, scans, crop):
    model.preprocessing = Preprocessing(1, (28, 28), crop)
    result = capsx.explain(model, scans / "0/scan 0.png", "ink")
    axes = result.plot(masks=result.masks).axes[1]
    left, right, bottom, top = axes.images[1].get_extent()
    shown = axes.images[1].get_array()
    assert (bottom - top, right - left) == pytest.approx(shown.shape)
    rows, columns = np.nonzero(shown > 0.5)
    centre = (top + 0.5 + rows.mean(), left + 0.5 + columns.mean())
    assert centre == pytest.approx((59.5, 79.5), abs=1)
    assert outline_bounds(axes) == pytest.approx([59.5, 39.5, 99.5, 79.5], abs=4)
    assert axes.get_xlim() == (-0.5, 199.5)


def test_a_pdf_holds_every_pixel_and_true_type_text(model, scans, tmp_path):
    capsx.explain(model, scans / "0", "ink").plot().savefig(tmp_path / "a.pdf")
    content = (tmp_path / "a.pdf").read_bytes()
    assert re.search(rb"/Width 200\s+/Height 140", content)
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_a_file_past_the_limit_is_reduced(model, scans, monkeypatch):
    monkeypatch.setattr(explanation_files, "LONGEST_SIDE", 100)
    axes = capsx.explain(model, scans / "0", "ink").plot().axes[0]
    assert axes.images[0].get_array().shape == (70, 100)
    assert outline_bounds(axes) == pytest.approx([29.5, 19.5, 49.5, 39.5])


def test_a_map_is_never_drawn_over_a_file_that_changed(model, scans):
    result = capsx.explain(model, scans / "0", "ink")
    Image.new("L", (200, 140), 128).save(result.files[0])
    with pytest.warns(capsx.CapsxWarning, match="has changed"):
        drawn = result.plot().axes[0].images[0].get_array()
    assert np.array_equal(drawn, result.images[0, 0])


def test_save_writes_what_the_command_does(cli, checkpoint, model, scans):
    out = scans / "maps"
    assert cli("explain", checkpoint, scans, "--out", out, "--cmap", "magma").status == 0
    written = {file.name: file.read_bytes() for file in out.glob("*.png")}
    result = capsx.explain(model, scans, check=True)  # the figures are not taken for scans
    result.save(out, cmap="magma")
    assert {file.name: file.read_bytes() for file in out.glob("*.png")} == written
    stored = np.load(out / "maps.npz")
    assert stored["files"].tolist() == result.files
    for key, values in [(result.method, result.maps), ("targets", result.targets)]:
        assert np.array_equal(stored[key], values)
    assert np.array_equal(stored["scores"], result.scores)


def test_a_method_keeps_its_name_in_the_archive(model, images, tmp_path):
    result = capsx.explain(model, images[:1], "ink")
    result.method = "scores"
    stored = np.load(result.save(tmp_path / "out") / "maps.npz")
    assert np.array_equal(stored["scores"], result.maps)
    assert np.array_equal(stored["images/scores"], result.scores)


@pytest.mark.parametrize("flags", [["--index", 1, 0], ["--index", 1, "--index", 0]])
def test_images_of_a_data_set_by_index(cli, checkpoint, model, scans, tmp_path, flags):
    done = cli("explain", checkpoint, "--dataset", scans, *flags, "--out", tmp_path / "out")
    assert "true class 1" in done.out.splitlines()[0]
    stored = np.load(tmp_path / "out/maps.npz")
    assert (stored["indices"].tolist(), stored["labels"].tolist()) == ([1, 0], ["1", "0"])
    whole = capsx.explain(model, capsx.dataset(scans))
    assert np.allclose(stored["auto"], whole.maps.flip(0), atol=1e-4)
    assert outline_bounds(whole.plot().axes[0]) == pytest.approx([59.5, 39.5, 99.5, 79.5])


def test_a_pixel_range_scales_files_and_leaves_the_model_alone(model, images, tmp_path):
    Image.fromarray((images[0, 0] * 4095).numpy().astype(np.uint16)).save(tmp_path / "a.png")
    result = capsx.explain(model, tmp_path / "a.png", "ink", pixel_range=(0, 4095))
    assert torch.allclose(result.images, images[:1], atol=1e-3)
    assert model.preprocessing.pixel_range is None
    with pytest.raises(capsx.CapsxError, match="is for image files"):
        capsx.explain(model, images, "ink", pixel_range=(0, 4095))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--cmap", "infernno"], "Did you mean inferno"),
        (["--alpha", "nan"], "from 0 to 1"),
        (["--size", 224], "inches"),
        (["--index", 0], "Give --dataset"),
        (["--dataset", "digits"], "--index 0 1 2"),
        (["--dataset", "digits", "--index", -1], "no image -1"),
        (["--dataset", "digits", "--index", 0, "a.png"], "not both"),
        ([], "Give image files"),
    ],
)
def test_bad_choices_are_refused(refused, checkpoint, tmp_path, flags, cause):
    assert cause in refused("explain", checkpoint, *flags, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_masks_that_do_not_fit_are_refused(model, images):
    result = capsx.explain(model, images[:2], "ink")
    with pytest.raises(capsx.CapsxError, match="3 masks for 2 images"):
        result.plot(masks=torch.ones(3, 28, 28))
    with pytest.raises(capsx.CapsxError, match=r"must be \(28, 28\)"):
        result.plot(masks=torch.ones(2, 14, 28))
