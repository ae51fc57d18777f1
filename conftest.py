"""The examples in docstrings run as tests, each in an empty folder."""

import pytest

from capsx import registry


@pytest.fixture(autouse=True)
def isolated_example(request, monkeypatch):
    if isinstance(request.node, pytest.DoctestItem):
        monkeypatch.chdir(request.getfixturevalue("tmp_path"))
        monkeypatch.setattr(registry, "_registered", dict(registry._registered))
