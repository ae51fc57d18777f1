"""Stored work is used again exactly when the model or plugin that made it is the same."""

import importlib
import sys
from types import SimpleNamespace

import pytest
import torch
from support.grids import GRID, TINY, values
from torch import nn

import capsx
from capsx import registry
from capsx.api.models import make_blueprint
from capsx.core import Architecture, CellCentres, Explainer, Preprocessing, Trace
from capsx.core.options import Spec
from capsx.runner import probes
from capsx.runner.keys import code_key
from capsx.runner.versions import Versions

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.usefixtures("no_figures"),
]
IMAGES = torch.rand(6, 1, 28, 28, generator=torch.Generator().manual_seed(0))
MINE = Spec("mine")
EXPLAINER = """
class Mine(capsx.core.Explainer):
    def attribute(self, model, batch):
        return {maps}
"""
NOTEBOOK = {
    "explainer": EXPLAINER.format(maps="(3 * K * batch.images[:, 0]).sin()"),
    "metric": """
class Mine(capsx.core.Metric):
    def measure(self, model, batch):
        return K * batch.maps.mean(dim=(1, 2))
""",
    "router": """
class Mine(capsx.registry.load("router", "dynamic")):
    def forward(self, votes):
        routed = super().forward(votes)
        routed.activations = routed.activations ** K
        return routed
""",
    "architecture": """
class Mine(capsx.registry.load("architecture", "dr")):
    def loss(self, trace, images, labels, progress):
        return super().loss(trace, images, labels, progress) + K * trace.scores.mean()
""",
}


class Net(Architecture):
    """Each entry of `config` changes one thing that an explainer can see."""

    provides = frozenset({"capsule-layers", "class-capsules", "frozen"})

    def __init__(self, **config):
        super().__init__((1, 28, 28), 3)
        usual = ("gain", "slope", "frozen slope", "layer", "decoded", "sharpness", "scale")
        self.config = {**dict.fromkeys(usual, 1.0), "floor": 0.0, **config}
        generator = torch.Generator().manual_seed(0)
        self.weights = nn.Parameter(torch.randn(784, 6, generator=generator) / 28)
        self.register_buffer("unsaved", torch.ones(1), persistent=False)
        self.decoder = nn.Identity()

    def decode(self, capsules, *classes):
        return capsules * self.config["decoded"]

    def trace(self, images, frozen=False):
        config = self.config
        slope = config["frozen slope" if frozen else "slope"]
        images = images.detach() + slope * (images - images.detach())
        capsules = (config["gain"] * images.flatten(1) @ self.weights).reshape(-1, 3, 2)
        scores = (capsules.norm(dim=-1) * config["sharpness"]).softmax(dim=1)
        layers = {"primary": config["layer"] * images[:, None]}
        return Trace(config["floor"] + config["scale"] * scores, layers, capsules)


@pytest.fixture
def versions(tmp_path):
    """Starts a new run's `Versions` on one folder."""

    def start():
        started = Versions(tmp_path / "run")
        started.start_saving()
        return started

    return start


@pytest.fixture
def tasks():
    ended = []
    spy = capsx.hookimpl(lambda task: ended.append(task["kind"]))
    capsx.register("hook", "spy", SimpleNamespace(capsx_task_finished=spy))
    return ended


def run_cell(kind, constant, source=None):
    """Define and register a plugin as a notebook does."""
    names = {"__name__": "__main__", "capsx": capsx, "K": torch.tensor(constant)}
    exec(source or NOTEBOOK[kind], names)
    capsx.register(kind, "mine", names["Mine"])


@pytest.mark.parametrize(
    ("before", "edit"),
    [
        *(({}, {name: 1.1}) for name in ("gain", "slope", "frozen slope", "layer", "decoded")),
        ({"scale": 1e-20}, {"scale": 2e-20}),
        ({"floor": 0.999, "scale": 1e-3}, {"scale": 0.9e-3}),
        ({"sharpness": 500.0}, {"sharpness": 510.0}),
    ],
)
def test_models_with_equal_weights_are_told_apart(versions, before, edit):
    first = versions().of_model(Net(**before))
    assert versions().of_model(Net(**{**before, **edit})) != first
    assert versions().of_model(Net(**before)) == first


@pytest.mark.parametrize(
    "edit",
    [
        lambda model: model.unsaved.add_(1e-6),
        lambda model: model.baseline.add_(0.1),
        lambda model: model.centres.update(primary=CellCentres()),
        lambda model: setattr(model, "preprocessing", Preprocessing(1, (28, 28), crop=20)),
        lambda model: setattr(model, "decoder", None),
    ],
)
def test_what_is_known_exactly_counts_exactly(versions, edit):
    model = Net()
    first = versions().of_model(model)
    edit(model)
    assert versions().of_model(model) != first


def test_rounding_voids_nothing(versions):
    first = versions().of_model(Net())
    rounded = Net(gain=1 + 3e-7)
    assert not torch.equal(rounded(IMAGES), Net()(IMAGES))
    assert versions().of_model(rounded) == first


def test_a_probe_leaves_the_model_and_the_generator_alone(versions):
    model, state = Net().train(), torch.get_rng_state()
    versions().of_model(model)
    assert model.training and model.weights.grad is None
    assert torch.equal(torch.get_rng_state(), state)


def test_two_models_of_one_grid_get_their_own_results(tmp_path):
    models = [Net(), Net(slope=-1.0)]
    data = capsx.core.ArrayDataset(IMAGES, models[0](IMAGES).argmax(dim=1), models[0].classes)
    grid = {"datasets": [data], "explainers": ["input-x-gradient"], "metrics": ["deletion"]}

    def means(folder, models):
        rows = capsx.benchmark(grid, tmp_path / folder, models=models).rows
        return [row["mean"] for row in rows if row["explainer"] == "input-x-gradient"]

    alone = means("first", models[:1]) + means("second", models[1:])
    assert alone[0] != alone[1] and means("both", models) == alone


@pytest.mark.parametrize("kind", NOTEBOOK)
def test_a_notebook_edit_is_redone_and_undoing_it_costs_nothing(kind, tasks, tmp_path):
    grid = {**GRID, "explainers": ["saliency"], "metrics": ["deletion"], "limit": 20}
    grid[f"{kind}s"] = [TINY.replace("dr:", "mine:") if kind == "architecture" else "mine"]

    def results(folder, constant):
        run_cell(kind, constant)
        tasks.clear()
        assert not capsx.benchmark(grid, tmp_path / folder).failed
        return values(tmp_path / folder)

    first, edited = results("run", 1.0), results("run", 2.0)
    assert ("train" in tasks) == (kind in ("router", "architecture"))
    assert first != edited == results("fresh", 2.0)
    assert results("run", 1.0) == first and tasks == []


@pytest.mark.parametrize("maps", ["batch.images[:, 2] * K", "(batch.images[:, 0] > K).float()"])
def test_a_notebook_plugin_that_shows_nothing_on_the_probe_is_always_redone(versions, maps):
    run_cell("explainer", 2.0, EXPLAINER.format(maps=maps))
    with pytest.warns(capsx.CapsxWarning, match="mine fails or gives only zeros"):
        assert versions().of_explainer(MINE) != versions().of_explainer(MINE)


def test_a_model_that_fails_on_the_probe_is_always_redone(versions):
    with pytest.warns(capsx.CapsxWarning, match="redone in every run"):
        assert versions().of_model(Net(gain=None)) != versions().of_model(Net(gain=None))


@pytest.mark.parametrize("channel", [0, 2])  # the probe's images have no channel 2
@pytest.mark.parametrize(
    ("module", "helper", "statement"),
    [
        ("lone", "beside", "import beside"),
        ("own.methods.mine", "own.deep.helper", "from ..deep import helper"),
        ("own.mine", "own.helper", "from own.helper import LIMIT"),
    ],
)
def test_helper_files_count_and_other_files_do_not(
    versions, tmp_path, monkeypatch, module, helper, statement, channel
):
    def write(name, text):
        file = tmp_path / f"{name.replace('.', '/')}.py"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)

    def key_after_a_restart():
        for name in [name for name in sys.modules if name.split(".")[0] in ("own", "lone")]:
            del sys.modules[name]
        capsx.register("explainer", "mine", importlib.import_module(module).Mine)
        return versions().of_explainer(MINE)

    source = EXPLAINER.format(maps=f"batch.images[:, {channel}]")
    write(module, f"import capsx\n{source}\ndef for_large_images():\n    {statement}\n")
    write(helper, "LIMIT = 1")
    monkeypatch.syspath_prepend(tmp_path)
    first = key_after_a_restart()
    write(f"{helper}_unused", "LIMIT = 1")
    assert key_after_a_restart() == first
    write(helper, "LIMIT = 2")
    if channel == 2:
        with pytest.warns(capsx.CapsxWarning, match="redone in every run"):
            not_imported_again = versions().of_explainer(MINE)
        assert not_imported_again != key_after_a_restart()
    assert key_after_a_restart() != first
    write(helper, "LIMIT = 1")
    assert key_after_a_restart() == first


def test_a_built_in_is_keyed_by_its_revision_and_is_not_probed(versions, monkeypatch, tmp_path):
    blueprint, dr = make_blueprint("dr-conv", (1, 28, 28), 10), registry.load("architecture", "dr")
    first = versions().of_blueprint(blueprint), code_key(dr)
    monkeypatch.setattr(dr, "trace", lambda *arguments: None)
    assert (versions().of_blueprint(blueprint), code_key(dr)) == first
    monkeypatch.setattr(dr, "revision", dr.revision + 1)
    assert versions().of_blueprint(blueprint) != first[0] and code_key(dr) != first[1]
    assert not (tmp_path / "run").exists()


def test_a_dry_run_writes_nothing_and_sees_an_edit(model, tmp_path):
    grid = {"models": [model], "explainers": ["mine"], "metrics": ["density"], "limit": 20}

    def status():
        cells = capsx.benchmark(grid, tmp_path / "run", dry_run=True).cells
        return [cell.status for cell in cells if cell.explainer.label == "mine"]

    run_cell("explainer", 1.0)
    assert status() == ["pending"] and not (tmp_path / "run").exists()
    capsx.benchmark(grid, tmp_path / "run")
    files = set(tmp_path.rglob("*"))
    assert status() == ["ok"]
    run_cell("explainer", 2.0)
    assert status() == ["pending"] and set(tmp_path.rglob("*")) == files


def test_a_damaged_probe_file_is_written_again(versions, tmp_path):
    first = versions().of_model(Net())
    (file,) = tmp_path.glob("run/probes/*")
    content = file.read_bytes()
    file.write_bytes(content[:-5])
    assert versions().of_model(Net()) == first and len(file.read_bytes()) == len(content)


def test_an_explainer_is_probed_once_in_a_run(versions):
    seen = []

    class Watching(Explainer):
        def attribute(self, model, batch):
            seen.append(len(batch.images))
            return batch.images[:, 0]

    capsx.register("explainer", "mine", Watching)
    run = versions()
    assert run.of_explainer(MINE) == run.of_explainer(MINE) and seen == [probes.PROBE_SIZE]


def test_a_file_that_an_option_names_counts_by_its_content(versions, tmp_path):
    class Mine(Explainer):
        def __init__(self, table: str):
            self.table = table

        def attribute(self, model, batch):
            return batch.images[:, 0]

    capsx.register("explainer", "mine", Mine)
    file, keys = tmp_path / "table.txt", []
    for text in ("one", "other", "one"):
        file.write_text(text)
        keys.append(versions().of_explainer(Spec("mine", {"table": str(file)})))
    assert keys[0] == keys[2] != keys[1]


def test_replaced_weights_of_a_given_model_are_scored_again(tasks, tmp_path):
    factory, weights, path = (tmp_path / name for name in ("net.py", "w.pt", "m.safetensors"))
    build = f"capsx.build({TINY!r}, (1, 28, 28), 10, seed=0)"
    factory.write_text(f"import capsx\ndef make():\n    return {build}\n")
    keys = {"datasets": [capsx.dataset("digits", limit=20)], "explainers": "none"}
    for seed, passes in ((0, 1), (1, 2), (0, 2)):
        model = capsx.build(TINY, (1, 28, 28), 10, seed=seed)
        torch.save(model.state_dict(), weights)
        capsx.save(model, path)
        capsx.benchmark(keys, tmp_path / "one", models=[f"{factory}:make"], weights=[weights])
        capsx.benchmark(keys, tmp_path / "other", models=[path])
        assert tasks.count("survey") == 2 * passes
