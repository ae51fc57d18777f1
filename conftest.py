"""The examples in docstrings run as tests, each in an empty folder."""

from importlib.util import find_spec

import pytest

from capsx import registry

if not all(map(find_spec, ("onnx", "onnx2fx", "onnxruntime"))):
    # Not collect_ignore, which that of tests/conftest.py would replace in its folder.
    collect_ignore_glob = ["capsx/adapt/onnx", "tests/support/onnx_graphs.py"]


@pytest.fixture(autouse=True)
def isolated_example(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        monkeypatch.setattr(registry, "_registered", dict(registry._registered))
