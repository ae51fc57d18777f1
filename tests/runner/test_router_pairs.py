"""Every router meets every architecture, or the pair is not applicable. None fails."""

import pytest
from support.grids import TINY
from support.older_architectures import Older, WithoutPoses

import capsx
from capsx import registry
from capsx.core import ArrayDataset, Router
from capsx.runner import probes
from capsx.runner.versions import Versions

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.filterwarnings("ignore:.*never predicts"),
    pytest.mark.usefixtures("no_figures"),
]
CELLS = ["--explainer", "random", "--metric", "density", "--limit", 2]


@pytest.fixture(autouse=True)
def older_plugins():
    capsx.register("architecture", "older", Older)
    capsx.register("architecture", "no-poses", WithoutPoses)


@pytest.fixture
def grid(digits):
    kept = (digits.labels < 2).nonzero()[:20, 0]
    data = ArrayDataset(digits.images[kept], digits.labels[kept], ["0", "1"])
    return {"datasets": [data], "train": {"epochs": 1}, "limit": 2, "metrics": ["density"]}


def test_all_routers_in_an_older_architecture(grid, tmp_path):
    results = capsx.benchmark(grid, tmp_path, architectures="older", routers="all", explainers=[])
    stopped = {one.router: one.trouble for one in results.manifest.subjects if one.trouble}
    assert set(stopped) == {"attention", "self"} and not results.failed
    page = (tmp_path / "report.html").read_text()
    for router, (status, reason) in stopped.items():
        assert status == "n/a" and f"The router {router} is not applicable in older" in reason
        assert f"The router {router} is not applicable in older" in page
    assert len(results.routers) == len(registry.available("router")) - 2
    assert all(found.tree_score for found in results.routers)


@pytest.mark.parametrize("cells", [CELLS, ["--explainer", "none"]])
@pytest.mark.parametrize(("name", "need"), [("older", "layout"), ("no-poses", "poses")])
def test_a_named_router_that_does_not_apply_stops_nothing(cli, tmp_path, name, need, cells):
    routers = ["--router", "self", "--router", "uniform"]
    ran = cli(
        "benchmark", "--architecture", name, *routers, *cells, "--epochs", 1, "--out", tmp_path
    )
    assert ran.status == 0 and "Failed" not in ran.out
    (line,) = (line for line in ran.out.splitlines() if line.startswith("Not applicable"))
    assert f"{name}/self" in line and f"needs the children's {need}" in line


@pytest.mark.parametrize(
    ("command", "name"), [("train", "older"), ("train", "no-poses"), ("benchmark", "older")]
)
def test_such_a_pair_alone_is_refused_in_a_line(refused, tmp_path, command, name):
    flags = ["--architecture", name, "--router", "self", "--dataset", "digits"]
    message = refused(command, *flags, "--out", tmp_path / "made.safetensors")
    assert "needs the children's" in message.splitlines()[-1]


def test_a_failed_model_shows_in_a_run_with_no_cells(cli, tmp_path):
    class Broken(Router):
        def forward(self, votes):
            raise ValueError("it broke")

    capsx.register("router", "broken", Broken)
    flags = ["--architecture", "older", "--router", "broken", "--explainer", "none"]
    ran = cli("benchmark", *flags, "--out", tmp_path)
    assert ran.status == 1 and "Failed (older/broken on digits): ValueError: it broke" in ran.out
    assert "ValueError: it broke" in (tmp_path / "report.html").read_text()


def test_the_routers_that_learn_cross_with_efficient(grid, tmp_path):
    grid |= {"architectures": [TINY, "efficient"], "explainers": ["vote-map", "caps-cam"]}
    grid |= {"routers": ["attention", "self", "variational"]}
    results = capsx.benchmark(grid, tmp_path)
    assert not results.failed and len(results.routers) == 6
    assert all(found.tree_score for found in results.routers)
    unscored = {(c.subject.architecture, c.explainer.label) for c in results.with_status("n/a")}
    assert unscored == {("efficient", "caps-cam")}
    assert not capsx.benchmark(grid, tmp_path, dry_run=True).with_status("pending")


@pytest.mark.parametrize("router", ["attention", "self", "variational"])
@pytest.mark.parametrize("architecture", [TINY, "efficient"])
def test_the_probes_see_these_routers_and_change_nothing(architecture, router, tmp_path):
    model = capsx.build(architecture, (1, 28, 28), 3, router=router, seed=0)
    versions = Versions(tmp_path)
    assert versions.of_model(model) == versions.of_model(model)
    outputs = probes.observe(lambda: probes.training_outputs(model.blueprint))
    assert {"scores", "gradient", "losses", "weight gradient"} <= outputs.keys()
