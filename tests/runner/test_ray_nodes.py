"""Two Ray nodes on loopback that cannot see the driver's files. The driver's node does no work."""

import os
import shutil
import tempfile
import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from support.grids import TINY, values
from support.helpers import noise, save_image
from support.ray_nodes import RemoteNode, check_is_private

import capsx
from capsx.core import Analysis, Section
from capsx.runner.execute import preparation
from capsx.runner.execute.ray_backend import Ray
from capsx.runner.execute.ray_cluster import connected, import_ray
from capsx.runner.execute.ray_files import DriversFiles, stamp_of
from capsx.runner.execute.ray_pools import live_nodes, on_node
from capsx.toolkit import class_mask
from capsx.training import checkpoint

pytestmark = [
    pytest.mark.filterwarnings("ignore::capsx.CapsxWarning"),
    pytest.mark.usefixtures("no_figures"),
]
SETTINGS = {
    "RAY_worker_niceness": "0",  # niced workers starve on a busy machine
    # A dead node refuses connections, and so is known at once. A slow one gets a long time.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "200",
    "RAY_health_check_timeout_ms": "60000",
}
RUNS = ("local", "ray")
SMALL = {"explainers": ["grad-cam"], "metrics": ["deletion"], "limit": 4, "train": {"epochs": 2}}


class Cluster:
    def __init__(self, ray, new_folder):
        self.ray, self._new_folder = ray, new_folder
        self.hidden, self.nodes = new_folder("driver"), []

    def fill(self):
        """Replace the nodes that a test has killed."""
        while len(living := [node for node in self.nodes if node.is_alive]) < 2:
            self.nodes.append(RemoteNode(self.ray, self._new_folder("node"), self.hidden))
        while {node["NodeID"] for node in live_nodes(self.ray, "CPU")} != {n.id for n in living}:
            time.sleep(0.1)

    def kill(self, folder):
        [node] = [node for node in self.nodes if str(node.folder) == folder]
        node.kill()


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in SETTINGS.items():
            patch.setenv(name, value)
        ray = import_ray()
        patch.setattr(ray, "init", partial(ray.init, num_cpus=0, object_store_memory=100 * 2**20))
        patch.setattr(torch.cuda, "device_count", lambda: 0)
        with connected(None):
            cluster = Cluster(ray, tmp_path_factory.mktemp)
            try:
                yield cluster
            finally:
                for node in cluster.nodes:
                    node.kill()


@pytest.fixture
def cluster(started):
    started.fill()
    yield started
    for node in started.nodes:
        assert node.attempts() == []
        assert not node.is_alive or not list(node.temporary.glob("capsx-*"))


@pytest.fixture
def home(cluster, tmp_path):
    """The driver's folder, for data, weights and runs."""
    folder = cluster.hidden / tmp_path.name
    folder.mkdir()
    return folder


@pytest.fixture
def reading():
    """An analysis that reads all that a data set has. It is local, so that it travels by value."""

    @dataclass
    class Totals:
        originals: float
        marked: int

    class Reading(Analysis):
        spatial_axes, takes_several_labels = capsx.core.ANY_AXES, True

        def measure(self, run):
            data, rows = run.data, range(len(run.data))
            masks = [class_mask(data, row, label, data.task) for row in rows for label in (0, 1)]
            return Totals(
                sum(float(data.original(row).sum()) for row in rows),
                sum(int(mask.sum()) for mask in masks if mask is not None),
            )

        def section(self, result):
            return Section("Reading", str(result))

        def columns(self, result):
            return vars(result)

    capsx.register("analysis", "reading", Reading)


def run_both(grid, home):
    """The results on Ray, once they are known to equal the local ones."""
    here = capsx.benchmark(grid, home / "local", device="cpu")
    there = capsx.benchmark(grid, home / "ray", backend="ray", device="cpu")
    assert not (there.failed or there.failed_models or there.failed_analyses)
    assert {row["status"] for row in there.rows} <= {"ok", "n/a"} and values(home / "ray")
    assert values(home / "ray") == pytest.approx(values(home / "local"), abs=1e-5, nan_ok=True)
    for ours, theirs in zip(here.models, there.models, strict=True):
        for column in {"accuracy", "originals", "marked"} & ours.keys():
            assert theirs[column] == pytest.approx(ours[column], rel=1e-6)
    for file in (home / "local").glob("models/*"):
        ours, theirs = (checkpoint.read(home / run / "models" / file.name)[0] for run in RUNS)
        torch.testing.assert_close(theirs.state_dict(), ours.state_dict(), rtol=0, atol=0)
        assert torch.equal(theirs.seen_images.signatures, ours.seen_images.signatures)
        assert theirs.task.stored() == ours.task.stored()
    return there


def write_mask(file, rows):
    mask = torch.zeros(1, 32, 32)
    mask[:, :rows, 4:12] = 1
    save_image(file, mask)


def write_images(folder):
    for number, image in enumerate(noise(20, 3, 32, 32)):
        place = folder / ("train" if number < 12 else "test") / "ab"[number % 2]
        place.mkdir(parents=True, exist_ok=True)
        save_image(place / f"{number}.png", image)
        write_mask(place / f"{number}_mask.png", 4 + number)
    return folder


def test_the_nodes_are_private_and_cannot_read_the_drivers_files(cluster, home):
    file = home / "secret.txt"
    file.write_text("text")
    for node in live_nodes(cluster.ray, "CPU"):
        assert not cluster.ray.get(on_node(cluster.ray, node, lambda: file.exists()))
        with pytest.raises(FileNotFoundError):
            cluster.ray.get(on_node(cluster.ray, node, lambda: file.read_text()))
    check_is_private()
    for node in cluster.nodes:
        if node.is_alive:
            assert node.attempts() == [f"open {file}"]
            (node.folder / "attempts").unlink()


def test_only_the_very_same_file_is_read_in_place(started, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ours, theirs = tmp_path / "ours.png", tmp_path / "theirs.png"
    ours.write_bytes(b"1"), theirs.write_bytes(b"2")
    server = SimpleNamespace(remote=lambda path: started.ray.put({"theirs.png": b"1"}))
    stamps = dict.fromkeys([str(ours), str(theirs)], stamp_of(str(ours)))
    locate = DriversFiles(SimpleNamespace(read=server), "run", stamps)
    assert locate(str(ours)) == str(ours)
    assert Path(locate(str(theirs))).read_bytes() == b"1"


def test_a_node_with_no_room_for_copies_is_found_first(cluster, home, request):
    for node in cluster.nodes:
        node.temporary.rename(node.folder / "aside")
        request.addfinalizer(partial((node.folder / "aside").rename, node.temporary))
    grid = {"datasets": [write_images(home / "data")], "architectures": [TINY]}
    with pytest.raises(capsx.CapsxError, match=r"cannot run this grid.*Cannot copy .*\.png"):
        capsx.benchmark(SMALL | grid, home / "run", backend="ray", device="cpu")


def test_several_labels_with_a_mask_for_each(home, reading):
    lines = ["file,label,mask,split"]
    for number, image in enumerate(noise(30, 1, 32, 32)):
        save_image(home / f"{number}.png", image)
        for label in ("a", "b", "ab")[number % 3]:
            write_mask(home / f"{number}-{label}.png", 5 if label == "a" else 9)
            split = "train" if number < 24 else "test"
            lines.append(f"{number}.png,{label},{number}-{label}.png,{split}")
    (home / "rows.csv").write_text("\n".join(lines))
    grid = {"datasets": [home / "rows.csv"], "task": "multilabel", "architectures": [TINY]}
    results = run_both(SMALL | grid | {"metrics": ["deletion", "localisation"]}, home)
    assert results.models[0]["marked"] == 4 * 8 * (5 + 9)


def test_signals(home):
    for number, signal in enumerate(noise(16, 64)):
        place = home / "data" / ("train" if number < 10 else "test") / "ab"[number % 2]
        place.mkdir(parents=True, exist_ok=True)
        np.save(place / f"{number}.npy", signal.numpy())
    grid = {"datasets": [f"{home / 'data'}:spatial_axes=1"], "architectures": ["signal"]}
    run_both(SMALL | grid, home)


def test_volumes_in_files_and_in_series(home, reading):
    pytest.importorskip("nibabel"), pytest.importorskip("pydicom")
    from support.scans import stored_as, write_nifti, write_series

    for number, scan in enumerate((1000 * noise(10, 16, 16, 16)).short().numpy()):
        place = home / "data" / ("train" if number < 6 else "test") / "ab"[number % 2]
        if number in (0, 9):
            write_series(place / f"scan{number}", stored_as(scan))
        else:
            write_nifti(place / f"scan{number}.nii.gz", scan)
            write_nifti(place / f"scan{number}_mask.nii.gz", (scan > 900).astype(np.uint8))
    grid = {"datasets": [f"{home / 'data'}:spatial_axes=3"], "architectures": ["volume"]}
    assert run_both(SMALL | grid, home).models[0]["marked"] > 0


def test_an_onnx_file(home):
    pytest.importorskip("onnx2fx")
    from support.onnx_graphs import capsule_network, saved

    file, images = saved(capsule_network("map_fn"), home), noise(4, 3, 12, 12)
    model = capsx.load(file)
    data = capsx.core.ArrayDataset(images, model(images).argmax(dim=1), model.classes)
    grid = {"models": [file], "datasets": [data], "explainers": ["caps-cam"]}
    run_both(grid | {"metrics": ["deletion"]}, home)


def test_a_training_goes_on_elsewhere_when_its_node_is_killed(
    cluster, home, tmp_path, monkeypatch, reading
):
    timm = pytest.importorskip("timm")
    torch.manual_seed(0)
    torch.save(timm.create_model("test_resnet").state_dict(), home / "trunk.pt")
    data = write_images(home / "data")
    shutil.copy(data / "train/a/0.png", data / "test/a/copy.png")
    starts, next_event = tmp_path / "starts", Ray.next_event

    class Stalling(preparation.Train):
        """On Ray, the first seed stalls after its first epoch."""

        def run(self, worker):
            is_watched = self.seed == 0 and "NODE_FOLDER" in os.environ
            if is_watched:
                with starts.open("a") as log:
                    print(os.environ["NODE_FOLDER"], len(self.stored), file=log)
            for written in super().run(worker):
                yield written
                if is_watched and not self.stored:
                    time.sleep(600)

    def killing(backend):
        event = next_event(backend)
        if isinstance(event.task, Stalling) and event.task.seed == 0 and not event.task.stored:
            assert event.written, event.error
            cluster.kill(starts.read_text().split()[0])
        return event

    monkeypatch.setattr(preparation, "Train", Stalling)
    monkeypatch.setattr(Ray, "next_event", killing)
    grid = {
        "datasets": [data],
        "architectures": [f"backbone:pretrained={home / 'trunk.pt'}"],
        "preset": "tiny",
        "seeds": [0, 1],
        "metrics": ["deletion", "localisation"],
        "train": {"epochs": 3},
    }
    results = run_both(SMALL | grid, home)
    first, resumed = (line.split() for line in starts.read_text().splitlines())
    assert first[0] != resumed[0] and (first[1], resumed[1]) == ("0", "1")
    assert results.models[0]["marked"] > 0 and len(list(home.glob("ray/models/*"))) == 2


def test_a_run_stops_when_no_node_is_left_and_keeps_its_work(cluster, home, model, monkeypatch):
    submit = Ray.submit

    def killing(backend, task):
        if task.kind == "score":
            for node in cluster.nodes:
                node.kill()
        submit(backend, task)

    monkeypatch.setattr(Ray, "submit", killing)
    grid = {"models": [model], "explainers": [], "metrics": ["density"], "limit": 2}
    with pytest.raises(capsx.CapsxError, match="lost every node with a CPU"):
        capsx.benchmark(grid, home, backend="ray", device="cpu")
    assert capsx.benchmark(grid, home, dry_run=True).manifest.subjects[0].accuracy > 0
