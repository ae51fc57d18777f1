"""A real Ray cluster on this machine."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from support.foreign import IMAGES, make
from support.grids import GRID, values
from support.helpers import noise
from support.model_columns import Confidence
from support.older_architectures import WithoutPoses
from support.ray_nodes import check_is_private
from support.source_trees import helper, network, write_tree

import capsx
from capsx import registry
from capsx.core import Explainer
from capsx.runner.execute.ray_backend import Ray
from capsx.runner.execute.ray_cluster import connected

EXAMPLE = Path(__file__).parents[2] / "examples/capsx-example"
pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]


def lay_out(site, package, entry):
    (site / f"{package}-1.dist-info").mkdir(parents=True)
    (site / f"{package}-1.dist-info/METADATA").write_text(f"Name: {package}\nVersion: 1\n")
    (site / f"{package}-1.dist-info/entry_points.txt").write_text(entry)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The cluster that capsx starts itself, with a third party's metric installed everywhere.

    It has two pretend GPUs, whose workers find no card and compute on the CPU.
    """
    site = tmp_path_factory.mktemp("site")
    shutil.copytree(EXAMPLE / "capsx_example", site / "capsx_example")
    lay_out(site, "third", "[capsx.metrics]\nlit-area = capsx_example.metric:LitArea\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
        patch.setenv("RAY_worker_niceness", "0")  # niced workers starve on a busy machine
        registry._installed.cache_clear()
        with ExitStack() as stack:
            with patch.context() as at_start:
                at_start.setattr(torch.cuda, "device_count", lambda: 2)
                ray = stack.enter_context(connected(None))
            yield ray
    registry._installed.cache_clear()


def test_scores_equal_the_local_ones_though_a_worker_is_killed(cluster, tmp_path):
    driver, marker = os.getpid(), tmp_path / "killed"

    class Fatal(Explainer):
        def attribute(self, model, batch):
            if os.getpid() != driver and not os.path.exists(marker):
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return batch.images[:, 0] + batch.rand(28, 28)

    capsx.register("explainer", "fatal", Fatal)
    grid = {**GRID, "explainers": ["vote-map", "fatal"], "metrics": ["deletion", "lit-area"]}
    capsx.benchmark(grid, tmp_path / "local")
    results = capsx.benchmark(grid, tmp_path / "ray", backend="ray", device="cpu")
    assert marker.exists() and {row["status"] for row in results.rows} == {"ok"}
    assert values(tmp_path / "ray") == pytest.approx(values(tmp_path / "local"), abs=1e-4)


def test_folds_equal_the_local_ones(cluster, tmp_path):
    grid = {**GRID, "explainers": [], "metrics": ["deletion"], "folds": 2, "split": "test"}
    capsx.benchmark(grid, tmp_path / "local")
    results = capsx.benchmark(grid, tmp_path / "ray", backend="ray", device="cpu")
    assert {row["status"] for row in results.rows} == {"ok"}
    assert values(tmp_path / "ray") == pytest.approx(values(tmp_path / "local"), abs=1e-4)


def test_routers_compare_as_here_and_a_pair_may_not_apply(cluster, tmp_path):
    capsx.register("architecture", "no-poses", WithoutPoses)
    capsx.register("analysis", "confidence", Confidence)
    grid = {"architectures": "no-poses", "routers": ["dynamic", "self", "uniform"]}
    grid |= {"explainers": "none", "train": {"epochs": 1, "lr": 0.01}}
    here = capsx.benchmark(grid, tmp_path / "local")
    local = here.routers[0]
    results = capsx.benchmark(grid, tmp_path / "ray", backend="ray", device="cpu")
    assert [subject.status for subject in results.manifest.subjects] == ["ok", "n/a", "ok"]
    assert results.models[0]["confidence"] == pytest.approx(here.models[0]["confidence"], rel=0.01)
    found = results.routers[0]
    assert found.tree_score.mean == pytest.approx(local.tree_score.mean, rel=0.01)
    difference = local.against_uniform.accuracy.mean
    assert found.against_uniform.accuracy.mean == pytest.approx(difference, abs=0.01)


def test_each_gpu_has_its_own_actor_and_a_dead_one_is_replaced(
    cluster, model, tmp_path, monkeypatch
):
    driver, log, marker = os.getpid(), tmp_path / "log", tmp_path / "killed"
    log.mkdir()

    class Telling(Explainer):
        def attribute(self, model, batch):
            if os.getpid() != driver:
                (log / f"{os.environ['CUDA_VISIBLE_DEVICES']} {os.getpid()}").touch()
                if os.environ["CUDA_VISIBLE_DEVICES"] == "0" and not marker.exists():
                    marker.touch()
                    os.kill(os.getpid(), signal.SIGKILL)
                # Card 1 stays busy until card 0's second actor has work.
                deadline = time.monotonic() + 90
                while len(os.listdir(log)) < 3 and time.monotonic() < deadline:
                    time.sleep(0.05)
            return batch.images[:, 0]

    pickled, pickle_for_ray = [], Ray._pickled

    def counting(self, payload, *others):
        pickled.append(payload)
        return pickle_for_ray(self, payload, *others)

    monkeypatch.setattr(Ray, "_pickled", counting)
    capsx.register("explainer", "telling", Telling)
    grid = {"models": [model], "explainers": ["telling"], "metrics": ["density"], "batch_size": 32}
    with pytest.warns(capsx.CapsxWarning, match="cannot use its GPU"):
        results = capsx.benchmark(grid, tmp_path / "ray", backend="ray")
    assert {row["status"] for row in results.rows} == {"ok"}
    cards, processes = zip(*(name.split() for name in sorted(os.listdir(log))), strict=True)
    assert cards == ("0", "0", "1") and len(set(processes)) == 3

    assert sum(isinstance(payload, torch.nn.Module) for payload in pickled) == 1
    tasks = [payload[1] for payload in pickled[1:] if isinstance(payload, tuple)]
    assert len(tasks) > 10 and all(task.model is None for task in tasks)

    recorded = results.manifest.environment
    assert recorded["device"] == "cpu" and recorded["hardware"].startswith("2 x (")
    assert "2 x (" in (tmp_path / "ray/report.html").read_text()


def test_ray_client_is_refused_before_any_connection(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "create_connection", lambda *_, **__: pytest.fail("It connected."))
    with pytest.raises(capsx.CapsxError, match=r"Ray Client.*HOST:PORT"):
        capsx.benchmark(GRID, tmp_path / "run", backend="ray", ray_address="ray://127.0.0.1:1")
    assert not (tmp_path / "run").exists()


def test_a_wrapped_model_from_the_users_own_file(cluster, tmp_path):
    model = capsx.wrap(make("Parallel"), IMAGES, verbose=False)
    data = capsx.core.ArrayDataset(IMAGES, model(IMAGES).argmax(dim=1), model.classes)
    grid = {
        "models": [model],
        "datasets": [data],
        "explainers": ["caps-cam"],
        "metrics": ["deletion"],
    }
    for backend in ("local", "ray"):
        assert not capsx.benchmark(grid, tmp_path / backend, backend=backend, device="cpu").failed
    assert values(tmp_path / "ray") == pytest.approx(values(tmp_path / "local"), abs=1e-4)


def test_two_factories_in_packages_of_the_same_name(cluster, tmp_path):
    text = network("import zoo.utils\nfrom .utils import scale", "zoo.utils.scale")
    for factor in (2, 9):
        files = {"zoo/__init__.py": "", "zoo/utils.py": helper(factor), "zoo/net.py": text}
        write_tree(tmp_path / str(factor), files)
    grid = {
        "models": {f"times {n}": f"{tmp_path}/{n}/zoo/net.py:make" for n in (2, 9)},
        "datasets": [capsx.core.ArrayDataset(noise(3, 1, 12, 12), torch.arange(3), "012")],
        "explainers": ["grad-cam"],
        "metrics": ["deletion"],
    }
    for backend in ("local", "ray"):
        assert not capsx.benchmark(grid, tmp_path / backend, backend=backend, device="cpu").failed
    assert values(tmp_path / "ray") == pytest.approx(values(tmp_path / "local"), abs=1e-4)


def test_workers_that_lack_a_plugin_or_the_data_are_found_first(
    cluster, model, tmp_path, monkeypatch
):
    lay_out(
        tmp_path / "site",
        "only_here",
        "[capsx.metrics]\nlonely = capsx_example.metric:LitArea\n",
    )
    monkeypatch.syspath_prepend(tmp_path / "site")
    registry._installed.cache_clear()
    grid = {"models": [model], "explainers": [], "metrics": ["lonely"]}
    with pytest.raises(capsx.CapsxError, match=r"cannot run this grid.*'lonely'"):
        capsx.benchmark(grid, tmp_path / "a", backend="ray")

    driver = os.getpid()

    class OnlyHere(capsx.core.ArrayDataset):
        def __getitem__(self, index):
            if os.getpid() != driver:
                raise capsx.CapsxError("Cannot read the image x.png.")
            return super().__getitem__(index)

    data = OnlyHere(noise(2, 1, 28, 28), torch.arange(2), ["0", "1"])
    with pytest.raises(capsx.CapsxError, match=r"cannot run this grid.*x\.png"):
        capsx.benchmark(grid, tmp_path / "b", backend="ray", datasets=[data], metrics=["density"])
    assert not list(tmp_path.glob("?/tasks"))


def test_the_cluster_is_on_loopback_only_and_has_no_dashboard(cluster):
    cluster.get(cluster.remote(lambda: 1).remote())
    check_is_private()


def test_an_existing_cluster_by_its_address(cluster, checkpoint, tmp_path):
    def run(address):
        options = [
            "--model",
            checkpoint,
            "--explainer",
            "ink",
            "--metric",
            "density",
            "--device",
            "cpu",
            "--limit",
            "2",
        ]
        command = [sys.executable, "-m", "capsx", "benchmark", *options, "--out", tmp_path]
        private = {**os.environ, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        return subprocess.run(
            [*command, "--backend", "ray", "--ray-address", address],
            env=private,
            capture_output=True,
            text=True,
        )

    joined = run(cluster.get_runtime_context().gcs_address)
    assert joined.returncode == 0 and "4 done" in joined.stdout, joined.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        refused = run(f"127.0.0.1:{closed.getsockname()[1]}")
    assert refused.returncode == 2 and "Cannot join" in refused.stderr
