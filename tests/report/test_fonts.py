import io
import warnings

import pytest

import capsx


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
