import dataclasses
import io
import warnings

import pytest
from matplotlib import font_manager
from matplotlib.figure import Figure

import capsx
from capsx.drawing.fonts import choose_fonts


def test_a_name_that_no_font_has_is_drawn_by_index(model, images):
    model.classes = [*"abc", "\U0003fff0", *"efghij"]  # an unassigned character
    for result in (capsx.explain(model, images, target=3), capsx.voters(model, images, 3)):
        with pytest.warns(capsx.CapsxWarning, match="#3 is"):
            figure = result.plot()
        assert any("class #3" in text.get_text() for text in figure.texts)


def test_another_installed_font_draws_what_the_default_lacks(model, images):
    model.classes = ["\u210a", *"bcdefghij"]  # in Matplotlib's STIX, but not in DejaVu Sans
    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)  # as Matplotlib's is for a missing glyph
        figure = capsx.explain(model, images, target=0).plot()
        figure.savefig(io.BytesIO())
    assert any("class \u210a" in text.get_text() for text in figure.texts)


def test_a_font_with_no_regular_weight_is_used_in_silence(monkeypatch, caplog):
    manager = font_manager.fontManager
    plain = next(font for font in manager.ttflist if font.fname.endswith("STIXGeneral.ttf"))
    medium = dataclasses.replace(plain, name="A Medium Sans", weight=500)
    monkeypatch.setattr(manager, "ttflist", [*manager.ttflist, medium])
    figure = Figure()
    text = figure.text(0, 0, "\u210a")
    choose_fonts(figure)
    figure.savefig(io.BytesIO())
    assert "A Medium Sans" in text.get_fontfamily() and caplog.messages == []
