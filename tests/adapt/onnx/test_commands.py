"""An ONNX file wherever a command or a benchmark takes a model."""

import numpy as np
import pytest
import torch
from support.helpers import read_csv

import capsx

onnxruntime = pytest.importorskip("onnxruntime")
pytest.importorskip("onnx2fx")

from support.onnx_graphs import capsule_network, saved  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore::capsx.CapsxWarning")
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 12, 12, 3), dtype=np.uint8)


@pytest.fixture
def study(tmp_path):
    """The file, images that are labelled as ONNX Runtime classifies them, and its scores."""
    file = saved(capsule_network("map_fn"), tmp_path)
    [scores] = onnxruntime.InferenceSession(file).run(None, {"x": PIXELS / np.float32(255)})
    np.savez(tmp_path / "d.npz", images=PIXELS, labels=scores.argmax(1), classes=["0", "1", "2"])
    return file, tmp_path / "d.npz", scores


def test_explain_gives_the_runtimes_scores(cli, study, tmp_path):
    file, data, scores = study
    done = cli("explain", file, "--dataset", data, "--index", 0, 1, "--out", tmp_path / "maps")
    assert done.status == 0, done.err
    assert np.load(tmp_path / "maps/maps.npz")["scores"] == pytest.approx(
        scores[:2].max(1), abs=1e-5
    )


def test_a_benchmark_and_inspect_classify_as_the_runtime_does(study, tmp_path):
    file, data, _ = study
    grid = {"models": [file], "datasets": [data], "explainers": "none"}
    capsx.benchmark(grid, tmp_path / "run")
    [row] = read_csv(tmp_path / "run/models.csv")
    assert (row["model"], float(row["accuracy"])) == (file.stem, 1)
    assert capsx.inspect(file, data, analyses="classification").classification.accuracy.value == 1


def test_load_takes_an_example_and_no_weights(study):
    file, _, scores = study
    images = torch.from_numpy(PIXELS).movedim(-1, 1) / 255
    assert capsx.load(file, example=images)(images).detach().numpy() == pytest.approx(
        scores, abs=1e-5
    )
    with pytest.raises(capsx.CapsxError, match="weights= only with"):
        capsx.load(file, weights=file)
