"""The example notebook runs in a real kernel, and what it teaches is so."""

import json
import re
import tempfile
from pathlib import Path

import pytest

NOTEBOOK = Path(__file__).parents[2] / "examples/quickstart.ipynb"


def run_notebook(folder):
    """The outputs of all its cells."""
    nbclient = pytest.importorskip("nbclient")
    import nbformat
    from jupyter_client import AsyncKernelManager
    from jupyter_client.kernelspec import KernelSpecManager

    notebook = nbformat.read(NOTEBOOK, as_version=4)
    # A socket's path is limited to about 100 bytes, which pytest's folders can exceed.
    with tempfile.TemporaryDirectory() as sockets:
        kernel = AsyncKernelManager(
            transport="ipc",
            ip=f"{sockets}/kernel",
            # With no installed kernels to choose from, the kernel is this Python.
            kernel_spec_manager=KernelSpecManager(kernel_dirs=[]),
        )
        client = nbclient.NotebookClient(notebook, km=kernel, timeout=600)
        client.execute(cwd=folder, cleanup_kc=True)
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def test_it_runs_and_auto_beats_the_controls(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    outputs = run_notebook(tmp_path)
    printed = "".join(output.text for output in outputs if output.get("name") == "stdout")

    assert "4 types of 8 dimensions on a 6 x 6 grid" in printed
    assert int(re.search(r"Accuracy: (\d+)%", printed)[1]) >= 85
    assert "auto chose vote-map." in printed
    assert any("image/png" in output.get("data", {}) for output in outputs)

    lines = re.findall(r"^(\S+) +(-?\d\.\d\d)$", printed, re.MULTILINE)
    gains = {method: float(gain) for method, gain in lines}
    assert gains["auto"] > max(gains["centre"], gains["ink"], gains["random"])


def test_it_is_stored_without_warnings_which_would_name_a_machines_paths():
    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    outputs = [output for cell in cells for output in cell.get("outputs", [])]
    assert outputs
    assert not [each for each in outputs if each.get("name") == "stderr" or "traceback" in each]


def test_its_links_lead_somewhere():
    links = re.findall(r"\]\(([^)]+)\)", NOTEBOOK.read_text(encoding="utf-8"))
    assert links and all((NOTEBOOK.parent / link).exists() for link in links)
