"""Other people's packages, sound and broken."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from support.helpers import close, read_csv

import capsx
from capsx import registry
from capsx.core import Explainer

EXAMPLES = Path(__file__).parents[2] / "examples"
FAULTY = """
import torch
from capsx import hookimpl
from capsx.core import Explainer

class Fine(Explainer):
    def attribute(self, model, batch):
        return batch.images[:, 0]

class Flat(Explainer):
    def attribute(self, model, batch):
        return batch.images.flatten(1)

class NotANumber(Explainer):
    def attribute(self, model, batch):
        return batch.images[:, 0] * torch.nan

class Raises(Explainer):
    def attribute(self, model, batch):
        raise KeyError("oops")

class Stranger:
    pass

@hookimpl
def capsx_run_started(out):
    raise RuntimeError("hook trouble")
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lays a distribution out on the path, as pip would."""
    site = tmp_path / "site"
    site.mkdir()
    monkeypatch.syspath_prepend(site)

    def install(package, entry_points, **modules):
        info = site / f"{package.replace('-', '_')}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(entry_points)
        for name, source in modules.items():
            (site / f"{name}.py").write_text(source)
            monkeypatch.delitem(sys.modules, name, raising=False)
        os.utime(site, (0, len(list(site.iterdir()))))  # importlib caches a folder by its time
        registry._installed.cache_clear()

    yield install
    registry._installed.cache_clear()


@pytest.fixture
def faulty(install):
    names = {
        "fine": "Fine",
        "flat": "Flat",
        "nan": "NotANumber",
        "raises": "Raises",
        "stranger": "Stranger",
        "caps-cam": "Fine",
    }
    points = "".join(f"{name} = faulty:{attribute}\n" for name, attribute in names.items())
    points = f"[capsx.explainers]\n{points}crash = crashing:X\n[capsx]\nnoisy = faulty\n"
    install("bad-plugins", points, faulty=FAULTY, crashing="import no_such_module")


def test_listing_imports_no_plugin(faulty, cli):
    assert "[bad-plugins]" in cli("list").out and "faulty" not in sys.modules


def test_each_fault_names_its_package_and_the_rest_works(faulty, cli, checkpoint, tmp_path):
    broken = ["crash", "flat", "nan", "raises", "stranger"]
    names = [part for name in (*broken, "fine", "caps-cam") for part in ("--explainer", name)]
    result = cli(
        "benchmark",
        "--model",
        checkpoint,
        *names,
        "--metric",
        "density",
        "--limit",
        4,
        "--out",
        tmp_path / "run",
    )
    rows = {row["explainer"]: row for row in read_csv(tmp_path / "run/results.csv")}
    assert result.status == 1
    assert sorted(name for name, row in rows.items() if row["status"] != "ok") == broken
    assert all("bad-plugins" in rows[name]["reason"] for name in broken)
    assert "claimed by capsx and bad-plugins" in result.err and "hook trouble" in result.err
    assert rows["caps-cam"]["mean"] != rows["fine"]["mean"]

    doctor = cli("doctor")
    assert (
        doctor.status == 1 and doctor.out.count("PROBLEM") == 4 and "no_such_module" in doctor.out
    )


def test_a_plugin_can_be_switched_off(faulty, cli, monkeypatch):
    monkeypatch.setenv("CAPSX_DISABLE", "bad-plugins/caps-cam, crash, lime")
    assert not {"crash", "lime"} & set(capsx.available("explainer"))
    assert registry.clash(registry.find("explainer", "caps-cam")) is None
    with pytest.raises(capsx.CapsxError, match="switched off"):
        registry.load("explainer", "lime")
    monkeypatch.setenv("CAPSX_DISABLE", "Bad_Plugins")
    assert cli("doctor").status == 0


def test_two_strangers_with_one_name(install):
    for package in ("first", "second"):
        install(package, "[capsx.explainers]\nsame = faulty:Fine\n", faulty=FAULTY)
    with pytest.raises(capsx.PluginError, match=r"claimed by (first and second|second and first)"):
        registry.load("explainer", "same")


def test_register(model, images):
    class Brightness(Explainer):
        def attribute(self, model, batch):
            return batch.images.mean(dim=1)

    capsx.register("explainer", "brightness", Brightness)
    assert torch.equal(capsx.explain(model, images, "brightness").raw, images[:, 0])
    with pytest.raises(capsx.CapsxError, match="taken"):
        capsx.register("explainer", "caps-cam", Brightness)
    with pytest.raises(capsx.CapsxError, match="not a subclass of capsx.core.Metric"):
        capsx.register("metric", "brightness", Brightness)


def test_the_example_package_installed_by_pip(checkpoint, model, tmp_path):
    def run(*command):
        environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site")}
        done = subprocess.run(
            [sys.executable, "-m", *map(str, command)],
            env=environment,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    package = EXAMPLES / "capsx-example"
    run(
        "pip",
        "install",
        "--no-index",
        "--no-build-isolation",
        "--target",
        tmp_path / "site",
        package,
    )
    listed = json.loads(run("capsx", "list", "--json"))
    assert {row["name"] for row in listed if row["package"] == "capsx-example"} == {
        *("max-min", "capsule-length", "lit-area", "mirror", "winners")
    }
    run("pytest", "-p", "no:cacheprovider", package / "tests")
    run(
        *(
            "capsx",
            "benchmark",
            "--architecture",
            "dr:channels=8,types=2,decoder=false",
            "--router",
            "max-min",
        ),
        *(
            "--epochs",
            3,
            "--explainer",
            "capsule-length",
            "--metric",
            "lit-area",
            "--limit",
            5,
            "--out",
            tmp_path,
        ),
    )
    row = read_csv(tmp_path / "results.csv")[0]
    assert [row[key] for key in ("router", "explainer", "metric", "status")] == [
        "max-min",
        "capsule-length",
        "lit-area",
        "ok",
    ]
    assert float(read_csv(tmp_path / "models.csv")[0]["accuracy"]) > 0.5
    assert 0 < float(read_csv(tmp_path / "models.csv")[0]["mirror_changed"]) <= 1
    assert "<h2>Better than the controls" in (tmp_path / "report.html").read_text()

    out = tmp_path / "site/inspection"
    run("capsx", "inspect", checkpoint, "--limit", 20, "--analysis", "mirror", "--out", out)
    images, _ = capsx.dataset("digits", split="test", limit=20).batch(range(20))
    differs = model(images).argmax(dim=1) != model(images.flip(-1)).argmax(dim=1)
    changed = json.loads((out / "inspect.json").read_text())["mirror"]["changed"]["value"]
    assert changed == pytest.approx(float(differs.float().mean()))
    assert "<h2>Mirror</h2>" in (out / "report.html").read_text()


def test_the_example_script(tmp_path, capsys):
    runpy.run_path(str(EXAMPLES / "explain_own_model.py"))["main"](str(tmp_path / "figure.png"))
    assert "4 types of 8 dimensions on a 6 x 6 grid" in capsys.readouterr().out
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_quantus_calls_a_capsx_model_and_explainer(model, images):
    quantus = pytest.importorskip("quantus", exc_type=ImportError)  # its OpenCV needs libGL

    def explain(model, inputs, targets, **_):
        return capsx.explain(model, inputs, "vote-map", targets).maps[:, None].numpy()

    labels = model(images).argmax(dim=1).numpy()
    metric = quantus.FaithfulnessCorrelation(
        nr_runs=30,
        subset_size=100,
        perturb_baseline="black",
        disable_warnings=True,
        return_aggregate=False,
    )
    given = {
        "model": model,
        "x_batch": images.numpy(),
        "y_batch": labels,
        "device": "cpu",
        "softmax": False,
    }
    np.random.seed(0)
    assert np.mean(metric(**given, explain_func=explain)) > 0.2

    masks = (images > 0.1).numpy()
    theirs = quantus.RelevanceMassAccuracy(disable_warnings=True)(
        **given, s_batch=masks, explain_func=explain
    )
    close(
        capsx.evaluate(
            model, images, capsx.explain(model, images, "vote-map"), "localisation", masks=masks
        ),
        theirs,
    )


def test_faulty_routers_and_data_sets_name_their_package(install, refused, tmp_path):
    source = """
import torch
from capsx.core import ArrayDataset, Routed, Router

class Sideways(Router):
    def forward(self, votes):
        poses = votes.dense().mean(dim=2)
        return Routed(poses, poses.norm(dim=1), votes.zero_logits())

class Undefined(Router):
    def forward(self, votes):
        poses = votes.dense().mean(dim=2) * torch.nan
        return Routed(poses, poses.norm(dim=2), votes.zero_logits())

class Flat(ArrayDataset):
    def __init__(self, root, split):
        super().__init__(torch.zeros(4, 784), torch.arange(4), "abcd")
"""
    points = "[capsx.routers]\nsideways = worse:Sideways\nundefined = worse:Undefined\n"
    install("worse-plugins", points + "[capsx.datasets]\nflat = worse:Flat\n", worse=source)
    for flag, name in (("--router", "sideways"), ("--router", "undefined"), ("--dataset", "flat")):
        assert f"'{name}' (from worse-plugins)" in refused(
            "train", flag, name, "--limit", 10, "--out", tmp_path / "m"
        )
