"""`make gpu-check` with the CPU as its device."""

import os
import re
import subprocess
import sys

import checkout
import gpu_check
import table
import torch
from gpu_check import Stage

from capsx import registry


def test_the_small_run_passes_on_the_cpu_without_the_readers_of_other_files(tmp_path, monkeypatch):
    for name in checkout.FOR_OTHER_FILES:
        (tmp_path / f"{name.replace('-', '_')}.py").write_text("raise ModuleNotFoundError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    out = tmp_path / "results.md"
    settings = ["DEVICE=cpu", "SMALL=1", f"RESULTS={out}", f"VENV={sys.prefix}"]
    ended = subprocess.run(["make", "gpu-check", *settings], cwd=checkout.ROOT, check=False)
    text = out.read_text()
    assert ended.returncode == 0, text
    assert re.findall(r"^## (\w+): passed", text, re.M) == ["tests", "grid", "speed"]
    assert re.search(r"^\d+ passed", text, re.M) and "SKIPPED" not in text
    assert "a training step" in text and len(text) < 20_000


def test_the_limits_end_within_eight_minutes():
    stages = gpu_check.stages("cuda", small=False)
    assert sum(stage.limit_seconds + gpu_check.GRACE_SECONDS for stage in stages) < 8 * 60


def test_a_hang_and_a_crash_are_recorded_and_the_next_stage_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_check, "GRACE_SECONDS", 0.2)
    hang = "import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); time.sleep(60)"
    stages = [
        Stage("hang", 0.5, ["-c", hang]),
        Stage("crash", 60, ["-c", "print('x' * 10**6); raise SystemExit('the cause')"]),
        Stage("last", 60, ["-c", "pass"]),
    ]
    assert not gpu_check.check(stages, "cpu", False, tmp_path / "results.md")
    text = (tmp_path / "results.md").read_text()
    assert "hang: stopped at its limit" in text and "last: passed" in text
    assert "crash: failed with exit status 1" in text and "the cause" in text
    assert len(text) < 20_000


def test_plugins_are_found_where_capsx_is_not_installed(tmp_path):
    code = (
        "from importlib.metadata import entry_points as e; print(*e(group='capsx.routers').names)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-S", "-c", code], env=checkout.environment(tmp_path), text=True
    )
    assert sorted(printed.split()) == registry.available("router")


def test_missing_packages_are_named(monkeypatch):
    monkeypatch.setattr(checkout, "version_of", lambda name: name not in ("ray", "captum") and "1")
    text = gpu_check.introduction("cuda", small=False)
    assert "Required packages that are missing: captum." in text
    assert "Optional packages that are missing: ray." in text


def test_the_speed_table_skips_a_missing_rival_by_name(monkeypatch):
    monkeypatch.setitem(sys.modules, "pytorch_grad_cam", None)
    measured = table.Table(torch.device("cpu"), rounds=1, small=True)
    measured.measure(table.contests.class_activation_maps, [table.Row("`caps-cam`")])
    assert not measured.lines and "the rival, grad-cam," in measured.skipped[0]
