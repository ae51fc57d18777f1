"""The pins of `make test-oldest`."""

import re
import tomllib

import pytest
from declared_requirements import PYPROJECT
from oldest_pins import oldest_pins, pin


def test_every_lower_bound_becomes_a_pin():
    assert {"torch==2.6", "ray==2.61"} <= set(oldest_pins(["ray"]))
    assert pin("a>=1.2,<2; os_name == 'nt'") == ("a", "1.2; os_name == 'nt'")
    with pytest.raises(ValueError, match="lower bound"):
        pin("torch")


def test_the_higher_bound_of_an_extra_is_the_only_pin():
    pins = oldest_pins(["onnx"])
    assert [each for each in pins if each.startswith("torch=")] == ["torch==2.9"]
    assert "onnx2fx==0.0.1" in pins


def test_every_extra_with_a_feature_is_tried_at_its_bounds():
    project = tomllib.loads(PYPROJECT.read_text(encoding="utf-8"))["project"]
    makefile = PYPROJECT.with_name("Makefile").read_text(encoding="utf-8")
    (extras,) = re.findall(r"^OLDEST_EXTRAS := (.+)", makefile, re.MULTILINE)
    assert {*extras.split(), "onnx"} == set(project["optional-dependencies"]) - {"dev", "speed"}


def test_timm_can_import_what_it_downloads_weights_with():
    # No test downloads, so nothing else would show that its lower bound has become false.
    assert pytest.importorskip("timm.models._hub").has_hf_hub()
