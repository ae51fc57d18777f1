"""Choosing among analyses, and those that are not built in."""

import json
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch
from support.helpers import noise
from support.rule_models import Rule

import capsx
from capsx import registry
from capsx.core import NOT_IN_JSON, Analysis, ArrayDataset, Section
from capsx.plugins.analyses.viewpoint import ViewpointAnalysis
from capsx.toolkit import new_figure

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
DATA = ArrayDataset(noise(6, 1, 28, 28), torch.arange(6) % 2, "ab")
MODEL = Rule(lambda images: images[:, 0, 0, 0] > 0.5)
QUICK = {"routing": False, "robustness": False, "capsule_types": False, "duplicates": False}


@dataclass
class Found:
    values: object
    picture: object = field(default=None, metadata=NOT_IN_JSON)


class Brightness(Analysis):
    def __init__(self, scale: float = 1.0):
        self.scale = scale

    def measure(self, run):
        means = run.stream(lambda model, batch: self.scale * batch.images.mean(dim=(1, 2, 3)))
        return Found({"means": means, np.int64(3): np.array([np.nan, np.inf, 2])}, object())

    def section(self, result):
        return Section("Bright & dark", "<p>mine</p>")

    def figures(self, result):
        return {'a "plot"': new_figure(1, 1)}


@pytest.fixture
def register():
    names = []
    yield lambda name, cls: names.append(name) or capsx.register("analysis", name, cls)
    for name in names:
        registry.unregister("analysis", name)


def stored(folder):
    return json.loads((folder / "inspect.json").read_text(), parse_constant=pytest.fail)


def test_a_registered_analysis_runs_unasked_and_is_stored_and_shown(register, tmp_path):
    register("bright-ness", Brightness)
    found = capsx.inspect(MODEL, DATA, tmp_path, **QUICK)
    assert list(found.results) == ["classification", "dimensions", "bright-ness"]
    means = pytest.approx(DATA.images.mean(dim=(1, 2, 3)).tolist())
    assert stored(tmp_path)["bright-ness"] == {"values": {"means": means, "3": [None, None, 2]}}
    page = (tmp_path / "report.html").read_text()
    assert "<h2>Bright &amp; dark</h2>\n<p>mine</p>" in page and 'alt="a &#34;plot&#34;"' in page


def test_names_options_and_instances_choose(register):
    register("brightness", Brightness)
    found = capsx.inspect(MODEL, DATA, analyses=["brightness:scale=0", ViewpointAnalysis(4)])
    assert list(found.results) == ["brightness", "viewpoint"] and found.classification is None
    assert not found.results["brightness"].values["means"].any() and found.viewpoint.images == 4
    for name, images in (("viewpoint", 2), ("viewpoint:images=3", 3)):
        assert (
            capsx.inspect(MODEL, DATA, analyses=name, viewpoint_images=2).viewpoint.images == images
        )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"analyses": ["classification", "robustnes"]}, "Did you mean 'robustness'"),
        ({"analyses": ["viewpoint:image=3"]}, "Did you mean 'images'"),
        ({"analyses": ["viewpoint", "viewpoint:images=3"]}, "twice"),
        ({"analyses": ["routing"], "routing": False}, "both chosen and switched off"),
        ({"analyses": ["routing"], "shortcut_region": "0,0,0.2,0.2"}, "is not chosen"),
        ({"analyses": []}, "names none"),
    ],
)
def test_a_bad_choice_is_refused_before_anything_is_opened(options, words):
    with pytest.raises(capsx.CapsxError, match=words):
        capsx.inspect("no-such-model", "no-such-data", **options)


def test_what_does_not_apply_gets_a_reason(register, tmp_path):
    class NeedsDecoder(Brightness):
        requires = {"decoder"}

    class NeedsOption(Brightness):
        def __init__(self, atlas: str):
            pass

    register("decoded", NeedsDecoder)
    register("mapped", NeedsOption)
    found = capsx.inspect(MODEL, DATA, tmp_path, **QUICK)
    reasons = stored(tmp_path)["not_measured"]
    assert reasons["decoded"] == MODEL.why_not("decoder") and "atlas" in reasons["mapped"]
    assert not found.failed and "atlas" in (tmp_path / "report.html").read_text()
    assert "a stamp" in capsx.inspect(MODEL, DATA, analyses="shortcut").not_measured["shortcut"]


@pytest.mark.parametrize(
    ("name", "members"),
    [
        ("bad", {"__init__": lambda self: 1 / 0}),
        ("bad", {"measure": lambda self, run: 1 / 0}),
        ("bad", {"measure": lambda self, run: {"a": 1}}),
        ("bad", {"measure": lambda self, run: Found(object())}),
        ("bad", {"section": lambda self, result: "text"}),
        ("bad", {"figures": lambda self, result: {"a": 1}}),
        ("model", {}),
    ],
)
def test_one_that_fails_is_reported_and_loses_no_other(register, tmp_path, name, members):
    register(name, type("Bad", (Brightness,), members))
    register("sound", Brightness)
    with pytest.warns(capsx.CapsxWarning, match=f"analysis '{name}' .* failed"):
        found = capsx.inspect(MODEL, DATA, tmp_path, **QUICK)
    assert list(found.results) == ["classification", "dimensions", "sound"]
    assert list(stored(tmp_path)["failed"]) == [name] and stored(tmp_path)["model"] == MODEL.name
    assert "failed, so it has no section" in (tmp_path / "report.html").read_text()


def test_the_command_chooses_and_its_status_tells_of_a_failure(register, cli, checkpoint, tmp_path):
    register("bad", type("Bad", (Brightness,), {"measure": lambda self, run: 1 / 0}))
    command = ("inspect", checkpoint, "--limit", 10, "--out", tmp_path, "--analysis", "duplicates")
    assert cli(*command).status == 0 and stored(tmp_path)["classification"] is None
    result = cli(*command, "--analysis", "bad")
    assert result.status == 1 and "ZeroDivisionError" in result.err
    assert stored(tmp_path)["duplicates"]["repeated_pictures"] == 0
    assert cli("list", "analyses").out.startswith("analyses\n  capsule-types   The images")
