"""What the ranking study draws, read back without a browser."""

import base64
import io
import json
import re

import numpy as np
import pytest
import torch
from matplotlib import colormaps
from PIL import Image
from skimage import data as photographs
from support import foreign
from support.helpers import noise, tiny_or

import capsx
from capsx.api.fold_models import FoldModels
from capsx.core import ArrayDataset
from capsx.drawing.style import COLOURS
from capsx.study.ranking.card_pictures import CardPictures
from capsx.study.ranking.charts import calibration_figure
from capsx.study.ranking.files import RankingReport, write_study
from capsx.study.ranking.study import Study
from capsx.study.ranking.tiles import Tiles


def content_of(address):
    return base64.b64decode(address.partition(",")[2])


def image_of(address):
    return Image.open(io.BytesIO(content_of(address)))


def test_the_legend_gives_each_plotted_curves_own_error(model, digits):
    study = capsx.rank(model, digits, calibrate=True)
    _, *curves = calibration_figure(study).axes[0].lines
    for curve, values in zip(curves, (study.lengths, study.probabilities), strict=True):
        bins = np.ceil(values.astype(float) * 10).clip(1, 10)
        _, counts = np.unique(bins, return_counts=True)
        error = np.average(np.abs(curve.get_ydata() - curve.get_xdata()), weights=counts)
        assert curve.get_label().endswith(f"ECE {error:.3f}")
    assert f"{study.calibration.ece:.3f}" not in curves[0].get_label()


def test_a_large_picture_keeps_its_detail():
    picture = photographs.camera()[100:324, 150:374]
    shown = image_of(Tiles((1, 224, 224)).picture("image", torch.tensor(picture)[None] / 255))
    assert shown.size == (224, 224)
    assert np.abs(np.asarray(shown, float) - picture).mean() < 3  # of 255


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 64, 64), (3, 224, 224), (1, 40, 900)])
def test_noise_stays_within_a_tiles_bytes(shape):
    tiles, picture = Tiles(shape), noise(*shape)
    for panel in ("image", "own"):
        assert len(content_of(tiles.picture(panel, picture))) <= tiles.picture_bytes(panel)
    assert len(content_of(tiles.map(picture[0]))) <= tiles.map_bytes


def models_of(kind):
    if kind == "wrapped":
        return [capsx.wrap(foreign.make("Base"), foreign.IMAGES)]
    if kind == "folds":
        return [capsx.build("dr", (1, 28, 28), 2, seed=n, channels=4, types=2) for n in (0, 1)]
    return [capsx.build(kind, (1, 32, 32), 2, seed=0, **tiny_or(kind))]


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
@pytest.mark.parametrize("kind", ["wrapped", "em", "backbone", "folds"])
def test_a_cards_map_is_autos_for_its_label_and_its_own_model(kind, monkeypatch, tmp_path):
    for slow in ("write_numbers", "write_list", "write_class", "write_close_up"):
        monkeypatch.setattr(RankingReport, slow, lambda *arguments: None)
    models = models_of(kind)
    images, labels = noise(4, *models[0].input_shape), torch.tensor([0, 0, 1, 1])
    scorers = FoldModels(models, np.arange(4) % len(models))
    study = Study(models[0], ArrayDataset(images, labels, models[0].classes), scorers)
    write_study(study, tmp_path, [0], [], CardPictures(scorers, study.data, 20), {})
    text = (tmp_path / "report.html").read_text(encoding="utf-8")
    data = json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])
    colours = colormaps[COLOURS](np.linspace(0, 1, 32), bytes=True)[:, :3]
    for index in range(4):
        expected = capsx.explain(scorers.model_of(index), images[index], "auto", labels[index])
        shown = image_of(data["images"][str(index)]["map"])
        assert data["method"] == expected.method
        assert np.abs(np.asarray(shown) / 31 - expected.maps[0].numpy()).max() < 0.02
        assert shown.getpalette() == colours.ravel().tolist()
