"""A run never loses work, and never repeats it."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from types import SimpleNamespace

import pytest
import torch
from support.grids import GRID, GRID_TOML, values

import capsx
from capsx.core import Explainer, Metric
from capsx.core.options import Spec
from capsx.runner.probes import PROBE_SIZE
from capsx.runner.results.store import Store
from capsx.runner.versions import Versions

pytestmark = [
    pytest.mark.filterwarnings("ignore:The accuracy"),
    pytest.mark.usefixtures("no_figures"),
]
CALLS = Counter()


class Counted(Explainer):
    def attribute(self, model, batch):
        CALLS["maps"] += len(batch.images)
        return batch.images[:, 0]


@pytest.fixture
def tasks():
    """The kind of each task that ends."""
    ended = []
    hook = SimpleNamespace(
        capsx_task_finished=capsx.hookimpl(lambda task: ended.append(task["kind"]))
    )
    capsx.register("hook", "spy", hook)
    return ended


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    capsx.benchmark(GRID, folder)
    return folder


@pytest.fixture
def finished(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "run")


def test_a_rerun_computes_only_what_is_new(finished, unbroken, tasks):
    capsx.benchmark(GRID, finished)
    assert tasks == [] and values(finished) == values(unbroken)
    capsx.benchmark(GRID, finished, explainers=["vote-map:sigma=2", "caps-cam"])
    assert (
        tasks == ["score"] * 2
    )  # a batch of two shards, and the misclassified images for the gallery
    capsx.benchmark(GRID, finished, recompute="caps-cam")
    assert tasks == ["score"] * 4
    capsx.benchmark(GRID, finished, train={"epochs": 1}, explainers=[], limit=2)
    assert tasks[4:7] == ["train", "survey", "routing"]


def test_each_map_is_made_once_and_keys_follow_all_that_matters(model, digits, tmp_path):
    data = capsx.core.ArrayDataset(
        digits.images[:12].clone(), model(digits.images[:12]).argmax(1), digits.classes
    )

    def maps_made(explainer=Counted, **keys):
        capsx.register("explainer", "mine", explainer)
        CALLS.clear()
        grid = {
            "models": [model],
            "datasets": [data],
            "explainers": ["mine"],
            "metrics": ["density", "deletion"],
        }
        capsx.benchmark(grid, tmp_path, **keys)
        return CALLS["maps"] - PROBE_SIZE  # every run probes the explainer once

    class Edited(Counted):
        def attribute(self, model, batch):
            return 2 * super().attribute(model, batch)

    assert maps_made(protocols=["default", "paper"]) == 12
    assert maps_made(metrics=["aopc"]) == 0
    assert maps_made(seed=1) == 12
    assert maps_made(Edited) == 12
    data.images[0, 0, 0, 0] += 0.01
    assert maps_made() == 12
    model.weights.data *= 1.0001
    assert maps_made() == 12
    assert maps_made() == 0


def key_in(folder, explainer):
    capsx.register("explainer", "mine", explainer)
    versions = Versions(folder)
    versions.start_saving()
    return versions.of_explainer(Spec("mine"))


def test_editing_a_helper_or_a_constant_changes_the_key(tmp_path):
    def key(scale=1, operation="+"):
        source = f"SCALE = {scale}\ndef helper(x): return x {operation} SCALE\n"
        source += "class Mine(Explainer):\n"
        source += " def attribute(self, model, batch): return helper(batch.images[:, 0])"
        namespace = {"__name__": "notebook", "Explainer": Explainer}
        exec(source, namespace)
        return key_in(tmp_path, namespace["Mine"])

    assert key() == key()
    assert len({key(), key(scale=2), key(operation="-")}) == 3


def test_running_state_does_not_change_the_key(tmp_path):
    seen = []

    class Counting(Counted):
        calls = 0

        def attribute(self, model, batch):
            type(self).calls += 1
            seen.append(1)
            return super().attribute(model, batch)

    assert key_in(tmp_path, Counting) == key_in(tmp_path, Counting)
    assert Counting.calls == len(seen) == 2


def test_a_failing_cell_is_recorded_and_retried(finished, tasks, monkeypatch):
    class Flaky(Metric):
        def measure(self, model, batch):
            return batch.maps.mean(dim=(1, 2)) * float(os.environ["WEATHER"])

    capsx.register("metric", "flaky", Flaky)
    monkeypatch.setenv("WEATHER", "bad")
    with pytest.warns(capsx.CapsxWarning, match="flaky fails"):
        rows = capsx.benchmark(GRID, finished, metrics=["flaky", "density"]).rows
    assert {(row["metric"], row["status"]) for row in rows} == {
        ("flaky", "failed"),
        ("density", "ok"),
    }
    assert "could not convert" in rows[0]["reason"]
    monkeypatch.setenv("WEATHER", "1")
    assert not capsx.benchmark(GRID, finished, metrics=["flaky", "density"]).failed


def test_running_out_of_memory_halves_the_batch(unbroken, tmp_path, monkeypatch):
    architecture = capsx.registry.load("architecture", "dr")
    trace = architecture.trace

    def cramped(self, images, frozen=False, **options):
        if len(images) > 20:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return trace(self, images, frozen, **options)

    monkeypatch.setattr(architecture, "trace", cramped)
    with pytest.warns(capsx.CapsxWarning, match="halved"):
        results = capsx.benchmark(GRID, tmp_path)
    assert not results.failed
    weights = [
        capsx.load(next((folder / "models").iterdir())).weights for folder in (tmp_path, unbroken)
    ]
    assert (weights[0] - weights[1]).abs().mean() < 0.05 * weights[1].abs().mean()


def stored(folder):
    files = (*folder.glob("tasks/*.safetensors"), *folder.glob("models/*.safetensors"))
    return {file: file.stat().st_mtime_ns for file in files}


def hear_ctrl_c():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a background job would inherit ignoring it


def test_killed_at_random_moments(unbroken, tmp_path):
    (tmp_path / "grid.toml").write_text(GRID_TOML)
    out, chance, done = tmp_path / "run", random.Random(0), {}
    command = [sys.executable, "-m", "capsx", "benchmark", tmp_path / "grid.toml", "--out", out]
    # The first stop falls in training, the others in scoring; the last is Ctrl-C.
    for wanted, stop in ((1, signal.SIGKILL), (6, signal.SIGKILL), (9, signal.SIGINT)):
        wanted = max(wanted, len(stored(out)) + 1)
        streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, preexec_fn=hear_ctrl_c, **streams) as process:
            while len(stored(out)) < wanted and process.poll() is None:
                time.sleep(0.01)
            time.sleep(chance.uniform(0, 0.05))
            process.send_signal(stop)
            message = process.communicate()[1]
        assert process.returncode == (130 if stop == signal.SIGINT else -signal.SIGKILL)
        for file, written in stored(out).items():
            if wanted > 1 or file.parent.name == "tasks":  # an unfinished model is written again
                done.setdefault(file, written)
    assert "Finished work is kept" in message and "Traceback" not in message

    partial = capsx.write_report(out)
    assert 0 < len(partial.rows) < len(partial.cells)
    assert "not finished" in (out / "report.html").read_text()
    capsx.benchmark(tmp_path / "grid.toml", out)
    assert values(out) == values(unbroken)
    examples = out / partial.manifest.subjects[0].examples
    assert {f: t for f, t in done.items() if f != examples}.items() <= stored(out).items()


def test_a_full_disk_loses_nothing(unbroken, tmp_path, monkeypatch, tasks):
    sync, writes = os.fsync, []

    def nearly_full(descriptor):
        writes.append(descriptor)
        if len(writes) > 14:
            raise OSError(28, "No space left on device")
        sync(descriptor)

    with (
        monkeypatch.context() as patch,
        pytest.raises(capsx.CapsxError, match=r"No space left.*intact"),
    ):
        patch.setattr(os, "fsync", nearly_full)
        capsx.benchmark(GRID, tmp_path)
    assert "score" in tasks
    capsx.benchmark(GRID, tmp_path)
    assert values(tmp_path) == values(unbroken)
    both_runs = Counter(tasks)
    tasks.clear()
    capsx.benchmark(GRID, tmp_path / "in one go")
    assert both_runs == Counter(tasks)


@pytest.mark.parametrize(
    "damage", [lambda b: b[:-9], lambda b: b[:-1] + bytes([b[-1] ^ 1]), lambda b: b""]
)
def test_a_damaged_result_is_named_and_redone(finished, unbroken, tasks, damage):
    victim = max(finished.glob("tasks/*"), key=lambda file: file.stat().st_size)
    victim.write_bytes(damage(victim.read_bytes()))
    (finished / "run.json").write_text("{")
    with pytest.warns(capsx.CapsxWarning, match=f"{victim.name} is damaged"):
        capsx.benchmark(GRID, finished)
    assert tasks == ["score"] and values(finished) == values(unbroken)


def test_a_second_run_on_the_same_folder_is_refused(finished):
    before = stored(finished)
    with Store(finished).locked(), pytest.raises(capsx.CapsxError, match="Another capsx run"):
        capsx.benchmark(GRID, finished)
    assert stored(finished) == before


def test_a_newer_run_folder_is_left_alone(finished):
    (finished / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(capsx.CapsxError, match="Upgrade capsx"):
        capsx.benchmark(GRID, finished)
    assert (finished / "run.json").read_text() == '{"format_version": 2}'
