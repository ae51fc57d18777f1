import os
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import settings
from support.helpers import SMALL

import capsx
from capsx import registry
from capsx.cli.main import main

DATA_ROOT = os.environ.get("CAPSX_DATA_ROOT")
TEST_DEVICE = os.environ.get("CAPSX_TEST_DEVICE")

# The simulated device changes its whole process, so its tests run only when they are named.
collect_ignore = ["devices"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("realdata") and not DATA_ROOT:
        pytest.skip("set CAPSX_DATA_ROOT to the folder of public data sets")
    if item.get_closest_marker("gpu") and not (TEST_DEVICE or torch.cuda.is_available()):
        pytest.skip("no CUDA device; CAPSX_TEST_DEVICE names another")


@pytest.fixture(autouse=True)
def isolated(monkeypatch):
    """No test inherits a data root, downloads a data set, or leaves a plugin registered."""

    def offline(*arguments, **keywords):
        raise OSError("no network in tests")

    monkeypatch.delenv("CAPSX_DATA_ROOT", raising=False)
    monkeypatch.setattr("urllib.request.urlopen", offline)
    monkeypatch.setattr(registry, "_registered", dict(registry._registered))


@pytest.fixture
def no_figures(monkeypatch):
    """For tests of the runner, most of whose time would go into drawing."""
    monkeypatch.setattr("capsx.runner.report.files._figures", lambda results, subject: [])


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def gpu():
    """The device of the tests marked `gpu`."""
    return torch.empty(0, device=TEST_DEVICE or "cuda").device


@pytest.fixture
def data_root():
    return Path(DATA_ROOT)


@pytest.fixture(scope="session")
def digits():
    return capsx.dataset("digits", split="test")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A small `dr`, trained well enough on digits for its maps to mean something."""
    path = tmp_path_factory.mktemp("model") / "small.safetensors"
    model = capsx.build("dr", (1, 28, 28), 10, seed=0, **SMALL)
    capsx.train(model, capsx.dataset("digits"), epochs=2, batch_size=32, lr=1e-2, out=path)
    return path


@pytest.fixture
def model(checkpoint):
    return capsx.load(checkpoint)


@pytest.fixture
def images(digits):
    return digits.batch(range(3))[0]


@pytest.fixture
def cli(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        return SimpleNamespace(status=ended.value.code, out=out, err=err)

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must exit with 2 and one message, and returns that message."""

    def run(*arguments):
        result = cli(*arguments)
        assert result.status == 2, result
        assert len(re.findall("^Error", result.err, re.M)) == 1 and "Traceback" not in result.err
        return result.err

    return run
