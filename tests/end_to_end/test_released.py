"""What a release offered is still offered. A name may go only if the changelog names it."""

import json
import re
from pathlib import Path

import pytest
from support import public_api

import capsx

RELEASES = sorted((Path(__file__).parents[1] / "released").glob("*.json"))
CHANGELOG = (Path(__file__).parents[2] / "CHANGELOG.md").read_text(encoding="utf-8")
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.stem)
def released(request):
    return json.loads(request.param.read_text(encoding="utf-8"))


def parameter_breaks(old, new, by_position=True):
    """The ways in which a call that fitted the `old` parameters could fail or change."""
    breaks = [f"{name} is gone" for name in old if name not in new]
    for name, parameter in new.items():
        if name not in old:
            if "default" not in parameter and not parameter["kind"].startswith("VAR_"):
                breaks.append(f"{name} is new and required")
        elif "default" in old[name] and parameter.get("default") != old[name]["default"]:
            breaks.append(f"{name} has another default")
    before, now = ([n for n, p in each.items() if p["kind"] in POSITIONAL] for each in (old, new))
    if by_position and now[: len(before)] != before:
        breaks.append("the positional order changed")
    return breaks


def breaks_in(old, new):
    if new is None:
        return ["it is gone"]
    breaks = []
    if "parameters" in old:
        breaks += parameter_breaks(old["parameters"], new.get("parameters", {}))
    for name, member in old.get("members", {}).items():
        breaks += [f"{name}: {text}" for text in breaks_in(member, new["members"].get(name))]
    if set(new.get("abstract", ())) - set(old.get("abstract", ())):
        breaks.append("a subclass must now define more")
    return breaks


def test_names_parameters_and_members(released):
    current = public_api.describe_names()
    found = {
        name: breaks_in(old, current.get(name))
        for name, old in released["names"].items()
        if name in current or f"`{name}`" not in CHANGELOG
    }
    if 'method="caps-cam"' in CHANGELOG:  # the step that gives the earlier default back
        found["capsx.explain"].remove("method has another default")
    for name, breaks in found.items():
        for member in re.findall(rf"`{re.escape(name)}\.(\w+)`", CHANGELOG):
            if f"{member}: it is gone" in breaks:
                breaks.remove(f"{member}: it is gone")
    assert {name: breaks for name, breaks in found.items() if breaks} == {}


def test_plugins_and_their_options(released):
    current = public_api.describe_plugins()
    for name, options in released["plugins"].items():
        breaks = parameter_breaks(options, current[name], by_position=False)
        if (
            name == "explainer vote-map"
        ):  # it follows the input, and the next test pins it for images
            breaks.remove("sigma has another default")
        assert breaks == [], name


def test_vote_maps_default_blur_of_an_image_is_the_released_one(released, model, images):
    sigma = float(released["plugins"]["explainer vote-map"]["sigma"]["default"])
    by_default = capsx.explain(model, images, "vote-map").raw
    assert by_default.equal(capsx.explain(model, images, "vote-map", sigma=sigma).raw)


def test_commands_and_their_flags(released):
    current = public_api.describe_commands()
    for command, flags in released["commands"].items():
        for flag, old in flags.items():
            assert current[command][flag]["repeats"] >= old["repeats"], (command, flag)
        required = {flag for flag, new in current[command].items() if new["required"]}
        assert required <= {flag for flag, old in flags.items() if old["required"]}, command


@pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
def test_attributes_of_models_and_results(released, tmp_path):
    current = public_api.describe_attributes(tmp_path)
    for title, names in released["attributes"].items():
        assert set(names) - set(current[title]) == set(), title


@pytest.mark.parametrize(
    ("changed", "is_break"),
    [
        (lambda a, b=1, c=2: None, False),
        (lambda a=0, b=1, *, c=2: None, False),
        (lambda a: None, True),
        (lambda a, b=2: None, True),
        (lambda a, c=2, b=1: None, True),
        (lambda a, *, b=1: None, True),
        (lambda a, b=1, *, c: None, True),
    ],
)
def test_only_additions_pass(changed, is_break):
    old = public_api.describe(lambda a, b=1: None)
    assert bool(breaks_in(old, public_api.describe(changed))) == is_break
